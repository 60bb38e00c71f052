"""Group commit: enqueue calls that arrive together share one transaction."""

import asyncio
import contextlib
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from itertools import islice
from queue import Empty, SimpleQueue
from typing import NamedTuple

from msgspec import Struct

from stoker.errors import DatabaseError, DatabaseUnavailable
from stoker.store.errors import RowLocked
from stoker.store.models import InsertResult, JobInsertParams, estimate_size, merge_insert_params
from stoker.store.sql.connection import KEY_LOCK_TIMEOUT_SECONDS, Connection
from stoker.system import clock

type _ResultFuture = asyncio.Future[list[InsertResult]] | Future[list[InsertResult]]
type _Response = list[InsertResult] | Exception
type _UniqueKeys = frozenset[tuple[str, str, str]]  # The app, the job name and the key.

_THREAD_NAME = "stoker-enqueuer"
_MAX_COMMIT_BYTES = 16 * 2**20
_IDLE_TIMEOUT_SECONDS = 30
# The shared connection never waits long for a key, since every other caller would wait with it.
_SHARED_LOCK_TIMEOUT_SECONDS = 0.025
_PROBE_LOCK_TIMEOUT_SECONDS = 0.001
_RETRY_CYCLE_SECONDS = 1.0  # The time in which every set of locked keys is retried once.


class _Request(Struct):
    """One call of `insert_jobs` or `ainsert_jobs`."""

    params: Sequence[JobInsertParams]
    future: _ResultFuture

    def count_jobs(self) -> int:
        return sum(len(group.args) for group in self.params)

    def get_unique_keys(self) -> _UniqueKeys:
        return frozenset(
            (group.app, group.name, group.flow.key) for group in self.params if group.flow and group.flow.key
        )


class _BlockedRequest(NamedTuple):
    """A request whose unique key is locked by another open transaction."""

    request: _Request
    deadline: float


class EnqueueBatcher:
    """Inserts jobs for any number of threads and event loops.

    An uncontended sync call writes on its own thread. Other calls are queued for a writer thread, which inserts all
    that are waiting in one transaction. Requests that meet a locked unique key move to a retry thread with a second
    connection, so that they delay no other request. Both threads start on demand.
    """

    def __init__(self, connect: Callable[[], Connection]) -> None:
        self._connect = connect
        self._connection = connect()
        self._connection_lock = threading.Lock()
        self._requests: SimpleQueue[_Request] = SimpleQueue()
        self._writer_thread_lock = threading.Lock()  # Held for as long as the writer thread runs.
        # The retry thread runs for as long as this is not empty.
        self._blocked_requests: dict[_UniqueKeys, list[_BlockedRequest]] = {}
        self._blocked_requests_lock = threading.Lock()

    def insert_jobs(self, params: Sequence[JobInsertParams]) -> list[InsertResult]:
        """Insert the jobs atomically, and return one result for each job once they are committed."""
        if not self._blocked_requests and self._requests.empty() and self._connection_lock.acquire(blocking=False):
            try:
                with contextlib.suppress(RowLocked):
                    return self._connection.insert_jobs(params, _SHARED_LOCK_TIMEOUT_SECONDS)
            finally:
                self._connection_lock.release()
        future: Future[list[InsertResult]] = Future()
        self._submit(_Request(params, future))
        return future.result()

    def ainsert_jobs(self, params: Sequence[JobInsertParams]) -> asyncio.Future[list[InsertResult]]:
        future = asyncio.get_running_loop().create_future()
        self._submit(_Request(params, future))
        return future

    def close(self) -> None:
        self._connection.close()

    def _submit(self, request: _Request) -> None:
        self._requests.put(request)
        if self._writer_thread_lock.acquire(blocking=False):
            threading.Thread(target=self._run_writer_thread, name=_THREAD_NAME, daemon=True).start()

    def _run_writer_thread(self) -> None:
        while True:
            try:
                requests = [self._requests.get(timeout=_IDLE_TIMEOUT_SECONDS)]
            except Empty:
                self._writer_thread_lock.release()
                # A request that arrived just before the release has started no thread.
                if self._requests.empty() or not self._writer_thread_lock.acquire(blocking=False):
                    return
                continue
            with self._connection_lock:
                batch_bytes = estimate_size(requests[0].params)
                while batch_bytes < _MAX_COMMIT_BYTES and not self._requests.empty():
                    requests.append(self._requests.get())
                    batch_bytes += estimate_size(requests[-1].params)
                self._write_batch(requests)

    def _write_batch(self, requests: list[_Request]) -> None:
        if self._blocked_requests:
            requests = [request for request in requests if not self._try_join_blocked_requests(request)]
        # One locked key fails the whole batch, so each set of keys is then tried separately.
        requests_by_keys: dict[_UniqueKeys, list[_Request]] = defaultdict(list)
        for request in _try_insert(self._connection, requests, _SHARED_LOCK_TIMEOUT_SECONDS):
            requests_by_keys[request.get_unique_keys()].append(request)
        for keys in sorted(requests_by_keys, key=len):  # Requests with no key go first.
            if locked_requests := _try_insert(self._connection, requests_by_keys[keys], _PROBE_LOCK_TIMEOUT_SECONDS):
                self._add_blocked_requests(keys, locked_requests)

    def _try_join_blocked_requests(self, request: _Request) -> bool:
        """Queue `request` behind the requests that wait for the same keys. Return False if there are none."""
        with self._blocked_requests_lock:
            blocked_requests = self._blocked_requests.get(request.get_unique_keys())
            if blocked_requests is None:
                return False
            blocked_requests.append(_BlockedRequest(request, clock() + KEY_LOCK_TIMEOUT_SECONDS))
            return True

    def _add_blocked_requests(self, keys: _UniqueKeys, requests: list[_Request]) -> None:
        deadline = clock() + KEY_LOCK_TIMEOUT_SECONDS
        with self._blocked_requests_lock:
            if not self._blocked_requests:
                threading.Thread(target=self._run_retry_thread, name=_THREAD_NAME, daemon=True).start()
            blocked_requests = self._blocked_requests.setdefault(keys, [])
            blocked_requests.extend(_BlockedRequest(request, deadline) for request in requests)

    def _run_retry_thread(self) -> None:
        """Wait for each set of locked keys in round-robin order, until no request is blocked."""
        with contextlib.closing(self._connect()) as connection:
            while True:
                with self._blocked_requests_lock:
                    keys = next(iter(self._blocked_requests))
                    attempted = list(self._blocked_requests[keys])
                    lock_timeout = _RETRY_CYCLE_SECONDS / len(self._blocked_requests)
                still_blocked = _retry_requests(connection, attempted, lock_timeout)
                with self._blocked_requests_lock:
                    # Removing the entry and adding it again moves these keys to the end of the order.
                    newly_blocked = self._blocked_requests.pop(keys)[len(attempted) :]
                    if still_blocked or newly_blocked:
                        self._blocked_requests[keys] = still_blocked + newly_blocked
                    if not self._blocked_requests:
                        return


def _retry_requests(
    connection: Connection, blocked_requests: list[_BlockedRequest], lock_timeout: float
) -> list[_BlockedRequest]:
    """Retry the requests, and fail any that is still locked at its deadline. Return the ones that keep waiting."""
    lock_timeout = min(lock_timeout, blocked_requests[0].deadline - clock())
    requests = [blocked.request for blocked in blocked_requests if not blocked.request.future.cancelled()]
    locked_futures = {request.future for request in _try_insert(connection, requests, lock_timeout)}
    still_locked = [blocked for blocked in blocked_requests if blocked.request.future in locked_futures]
    now = clock()
    expired_requests = [blocked.request for blocked in still_locked if blocked.deadline <= now]
    _send_responses(expired_requests, [_create_timeout_error() for _ in expired_requests])
    return [blocked for blocked in still_locked if blocked.deadline > now]


def _try_insert(connection: Connection, requests: list[_Request], lock_timeout: float) -> list[_Request]:
    """Insert the requests' jobs and resolve their futures. Return the requests that a locked key left unresolved."""
    if not requests:
        return []
    try:
        params = merge_insert_params([group for request in requests for group in request.params])
        results = iter(connection.insert_jobs(params, lock_timeout))
    except RowLocked:
        return requests
    except Exception as error:
        # One caller's invalid row must not fail the others, so a rejected batch is bisected. After
        # `DatabaseUnavailable` the jobs may have been stored, and a retry could store them twice.
        if len(requests) > 1 and isinstance(error, DatabaseError) and not isinstance(error, DatabaseUnavailable):
            middle = len(requests) // 2
            locked_requests = _try_insert(connection, requests[:middle], lock_timeout)
            return locked_requests + _try_insert(connection, requests[middle:], lock_timeout)
        _send_responses(requests, [_copy_database_error(error) for _ in requests])
    else:
        _send_responses(requests, [list(islice(results, request.count_jobs())) for request in requests])
    return []


def _copy_database_error(error: Exception) -> Exception:
    """Give each caller its own instance, since raising an error changes its traceback."""
    return type(error)(*error.args) if isinstance(error, DatabaseError) else error


def _create_timeout_error() -> RowLocked:
    return RowLocked(
        f"another transaction has enqueued the same key, and is still open after {KEY_LOCK_TIMEOUT_SECONDS:g} s. "
        "Nothing was stored. Retry after that transaction has ended."
    )


def _send_responses(requests: list[_Request], responses: Sequence[_Response]) -> None:
    """Resolve the requests' futures, with one wake-up for each event loop."""
    responses_by_loop: dict[asyncio.AbstractEventLoop | None, list[tuple[_ResultFuture, _Response]]] = {}
    for request, response in zip(requests, responses, strict=True):
        future = request.future
        loop = None if isinstance(future, Future) else future.get_loop()
        responses_by_loop.setdefault(loop, []).append((future, response))
    for loop, loop_responses in responses_by_loop.items():
        if loop is None:
            _resolve_futures(loop_responses)
        else:
            with contextlib.suppress(RuntimeError):  # The loop has closed, so no caller is waiting.
                loop.call_soon_threadsafe(_resolve_futures, loop_responses)


def _resolve_futures(responses: list[tuple[_ResultFuture, _Response]]) -> None:
    for future, response in responses:
        if future.done():
            continue
        if isinstance(response, Exception):
            future.set_exception(response)
        else:
            future.set_result(response)
