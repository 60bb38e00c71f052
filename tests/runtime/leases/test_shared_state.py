"""The phases of a worker, as set by the worker itself and by its supervisor."""

import pytest

from stoker.runtime.leases.shared_state import (
    LeaseState,
    SharedWorkerState,
    SupervisorRequest,
    WorkerPhase,
    WorkerStatus,
)


@pytest.fixture
def state():
    return SharedWorkerState.create_local()


@pytest.fixture(params=["status", "request"])
def structure(request, state):
    """The structure that the worker writes, then the one that the supervisor writes."""
    return getattr(state, request.param)


def test_new_worker_is_active(state):
    assert state.phase == WorkerPhase.ACTIVE
    assert not state.is_retiring
    assert not state.is_stopping


@pytest.mark.parametrize(
    ("phase", "is_retiring", "is_stopping"),
    [
        (WorkerPhase.RETIRING, True, False),
        (WorkerPhase.STOPPING, False, True),
        (WorkerPhase.FORCE_STOPPING, False, True),
    ],
)
def test_worker_or_supervisor_can_advance_to_any_phase(state, structure, phase, is_retiring, is_stopping):
    structure.advance_phase(phase)

    assert state.phase == phase
    assert state.is_retiring == is_retiring
    assert state.is_stopping == is_stopping


def test_phase_never_moves_backward(state, structure):
    structure.advance_phase(WorkerPhase.FORCE_STOPPING)

    structure.advance_phase(WorkerPhase.STOPPING)

    assert state.phase == WorkerPhase.FORCE_STOPPING


def test_earlier_requested_phase_does_not_override_workers_phase(state):
    state.status.advance_phase(WorkerPhase.STOPPING)

    state.request.advance_phase(WorkerPhase.RETIRING)

    assert state.phase == WorkerPhase.STOPPING


def test_retired_worker_is_still_retiring_once_it_stops(state):
    state.status.advance_phase(WorkerPhase.RETIRING)

    state.status.advance_phase(WorkerPhase.STOPPING)

    assert state.is_retiring
    assert state.is_stopping


@pytest.mark.parametrize(
    ("revoked_id", "reverted_id", "expected_id"),
    [(0, 0, 0), (7, 0, 7), (7, 7, 0), (8, 7, 8)],
    ids=["never_revoked", "revoked", "reverted", "revoked_again"],
)
def test_revoked_worker_id_is_reported_until_its_runs_are_reverted(state, revoked_id, reverted_id, expected_id):
    state.lease.revoked_worker_id = revoked_id
    state.status.reverted_worker_id = reverted_id

    assert state.unreverted_worker_id == expected_id


@pytest.mark.parametrize("structure", [LeaseState, WorkerStatus, SupervisorRequest])
def test_every_annotated_attribute_is_shared_field(structure):
    # An attribute that is missing from `_fields_` would be set in one process only.
    assert list(structure.__annotations__) == [name for name, _ in structure._fields_]
