"""The chaos checker reports each kind of violation, and excuses only what a fault explains."""

from dataclasses import replace

import pytest

from chaos.checker import Checker
from chaos.journal import Run
from chaos.records import Job, Records
from chaos.timeline import Acknowledgement, Failover, Freeze, Timeline


class Scenario:
    """A history with no violation, to which a test adds one."""

    def __init__(self):
        self.records = Records(skips=[("billing", "steady", 100, 100)])
        self.runs_by_uid = {}
        self.timeline = Timeline(app_names={0: "billing"}, uptimes={0: [(0, 100)]})

    def add_run(self, uid, start, end, token=1, claim_number=1):
        run = Run(
            uid=uid,
            fencing_token=token,
            claim_number=claim_number,
            app_name="billing",
            worker_index=0,
            pid=token,
            started_at=start,
            last_heartbeat_at=end,
            is_finished=True,
        )
        self.runs_by_uid.setdefault(uid, []).append(run)
        self.runs_by_uid[uid].sort(key=lambda run: run.started_at)
        return run

    def add_job(self, name="quick", start=20, end=21, *, args=None, key=None, claim_count=1):
        """Add a job that was acknowledged, and that succeeded in the run with token 1."""
        job_id = len(self.records.jobs) + 1
        uid = f"billing-{name}-{job_id}"
        job = Job(job_id, "billing", name, "succeeded", {"uid": uid, **(args or {})}, claim_count, key=key)
        job.result = self.add_run(uid, start, end, claim_number=claim_count).result
        self.records.jobs.append(job)
        self.timeline.acknowledgements.append(Acknowledgement(uid, job_id, 1, key))
        return job

    def add_tick(self, timestamp):
        """Add a job of the schedule "steady", whose tick at 100 is already recorded as skipped."""
        args = {"owner": "billing", "schedule": "steady"}
        self.records.jobs.append(Job(timestamp, "billing", "tick", "ready", args, scheduled_for=timestamp))

    def add_failover(self, **lost_commits):
        """The lag starts at 10, the replica is promoted at 12, and the worker reconnects at 22."""
        self.timeline.failovers.append(Failover(lag_started_at=10, promoted_at=12, rerouted_at={0: 21}, **lost_commits))
        self.timeline.claim_request_times[0] += [5, 22, 40]

    def find_violation_kinds(self):
        checker = Checker(self.records, self.runs_by_uid, self.timeline)
        return [violation.kind for violation in checker.find_violations()]


@pytest.fixture
def scenario():
    return Scenario()


@pytest.mark.parametrize(
    ("changes", "expected_kinds"),
    [
        ({}, []),
        ({"result": "billing-quick-11/1"}, ["result on the wrong job"]),
        ({"result": "billing-quick-1/7"}, ["success of an unfinished run"]),
        ({"claim_count": 2}, ["result of a stale run"]),
        ({"state": "ready"}, ["no outcome"]),
        ({"state": "failed"}, ["job failed"]),
        ({"state": "cancelled"}, ["job cancelled"]),
        ({"name": "notify", "attempt": 2}, ["deploy cost an attempt"]),
        ({"name": "pay"}, ["wrong payments"]),
        ({"app_name": "crm"}, ["job stored for another app"]),
    ],
)
def test_checker_finds_wrong_job_row(scenario, changes, expected_kinds):
    scenario.records.jobs = [replace(scenario.add_job(), **changes)]

    assert scenario.find_violation_kinds() == expected_kinds


@pytest.mark.parametrize(
    ("changes", "expected_kind"),
    [({"is_finished": False}, "success of an unfinished run"), ({"app_name": "crm"}, "job run by another app")],
)
def test_checker_finds_wrong_run(scenario, changes, expected_kind):
    runs = scenario.runs_by_uid[scenario.add_job().uid]
    runs[0] = replace(runs[0], **changes)

    assert scenario.find_violation_kinds() == [expected_kind]


@pytest.mark.parametrize(
    ("acknowledgement", "expected_kinds"),
    [
        (Acknowledgement("billing-quick-9", 9, 1), ["no outcome"]),
        (Acknowledgement("billing-quick-9", 1, 1), ["id issued twice", "id of another job"]),
        (Acknowledgement("billing-keyed-9", 2, 1, "a"), []),
        (Acknowledgement("crm-keyed-9", 2, 1, "a"), ["id of another job"]),
    ],
)
def test_checker_finds_wrong_acknowledgement(scenario, acknowledgement, expected_kinds):
    scenario.add_job()
    scenario.add_job("keyed", key="a")
    scenario.timeline.acknowledgements.append(acknowledgement)

    assert scenario.find_violation_kinds() == expected_kinds


def test_checker_finds_job_recorded_twice(scenario):
    job = scenario.add_job()
    scenario.records.jobs.append(job)

    assert scenario.find_violation_kinds() == ["job recorded twice"]


def test_checker_finds_rolled_back_job(scenario):
    job = scenario.add_job()
    scenario.timeline.rolled_back_uids.add(job.uid)

    assert scenario.find_violation_kinds() == ["rolled-back job exists"]


def test_checker_finds_run_of_unrecorded_job(scenario):
    scenario.add_run("billing-quick-9", 1, 2)

    assert scenario.find_violation_kinds() == ["run of an unrecorded job"]


@pytest.mark.parametrize(
    ("was_only_run", "expected_kinds"),
    [([False, False, True, True, True], []), ([True, True, False, True, True], ["job failed"])],
)
def test_job_may_fail_only_after_three_lost_runs_alone(scenario, was_only_run, expected_kinds):
    job = scenario.add_job()
    job.state = "failed"
    job.lost_count = 5
    scenario.records.was_only_run_when_lost[job.id] = was_only_run

    assert scenario.find_violation_kinds() == expected_kinds


@pytest.mark.parametrize(("tokens", "is_correct"), [([1], True), ([1, 1], False), ([2], False)])
def test_only_recorded_run_may_pay(scenario, tokens, is_correct):
    job = scenario.add_job("pay")
    scenario.records.payments = [(job.uid, f"{job.uid}/{token}") for token in tokens]

    assert scenario.find_violation_kinds() == ([] if is_correct else ["wrong payments"])


def test_overlapping_runs_are_excused_by_frozen_machine(scenario):
    job = scenario.add_job(claim_count=2)
    stale_run = scenario.add_run(job.uid, 15, 20.5, token=2)

    assert scenario.find_violation_kinds() == ["overlapping runs"]

    scenario.timeline.freezes.append(Freeze({stale_run.pid}, 16, 20.4))

    assert scenario.find_violation_kinds() == []


@pytest.mark.parametrize(("claim_number", "expected_kind"), [(1, "claim issued twice"), (2, "unrecorded claim")])
def test_checker_finds_claim_that_vanished_without_failover(scenario, claim_number, expected_kind):
    scenario.add_run(scenario.add_job().uid, 1, 2, token=2, claim_number=claim_number)

    assert scenario.find_violation_kinds() == [expected_kind]


@pytest.mark.parametrize(("job_count", "expected_kinds"), [(2, []), (3, ["limit exceeded"])])
def test_checker_finds_exceeded_limit(scenario, job_count, expected_kinds):
    for _ in range(job_count):
        scenario.add_job("limited", args={"tenant": 0})

    assert scenario.find_violation_kinds() == expected_kinds


@pytest.mark.parametrize(("job_count", "expected_kinds"), [(1, []), (2, ["key held twice"])])
def test_checker_finds_key_held_twice(scenario, job_count, expected_kinds):
    for _ in range(job_count):
        scenario.add_job("keyed", key="a")

    assert scenario.find_violation_kinds() == expected_kinds


@pytest.mark.parametrize(("parent_id", "child_start", "is_correct"), [(1, 22, True), (1, 20.5, False), (9, 22, False)])
def test_checker_finds_ignored_prerequisite(scenario, parent_id, child_start, is_correct):
    scenario.add_job()
    child = scenario.add_job(start=child_start, end=23)
    scenario.records.dependencies.append((child.id, parent_id))

    assert scenario.find_violation_kinds() == ([] if is_correct else ["prerequisite ignored"])


def test_checker_finds_repeated_tick(scenario):
    scenario.add_tick(100)

    assert scenario.find_violation_kinds() == ["wrong tick count"]


def test_checker_finds_missing_tick(scenario):
    scenario.add_tick(102)

    assert scenario.find_violation_kinds() == ["wrong tick count"]


def test_checker_finds_schedule_that_never_fired(scenario):
    scenario.timeline.app_names[1] = "crm"

    assert scenario.find_violation_kinds() == ["schedule never fired"]


def test_gap_between_probes_is_excused_only_while_unavailable(scenario):
    scenario.timeline.probe_interval = (0, 20)
    for start in (1, 19):
        scenario.add_job("probe", start, start)
    scenario.timeline.database_outages.append((2, 8))

    assert scenario.find_violation_kinds() == ["unrelated jobs stalled"]

    scenario.timeline.network_outages[0].append((8, 16))

    assert scenario.find_violation_kinds() == []


@pytest.mark.parametrize(
    ("job_id", "acknowledged_at", "expected_kinds"), [(9, 11, []), (9, 9, ["no outcome"]), (8, 11, ["no outcome"])]
)
def test_failover_may_lose_only_enqueues_in_lag_window(scenario, job_id, acknowledged_at, expected_kinds):
    scenario.add_failover(lost_jobs={9: "billing-quick-9"})
    scenario.timeline.acknowledgements.append(Acknowledgement(f"billing-quick-{job_id}", job_id, acknowledged_at))

    assert scenario.find_violation_kinds() == expected_kinds


@pytest.mark.parametrize(
    ("start", "end", "expected_kinds"),
    [(11, 23, []), (11, 24, ["overlapping runs"]), (9, 23, ["overlapping runs", "claim issued twice"])],
)
def test_run_with_lost_claim_may_overlap_until_worker_reconnects(scenario, start, end, expected_kinds):
    job = scenario.add_job()
    scenario.add_run(job.uid, start, end, token=2)
    scenario.add_failover(lost_claim_numbers={job.uid: range(1, 2)})

    assert scenario.find_violation_kinds() == expected_kinds


def test_worker_that_could_reconnect_but_does_not_is_not_excused(scenario):
    job = scenario.add_job()
    scenario.add_run(job.uid, 11, 25, token=2)
    scenario.add_failover(lost_claim_numbers={job.uid: range(1, 2)})
    scenario.timeline.claim_request_times[0].remove(22)

    assert scenario.find_violation_kinds() == ["overlapping runs"]


def test_failover_never_excuses_wrong_result(scenario):
    stale_job = scenario.add_job(start=11)
    other_job = scenario.add_job(start=11)
    other_job.result = stale_job.result
    scenario.add_failover(lost_claim_numbers={job.uid: range(1, 2) for job in scenario.records.jobs})

    assert scenario.find_violation_kinds() == ["result of a stale run", "result on the wrong job"]
