"""Records successes and claims jobs on PostgreSQL. The SQL is in `functions/5_claim_jobs.sql`."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from operator import attrgetter

import msgspec
from msgspec.json import encode
from psycopg.errors import LockNotAvailable

from stoker.store.backends.postgres.managed_connection import DriverConnection, ManagedConnection
from stoker.store.errors import RowLocked
from stoker.store.hot_path.secondary_connection import SecondaryConnectionPolicy, merge_parallel_results
from stoker.store.models import (
    MAX_BATCH_BYTES,
    PROMOTE_BATCH_SIZE,
    ClaimedJob,
    ClaimRequest,
    ClaimResponse,
    DueTimes,
    JobSuccess,
    create_fencing_token,
)

_ROW_LOCKED_MESSAGE = "another transaction has locked a job that this worker has finished."

_COMPLETE_AND_CLAIM = b"""
    SELECT jobs_json, json_build_array(
        completed_count, cancelled_ids, cursors::text, last_queue, scan_seconds, now, due_times, server_id
    )
    FROM stoker.complete_and_claim($1, $2, $3, $4, $5, $6, $7, $8, $9, %d, %d, $10, $11, $12, $13)
""" % (PROMOTE_BATCH_SIZE, MAX_BATCH_BYTES)
_COMPLETE = b"SELECT stoker.complete_jobs($1, $2, $3, $4, $5) FROM set_config('lock_timeout', '50ms', true)"


class _ResponseMetadata(msgspec.Struct, array_like=True):
    """The second column of `_COMPLETE_AND_CLAIM`."""

    completed_count: int
    cancelled_ids: list[int]
    cursor: str
    last_queue: str
    scan_seconds: float
    now: float
    due_times: DueTimes | None
    server_id: int


_decode_jobs = msgspec.json.Decoder(list[ClaimedJob]).decode
_decode_metadata = msgspec.json.Decoder(_ResponseMetadata).decode
_encode_capabilities = lru_cache(maxsize=16)(encode)
_get_job_id = attrgetter("job_id")


class JobClaimer:
    """Implements `Connection.complete_and_claim`.

    A server process uses one core. So for large batches, a secondary connection records the successes while the
    primary connection claims.
    """

    def __init__(self, primary: ManagedConnection) -> None:
        self._primary = primary
        self._secondary = primary.create_secondary()
        self._secondary_policy = SecondaryConnectionPolicy(self._secondary)

    def complete_and_claim(self, request: ClaimRequest) -> ClaimResponse:
        if len({success.job_id for success in request.successes}) < len(request.successes):
            return self._complete_and_claim_with_repeated_ids(request)
        if self._secondary_policy.try_open_for(request):
            return self._complete_and_claim_in_parallel(request)
        with self._primary as driver, suppress(LockNotAvailable):
            fencing_token = _send_request(driver, request, request.successes)
            return _receive_response(driver, fencing_token)
        raise RowLocked(_ROW_LOCKED_MESSAGE)

    def close_secondary(self) -> None:
        self._secondary.close()

    def _complete_and_claim_with_repeated_ids(self, request: ClaimRequest) -> ClaimResponse:
        """`stoker.complete_jobs` accepts each id once, but a job's stale run and current run can end together."""
        distinct_successes = list({success.job_id: success for success in request.successes}.values())
        repeated_successes = list(set(request.successes).difference(distinct_successes))
        first_response = self.complete_and_claim(request._replace(successes=repeated_successes, claim_limit=0))
        response = self.complete_and_claim(request._replace(successes=distinct_successes))
        return response._replace(completed_count=first_response.completed_count + response.completed_count)

    def _complete_and_claim_in_parallel(self, request: ClaimRequest) -> ClaimResponse:
        with self._secondary as secondary_driver, suppress(LockNotAvailable):
            with self._primary as primary_driver:
                fencing_token = _send_request(primary_driver, request, successes=[])
                secondary_driver.send_statement(_COMPLETE, _encode_successes(request.successes))
                response = _receive_response(primary_driver, fencing_token)
            completed_count = int(secondary_driver.receive_result().get_value(0, 0) or 0)
            return merge_parallel_results(request, response, completed_count)
        raise RowLocked(_ROW_LOCKED_MESSAGE)


def _send_request(driver: DriverConnection, request: ClaimRequest, successes: list[JobSuccess]) -> int:
    """Send the statement without waiting for its result, and return the fencing token of the jobs that it claims."""
    fencing_token = create_fencing_token()
    parameters = [
        b"%d" % request.worker_id,
        _encode_capabilities(request.capabilities),
        *_encode_successes(successes),
        b"%d" % request.claim_limit,
        b"%d" % request.free_slot_count,
        None if request.cursor is None else request.cursor.encode(),
        request.last_queue.encode(),
        b"%d" % fencing_token,
        None if request.server_id is None else b"%d" % request.server_id,
    ]
    driver.send_statement(_COMPLETE_AND_CLAIM, parameters)
    return fencing_token


def _receive_response(driver: DriverConnection, fencing_token: int) -> ClaimResponse:
    result = driver.receive_result()
    jobs = _decode_jobs(b"[%b]" % (result.get_value(0, 0) or b""))
    for job in jobs:
        job.fencing_token = fencing_token
    metadata = _decode_metadata(result.get_value(0, 1) or b"")
    return ClaimResponse(
        jobs=jobs,
        completed_count=metadata.completed_count,
        cancelling_ids=metadata.cancelled_ids,
        cursor=metadata.cursor,
        last_queue=metadata.last_queue,
        scan_seconds=metadata.scan_seconds,
        now=metadata.now,
        due_times=metadata.due_times,
        server_id=metadata.server_id,
    )


def _encode_successes(successes: list[JobSuccess]) -> list[bytes]:
    """Return the five parameters of `stoker.complete_jobs`: one array for each field, sorted by job id."""
    successes = sorted(successes, key=_get_job_id)
    results = [success.result for success in successes]
    return [
        _encode_array([success.job_id for success in successes]),
        _encode_array([success.fencing_token for success in successes]),
        _encode_array([success.duration_seconds for success in successes]),
        _encode_array([success.keep for success in successes]),
        encode(results if any(results) else []),
    ]


def _encode_array(values: Sequence[float]) -> bytes:
    """Return a PostgreSQL array literal. For numbers and booleans, only its brackets differ from JSON."""
    return b"{%b}" % encode(values)[1:-1]
