"""Ends a run's subprocesses, threads and calls before its outcome is recorded, so that the next run overlaps none."""

import time

from stoker.jobs.outcome import Outcome
from stoker.runtime.execution.run import Run

_POLL_INTERVAL_SECONDS = 0.02


def needs_cleanup(run: Run, outcome: Outcome) -> bool:
    if outcome.kind == "succeeded":
        return False  # The job may have left a process running on purpose.
    if run.resources is None:
        return run.is_fenced
    was_stopped = run.stop_reason is not None or outcome.kind == "released"
    return was_stopped or (run.definition.is_async and run.resources.has_calls)


def clean_up_run(run: Run) -> None:
    """Block until the run's resources have ended. For a fenced run, that is usually until the process is killed."""
    if resources := run.resources:
        # An async job that fails by itself may have been cancelled out of awaiting a call, which goes on.
        while resources.has_calls and not run.was_stopped:
            time.sleep(_POLL_INTERVAL_SECONDS)
        if run.was_stopped:
            resources.cancel_calls()
            resources.terminate_processes(run.termination_timeout)
            while resources.has_calls or resources.has_threads or not resources.kill_processes():
                time.sleep(_POLL_INTERVAL_SECONDS)
                if processes := resources.get_running_processes():  # A thread has started another.
                    resources.terminate_processes(run.termination_timeout, processes)
    while run.is_fenced:
        time.sleep(_POLL_INTERVAL_SECONDS)
