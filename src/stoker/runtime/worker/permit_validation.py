"""Checks a claimed job's permits against the worker's own code, whatever limits the enqueueing code declared."""

import msgspec

from stoker.jobs.limits import decode_semaphores
from stoker.jobs.outcome import Outcome
from stoker.runtime.execution.run import Run
from stoker.runtime.worker.completer import JobCompleter


def release_unpermitted_runs(runs: list[Run], app: str, completer: JobCompleter) -> list[Run]:
    """Return the runs that may start. Release the others, to wait for the permits that they lack."""
    permitted_runs = []
    for run in runs:
        if not run.definition.semaphore_rules:
            permitted_runs.append(run)
            continue
        required = run.definition.get_semaphores(app, run.job.args)
        acquired_names = {semaphore.name for semaphore in decode_semaphores(run.job.semaphores)}
        if all(semaphore.name in acquired_names for semaphore in required):
            permitted_runs.append(run)
        else:
            completer.claimed_runs.add(run)
            outcome = Outcome("released", next_state="blocked", semaphores=msgspec.json.encode(required).decode())
            completer.add_outcomes([run], outcome)
    return permitted_runs
