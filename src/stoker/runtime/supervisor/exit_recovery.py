"""The database writes that the supervisor makes for a worker that has exited. Each waits out an outage."""

import logging
import time
from collections.abc import Callable, Iterable
from itertools import batched

from stoker.core.events import EventBus
from stoker.errors import DatabaseError, DatabaseUnavailable
from stoker.runtime.leases.heartbeat import release_lease
from stoker.runtime.maintenance.rescuer import log_recovered_jobs
from stoker.runtime.worker.completer import remove_text_fields
from stoker.store.jobs.outcomes import RunResult, record_outcomes
from stoker.store.store import Store

_RESULT_BATCH_SIZE = 50
_OUTAGE_RETRY_SECONDS = 0.5


def record_results(events: EventBus, store: Store, app: str, results: Iterable[RunResult]) -> None:
    """Record `results`. One that the database rejects is dropped, and its job is then recovered like any other."""

    def try_to_record(*batch: RunResult) -> DatabaseError | None:
        return _retry_during_outage(lambda: record_outcomes(store, app, batch))

    unique_results = {result.run_id: result for result in results}.values()
    for batch in batched(unique_results, _RESULT_BATCH_SIZE, strict=False):
        if try_to_record(*batch) is None:
            continue
        for result in batch:
            error = try_to_record(result)
            if error and try_to_record(remove_text_fields(result, error)):
                events.emit("broken", logging.ERROR, f"the outcome of job {result.job_id} was refused: {error}")


def release_leases(
    events: EventBus, store: Store, app: str, worker_ids: list[int], *, graceful: bool
) -> DatabaseError | None:
    """Release these leases and recover their jobs. Returns the error if the database rejects that."""

    def release_all() -> None:
        for worker_id in worker_ids:
            log_recovered_jobs(events, release_lease(store, app, worker_id, graceful=graceful))

    return _retry_during_outage(release_all)


def _retry_during_outage(operation: Callable[[], object]) -> DatabaseError | None:
    """Return the error if `operation` fails for any other reason than an outage."""
    while True:
        try:
            operation()
        except DatabaseUnavailable:
            time.sleep(_OUTAGE_RETRY_SECONDS)
        except DatabaseError as error:
            return error
        else:
            return None
