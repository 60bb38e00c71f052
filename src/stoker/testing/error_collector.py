"""Collects what jobs, loops and channel items raise, so that the harness can raise it in the test."""

from collections.abc import Iterator

from stoker.errors import ArgumentError, JobFailed
from stoker.runtime.execution.run import Run


class ErrorCollector:
    def __init__(self) -> None:
        self.errors: list[BaseException] = []
        self._last_job_error: BaseException | None = None

    def capture_job_error(self) -> Iterator[None]:
        """Middleware that keeps a job's exception, as its outcome has only the text."""
        try:
            yield
        except BaseException as error:
            self._last_job_error = error
            raise

    def collect_run_errors(self, run: Run) -> None:
        captured_error = self._last_job_error
        self._last_job_error = None
        outcome = run.outcome
        if outcome is None:
            return
        if outcome.result_error:
            self.errors.append(ArgumentError(f"{run} succeeded, but {outcome.result_error}"))
        if outcome.failure:
            if captured_error is not None and type(captured_error).__name__ == outcome.failure.type:
                error = captured_error
            else:
                error = JobFailed(str(outcome.failure))
            error.add_note(f"in {run}, attempt {run.job.attempt}")
            self.errors.append(error)
