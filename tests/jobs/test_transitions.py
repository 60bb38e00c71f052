"""The state of a job after each kind of run."""

import pytest

from stoker.jobs.failure import Failure
from stoker.jobs.outcome import CANCELLED, RELEASED, SUCCEEDED, Outcome
from stoker.jobs.states import FAIL_AFTER_LOST_RUNS
from stoker.jobs.transitions import LOSS_HISTORY_LENGTH, RunningJob, needs_loss_history, resolve_transition

FAILURE = Failure("ValueError", "invalid amount")
FAILED = Outcome("failed", "failed", failure=FAILURE)
RETRIED = Outcome("failed", "scheduled", delay=10, failure=FAILURE)
SNOOZED = Outcome("snoozed", "scheduled", delay=10)
LOST = Outcome("lost", "ready")
REJECTED = Outcome("released", "ready", failure=FAILURE, rejected_by="signature-hash")

FINAL_OUTCOMES = [SUCCEEDED, FAILED, CANCELLED]
NON_FINAL_OUTCOMES = [RETRIED, SNOOZED, RELEASED, LOST, REJECTED]
SEMAPHORES = '[["limit\\treport\\t",[1,0]]]'
SOLE_LOSSES = [True] * LOSS_HISTORY_LENGTH


@pytest.mark.parametrize(
    ("outcome", "expected_state", "expected_attempt", "expected_lost_count"),
    [
        pytest.param(SUCCEEDED, "succeeded", 3, 1, id="succeeded"),
        pytest.param(CANCELLED, "cancelled", 3, 1, id="cancelled"),
        pytest.param(FAILED, "failed", 3, 1, id="failed"),
        pytest.param(RETRIED, "scheduled", 3, 1, id="retried"),
        pytest.param(SNOOZED, "scheduled", 2, 1, id="snoozed"),
        pytest.param(RELEASED, "ready", 2, 1, id="released"),
        pytest.param(LOST, "ready", 2, 2, id="lost"),
    ],
)
def test_outcome_determines_state_and_counts(outcome, expected_state, expected_attempt, expected_lost_count):
    transition = resolve_transition(RunningJob(attempt=3, lost_count=1), outcome)

    assert transition.outcome == outcome
    assert transition.state == expected_state
    assert transition.attempt == expected_attempt
    assert transition.lost_count == expected_lost_count
    assert transition.is_final == (outcome in FINAL_OUTCOMES)


@pytest.mark.parametrize("is_expired", [False, True])
@pytest.mark.parametrize("outcome", NON_FINAL_OUTCOMES)
def test_cancellation_request_prevents_another_run(outcome, is_expired):
    transition = resolve_transition(RunningJob(attempt=1, is_cancelling=True, is_expired=is_expired), outcome)

    assert transition.state == "cancelled"
    assert transition.reason is None
    assert transition.reason_code is None


@pytest.mark.parametrize("outcome", NON_FINAL_OUTCOMES)
def test_expiry_prevents_another_run(outcome):
    transition = resolve_transition(RunningJob(attempt=1, semaphores=SEMAPHORES, is_expired=True), outcome)

    assert transition.state == "cancelled"
    assert transition.reason == "it expired before it could start"
    assert transition.reason_code == "expired"


@pytest.mark.parametrize("outcome", FINAL_OUTCOMES)
def test_final_outcome_overrides_cancellation_request_and_expiry(outcome):
    transition = resolve_transition(RunningJob(attempt=1, is_cancelling=True, is_expired=True), outcome)

    assert transition.state == outcome.next_state
    assert transition.reason_code is None


def test_result_error_becomes_reason_of_success():
    outcome = Outcome("succeeded", "succeeded", result_error="the result is too large")

    transition = resolve_transition(RunningJob(attempt=1), outcome)

    assert transition.state == "succeeded"
    assert transition.reason == "the result is too large"


@pytest.mark.parametrize(
    ("outcome", "expected_state"), [(RELEASED, "blocked"), (LOST, "blocked"), (RETRIED, "scheduled")]
)
def test_job_with_semaphores_is_blocked_instead_of_ready(outcome, expected_state):
    transition = resolve_transition(RunningJob(attempt=1, semaphores=SEMAPHORES), outcome)

    assert transition.state == expected_state
    assert transition.semaphores == SEMAPHORES


@pytest.mark.parametrize("stored_semaphores", [None, "[]"])
def test_semaphores_of_outcome_replace_stored_semaphores(stored_semaphores):
    outcome = Outcome("released", "ready", semaphores=SEMAPHORES)

    transition = resolve_transition(RunningJob(attempt=1, semaphores=stored_semaphores), outcome)

    assert transition.state == "blocked"
    assert transition.semaphores == SEMAPHORES


def test_signature_rejection_releases_job_without_recording_failure():
    transition = resolve_transition(RunningJob(attempt=1), REJECTED)

    assert transition.outcome == Outcome("released", "ready", rejected_by="signature-hash")
    assert transition.state == "ready"
    assert transition.attempt == 0


def test_signature_rejection_fails_job_after_signature_timeout():
    transition = resolve_transition(RunningJob(attempt=1, has_signature_timeout_expired=True), REJECTED)

    assert transition.outcome == FAILED
    assert transition.state == "failed"
    assert transition.attempt == 1


def test_repeated_sole_losses_fail_job_as_worker_lost():
    job = RunningJob(attempt=1, lost_count=FAIL_AFTER_LOST_RUNS - 1)

    transition = resolve_transition(job, LOST, was_only_run=True, loss_history=SOLE_LOSSES)

    assert transition.state == "failed"
    assert transition.outcome.kind == "lost"
    assert transition.outcome.failure.type == "WorkerLost"
    assert transition.attempt == 0
    assert transition.lost_count == FAIL_AFTER_LOST_RUNS


@pytest.mark.parametrize(
    ("lost_count", "was_only_run", "loss_history"),
    [
        pytest.param(FAIL_AFTER_LOST_RUNS - 2, True, SOLE_LOSSES, id="below-threshold"),
        pytest.param(FAIL_AFTER_LOST_RUNS, False, SOLE_LOSSES, id="current-run-not-alone"),
        pytest.param(FAIL_AFTER_LOST_RUNS, True, [*SOLE_LOSSES[1:], False], id="earlier-run-not-alone"),
    ],
)
def test_lost_job_runs_again_unless_all_worker_lost_conditions_hold(lost_count, was_only_run, loss_history):
    job = RunningJob(attempt=1, lost_count=lost_count)

    transition = resolve_transition(job, LOST, was_only_run=was_only_run, loss_history=loss_history)

    assert transition.outcome == LOST
    assert transition.state == "ready"


@pytest.mark.parametrize(
    ("outcome", "lost_count", "was_only_run", "expected"),
    [
        (LOST, FAIL_AFTER_LOST_RUNS - 1, True, True),
        (LOST, FAIL_AFTER_LOST_RUNS - 2, True, False),
        (LOST, FAIL_AFTER_LOST_RUNS - 1, False, False),
        (RELEASED, FAIL_AFTER_LOST_RUNS - 1, True, False),
    ],
)
def test_loss_history_is_needed_only_for_sole_loss_at_threshold(outcome, lost_count, was_only_run, expected):
    job = RunningJob(attempt=1, lost_count=lost_count)

    assert needs_loss_history(job, outcome, was_only_run=was_only_run) is expected
