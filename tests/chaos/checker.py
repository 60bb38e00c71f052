"""Compares the jobs' own journal and the harness's timeline with what the database recorded."""

from bisect import bisect_left
from collections import Counter, defaultdict
from itertools import combinations, pairwise
from typing import NamedTuple

from chaos.timeline import subtract_intervals
from chaos.workload import TENANT_LIMIT

MAX_BACKOFF_SECONDS = 2  # Stoker's, between attempts to reconnect.
STALE_RUN_MARGIN_SECONDS = 1.5  # From reconnecting until a run whose claim was lost has stopped.
MAX_PROBE_GAP_SECONDS = 5  # Covers the backoff, and an idle worker's poll interval of 1.5 s.


class Violation(NamedTuple):
    kind: str
    detail: str


class ProbeGap(NamedTuple):
    seconds: float
    started_at: float
    worker_index: int
    available_seconds: float  # The length of the interval that contains the gap.


def get_owner(uid):
    return uid.partition("-")[0]


class Checker:
    def __init__(self, records, runs_by_uid, timeline):
        self._records = records
        self._runs_by_uid = runs_by_uid
        self._timeline = timeline
        self._jobs_by_id = {job.id: job for job in records.jobs}
        self._jobs_by_uid = {job.uid: job for job in records.jobs}
        self._parent_ids = defaultdict(list)
        for child_id, parent_id in records.dependencies:
            self._parent_ids[child_id].append(parent_id)

    def find_violations(self):
        checks = [
            self._check_results,
            self._check_acknowledgements,
            self._check_job_existence,
            self._check_final_states,
            self._check_payments,
            self._check_ownership,
            self._check_claims,
            self._check_limits_and_keys,
            self._check_prerequisites,
            self._check_ticks,
            self._check_probes,
        ]
        return [violation for check in checks for violation in check()]

    def measure_probe_gaps(self):
        """Return the times between starts of an app's probes, while one of its workers was available throughout."""
        timeline = self._timeline
        start_times = defaultdict(list)
        for uid, runs in self._runs_by_uid.items():
            if "-probe-" in uid:
                start_times[get_owner(uid)] += [run.started_at for run in runs]
        gaps = []
        for index, app_name in timeline.app_names.items():
            times = sorted(start_times[app_name])
            # A worker waits for the log records of its jobs to be written, by design.
            intervals = subtract_intervals(timeline.get_connected_intervals(index), timeline.blocked_logs[index])
            # After a database restart, a worker may still be in its backoff between two attempts to connect.
            backoffs = [(start, start + MAX_BACKOFF_SECONDS) for start in timeline.database_restart_times]
            intervals = subtract_intervals(intervals, backoffs)
            for start, end in intervals:
                start = max(start, timeline.probe_interval[0])
                end = min(end, timeline.probe_interval[1])
                points = [start, *times[bisect_left(times, start) : bisect_left(times, end)], end]
                gaps += [ProbeGap(later - earlier, earlier, index, end - start) for earlier, later in pairwise(points)]
        return [gap for gap in gaps if gap.seconds > 0]

    def _get_runs(self, job):
        return self._runs_by_uid.get(job.uid, [])

    def _find_recorded_run(self, job):
        return next((run for run in reversed(self._get_runs(job)) if run.result == job.result), None)

    def _is_claim_lost(self, run):
        return self._timeline.find_lost_claim_failover(run) is not None

    def _is_overlap_excused(self, run, other_started_at):
        """Return whether `run` may have been alive when a run that it excludes started."""
        timeline = self._timeline
        if timeline.was_frozen(run, other_started_at):
            return True
        failover = timeline.find_lost_claim_failover(run)
        if failover is None or other_started_at < failover.promoted_at:
            return False
        index = run.worker_index
        since_reconnect = timeline.measure_connected_time(
            index, timeline.get_reconnect_time(index, failover), run.last_heartbeat_at
        )
        # A worker that could reconnect but does not, as when its log is blocked, gets no more time.
        since_reroute = timeline.measure_connected_time(index, failover.rerouted_at[index], run.last_heartbeat_at)
        return max(since_reconnect, since_reroute - MAX_BACKOFF_SECONDS) <= STALE_RUN_MARGIN_SECONDS

    def _check_results(self):
        for job in self._records.jobs:
            if job.state != "succeeded":
                continue
            run = self._find_recorded_run(job)
            if not (job.result or "").startswith(f"{job.uid}/"):
                yield Violation("result on the wrong job", f"{job.uid} (id {job.id}) has the result {job.result}")
            elif run is None or not run.is_finished:
                yield Violation("success of an unfinished run", job.result)
            elif run.claim_number != job.claim_count:
                detail = f"{job.result} had claim {run.claim_number}, but claim {job.claim_count} held the job"
                yield Violation("result of a stale run", detail)
            elif self._is_claim_lost(run):
                yield Violation("result of a stale run", f"a failover lost the claim of {job.result}")

    def _check_acknowledgements(self):
        uids_by_id = {}
        for uid, job_id, acknowledged_at, key in self._timeline.acknowledgements:
            if key is None and uids_by_id.setdefault(job_id, uid) != uid:
                yield Violation("id issued twice", f"{uids_by_id[job_id]} and {uid} both got id {job_id}")
            if any(failover.has_lost_job(job_id, acknowledged_at) for failover in self._timeline.failovers):
                continue
            job = self._jobs_by_id.get(job_id)
            if job is None or not job.has_ended:
                yield Violation("no outcome", f"{uid} (id {job_id}) is {job.state if job else 'missing'}")
            elif job.uid != uid and (key is None or job.key != key or job.app_name != get_owner(uid)):
                yield Violation("id of another job", f"{uid} got id {job_id}, which is {job.uid}")

    def _check_job_existence(self):
        for uid, count in Counter(job.uid for job in self._records.jobs).items():
            if count > 1:
                yield Violation("job recorded twice", f"{uid} has {count} rows")
        for uid in self._timeline.rolled_back_uids & (self._jobs_by_uid.keys() | self._runs_by_uid.keys()):
            yield Violation("rolled-back job exists", uid)
        for uid in self._runs_by_uid.keys() - self._jobs_by_uid.keys():
            if not all(map(self._is_claim_lost, self._runs_by_uid[uid])):
                yield Violation("run of an unrecorded job", uid)

    def _check_final_states(self):
        for job in self._records.jobs:
            if job.state == "failed":
                was_only_run = self._records.was_only_run_when_lost.get(job.id, [])
                if job.lost_count < 5 or was_only_run[-3:] != [True] * 3:
                    yield Violation("job failed", f"{job.uid}, with lost runs that were alone: {was_only_run}")
            elif job.state == "cancelled":
                parents = [self._jobs_by_id.get(parent_id) for parent_id in self._parent_ids.get(job.id, [])]
                if all(parent and parent.state == "succeeded" for parent in parents):
                    yield Violation("job cancelled", job.uid)
            # After two lost runs a job runs in a child process, whose death does count as an attempt.
            if job.name == "notify" and job.attempt > 1 and job.lost_count < 2:
                yield Violation("deploy cost an attempt", f"{job.uid} is on attempt {job.attempt}")

    def _check_payments(self):
        payments = defaultdict(list)
        for uid, result in self._records.payments:
            payments[uid].append(result)
        for uid in payments.keys() | {job.uid for job in self._records.jobs if job.name == "pay"}:
            job = self._jobs_by_uid.get(uid)
            expected = [job.result] if job and job.state == "succeeded" else []
            if payments[uid] != expected:
                yield Violation("wrong payments", f"{uid} has {payments[uid]}, expected {expected}")

    def _check_ownership(self):
        for uid, job in self._jobs_by_uid.items():
            if job.app_name != get_owner(uid):
                yield Violation("job stored for another app", f"{uid} belongs to {job.app_name!r}")
        for uid, runs in self._runs_by_uid.items():
            for run in runs:
                if run.app_name != get_owner(uid):
                    yield Violation("job run by another app", f"{run.app_name} ran {run.result}")

    def _check_claims(self):
        for uid, runs in self._runs_by_uid.items():
            for earlier, later in combinations(runs, 2):
                # A frozen worker can start a run long after its claim, so either of the two may be the stale one.
                is_frozen = self._timeline.was_frozen(later, later.started_at)
                if (
                    earlier.last_heartbeat_at > later.started_at
                    and not self._is_overlap_excused(earlier, later.started_at)
                    and not self._is_late_start_excused(later, earlier)
                ):
                    detail = f"{later.result} started at {later.started_at:.2f} while {earlier} was alive"
                    yield Violation("overlapping runs", detail)
                if earlier.claim_number == later.claim_number and not (
                    is_frozen or self._is_claim_lost(earlier) or self._is_claim_lost(later)
                ):
                    yield Violation("claim issued twice", f"{earlier.result} and {later.result}")
            job = self._jobs_by_uid.get(uid)
            for run in runs:
                if job and run.claim_number > job.claim_count and not self._is_claim_lost(run):
                    yield Violation("unrecorded claim", f"{run.result} had claim {run.claim_number}")

    def _is_late_start_excused(self, run, other):
        """Return whether `run` was claimed before `other`, and started after it only because it was stale."""
        is_older = run.claim_number < other.claim_number or self._is_claim_lost(run)
        return is_older and self._is_overlap_excused(run, run.started_at)

    def _check_limits_and_keys(self):
        groups = defaultdict(list)
        for job in self._records.jobs:
            if job.name == "limited":
                group = f"{job.app_name} tenant {job.args['tenant']}"
                groups[group, "limit exceeded", TENANT_LIMIT] += self._get_runs(job)
            elif job.key is not None:
                groups[f"{job.app_name} key {job.key}", "key held twice", 1] += self._get_runs(job)
        for (group, kind, limit), runs in groups.items():
            alive = []
            for run in sorted(runs, key=lambda run: run.started_at):
                alive = [other for other in alive if other.last_heartbeat_at > run.started_at]
                alive.append(run)
                if len(alive) <= limit:
                    continue
                counted = [other for other in alive if not self._is_overlap_excused(other, run.started_at)]
                if len(counted) > limit:
                    yield Violation(kind, f"{group} at {run.started_at:.2f}: {[other.result for other in counted]}")

    def _check_prerequisites(self):
        for child_id, parent_id in self._records.dependencies:
            child = self._jobs_by_id.get(child_id)
            parent = self._jobs_by_id.get(parent_id)
            if child is None:
                continue
            for run in self._get_runs(child):
                if self._is_claim_lost(run) and parent:
                    # The parent's success may have been lost with this claim, so any finished run will do.
                    parent_runs = [other for other in self._get_runs(parent) if other.is_finished]
                elif parent and parent.state == "succeeded":
                    recorded_run = self._find_recorded_run(parent)
                    parent_runs = [recorded_run] if recorded_run else []
                else:
                    yield Violation("prerequisite ignored", f"{run.result} ran, but job {parent_id} did not succeed")
                    continue
                if not any(other.last_heartbeat_at <= run.started_at for other in parent_runs):
                    yield Violation("prerequisite ignored", f"{run.result} started before {parent.uid} had finished")

    def _check_ticks(self):
        tick_counts = defaultdict(Counter)
        for job in self._records.jobs:
            if job.name == "tick":
                tick_counts[job.app_name, job.args["schedule"]][int(job.scheduled_for)] += 1
        for app_name, schedule, first_tick, last_tick in self._records.skips:
            tick_counts[app_name, schedule].update(range(int(first_tick), int(last_tick) + 1))
        for app_name in sorted(set(self._timeline.app_names.values())):
            if not tick_counts[app_name, "steady"]:
                yield Violation("schedule never fired", app_name)
        for (app_name, schedule), counts in tick_counts.items():
            expected_counts = (0, 1) if schedule == "pausable" else (1,)
            for tick in range(min(counts, default=0), max(counts, default=-1) + 1):
                if counts[tick] not in expected_counts:
                    detail = f"tick {tick} of {app_name} {schedule} made {counts[tick]} jobs or skips"
                    yield Violation("wrong tick count", detail)

    def _check_probes(self):
        for seconds, started_at, index, _ in self.measure_probe_gaps():
            if seconds > MAX_PROBE_GAP_SECONDS:
                detail = f"no probe started for {seconds:.1f} s from {started_at:.2f}, with worker {index} available"
                yield Violation("unrelated jobs stalled", detail)
