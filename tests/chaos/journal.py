"""What the workers' processes record about themselves, in files that do not go through Stoker."""

import os
import time
from collections import defaultdict
from dataclasses import dataclass

from stoker import current

UPTIME_INTERVAL_SECONDS = 0.1
MAX_UPTIME_GAP_SECONDS = 0.5


@dataclass(slots=True)
class Run:
    """Times are on the monotonic clock, which all processes share."""

    uid: str
    fencing_token: int
    claim_number: int
    app_name: str
    worker_index: int
    pid: int
    started_at: float
    last_heartbeat_at: float
    is_finished: bool = False

    @property
    def result(self):
        return format_result(self.uid, self.fencing_token)


def format_result(uid, fencing_token):
    return f"{uid}/{fencing_token}"


class RunJournal:
    def open(self, directory, worker_index, app_name):
        path = directory / f"{worker_index}.{app_name}.{os.getpid()}.runs"
        self._file = path.open("ab", buffering=0)

    def record_heartbeat(self, uid, is_finished=False):
        """Record that the current run is alive, and return its result, which names the job and the run."""
        job = current()._run.job
        self._file.write(
            f"{uid} {job.fencing_token} {job.claim_number} {time.monotonic():f} {is_finished:d}\n".encode()
        )
        return format_result(uid, job.fencing_token)


def read_runs(directory):
    """Return the runs of each uid, in the order in which they started."""
    runs_by_uid = defaultdict(list)
    for path in directory.glob("*.runs"):
        worker_index, app_name, pid = path.stem.split(".")
        runs = {}
        for line in read_complete_lines(path):
            uid, token, claim_number, timestamp, is_finished = line.split()
            now = float(timestamp)
            if (run := runs.get((uid, token))) is None:
                run = Run(uid, int(token), int(claim_number), app_name, int(worker_index), int(pid), now, now)
                runs[uid, token] = run
                runs_by_uid[uid].append(run)
            run.last_heartbeat_at = now
            run.is_finished |= is_finished == "1"
    return {uid: sorted(runs, key=lambda run: run.started_at) for uid, runs in runs_by_uid.items()}


def get_uptime_path(directory, worker_index, pid):
    return directory / f"{worker_index}.{pid}.uptime"


def record_uptime(directory, worker_index, stopping, is_isolating):
    with get_uptime_path(directory, worker_index, os.getpid()).open("ab", buffering=0) as file:
        while not stopping.is_set():
            if not is_isolating():
                file.write(b"%f\n" % time.monotonic())
            time.sleep(UPTIME_INTERVAL_SECONDS)


def read_uptimes(directory):
    """Return, by worker index, the intervals in which it was running, and not frozen, stopping or isolating a job."""
    uptimes = defaultdict(list)
    for path in directory.glob("*.uptime"):
        intervals = []
        for now in map(float, read_complete_lines(path)):
            if intervals and now - intervals[-1][1] <= MAX_UPTIME_GAP_SECONDS:
                intervals[-1] = (intervals[-1][0], now)
            else:
                intervals.append((now, now))
        uptimes[int(path.name.split(".")[0])] += intervals
    return uptimes


def read_complete_lines(path):
    """SIGKILL can interrupt a write at a page boundary."""
    return path.read_text().split("\n")[:-1]
