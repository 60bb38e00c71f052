"""Emits the events, and with them the log lines, for the start and the outcome of each run."""

import logging

from stoker.core.events import EventBus
from stoker.formatting import format_duration
from stoker.jobs.outcome import Outcome
from stoker.runtime.execution.run import Run

_MAX_COMMAND_OUTPUT_LENGTH = 2000


class JobLogger:
    def __init__(self, events: EventBus) -> None:
        self._events = events

    def log_start(self, run: Run) -> None:
        job = run.job
        message = f"{run} started, attempt {job.attempt}" if job.attempt > 1 else f"{run} started"
        self._events.emit("job_started", logging.INFO, message, job_id=job.id, job=job.name, attempt=job.attempt)

    def log_outcome(self, run: Run, outcome: Outcome) -> None:
        job = run.job
        duration = run.ended_at - run.started_at
        fields = {"job_id": job.id, "job": job.name, "attempt": job.attempt, "seconds": round(duration, 6)}
        kind = f"job_{outcome.kind}"
        level = logging.INFO
        traceback = ""
        if outcome.rejected_by:
            level = logging.WARNING
            failure = run.outcome.failure if run.outcome else None
            summary = f"is left for a worker with another version of its code: {failure}"
        elif outcome.result_error:
            level = logging.WARNING
            summary = f"succeeded in {format_duration(duration)}, but {outcome.result_error}"
        elif failure := outcome.failure:
            fields["error"] = failure.type
            traceback = failure.traceback
            if run.definition.is_command:
                traceback = (outcome.output or "")[-_MAX_COMMAND_OUTPUT_LENGTH:]
            if outcome.next_state == "failed":
                level = logging.ERROR
                summary = f"failed permanently on attempt {job.attempt}: {failure}"
            else:
                kind = "job_retrying"
                level = logging.WARNING
                delay = format_duration(outcome.delay)
                summary = f"failed on attempt {job.attempt}, and is retried in {delay}: {failure}"
        elif outcome.kind == "succeeded":
            summary = f"succeeded in {format_duration(duration)}"
        elif outcome.kind == "snoozed":
            summary = f"snoozes for {format_duration(outcome.delay)}"
        elif outcome.kind == "cancelled":
            summary = "was cancelled"
        else:
            summary = "was stopped, and is released to run again"
        self._events.emit(kind, level, f"{run} {summary}", traceback, **fields)
