"""Inserts jobs, and applies the rules for unique keys.

`key_windows` has a row for each unique key, whose lock serializes the enqueues of that key. The row names the key's
latest job with a window, or else any of its jobs, and is deleted with that job.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from stoker.store.models import NO_JOB_ID, FlowOptions, JobInsertParams
from stoker.store.sql.executor import Reader, Transaction, read_database_time
from stoker.store.sql.templates import NOW, ColumnType, Rows, trusted

KEY_COLUMNS = {"name": "name", "unique_key": "unique_key", "app": "app"}

_NO_FLOW_OPTIONS = FlowOptions()
_PLAIN_COLUMNS: dict[str, ColumnType] = {
    "created_at": float,
    "run_at": float,
    "priority": int,
    "state": str,
    "app": str,
    "queue": str,
    "name": str,
    "schedule_id": int,
    "scheduled_for": float,
}
_FLOW_COLUMNS: dict[str, ColumnType] = {
    "batch": str,
    "expires_at": float,
    "unique_key": str,
    "key_window": float,
    "semaphores": str,
    "notify_resolver": bool,
    "waiting_semaphore": str,
    "trace": str,
}


class KeyReaders(NamedTuple):
    """Where to look for a key's jobs. An application's transaction may read an old snapshot, or lock what it reads."""

    committed: Reader  # Sees the latest commits.
    uncommitted: Reader | None = None  # Sees the transaction's own inserts, if `committed` does not.


class _Key(NamedTuple):
    name: str
    unique_key: str
    app: str


@dataclass(eq=False)
class _Group:
    """Jobs that are to be inserted, or one stored job that holds a unique key."""

    params: JobInsertParams | None  # What the jobs were enqueued with. None for a stored job.
    job_ids: list[int]
    is_waiting: bool = True  # It has never been claimed.
    expires_at: float | None = None
    replacement: JobInsertParams | None = None  # A later enqueue whose arguments and times it takes.

    @property
    def has_window(self) -> bool:
        """Whether these are new jobs with a key window."""
        return self.params is not None and bool(_get_flow(self.params).key_window)


def insert_single_job(transaction: Transaction, job: JobInsertParams) -> int:
    """Insert one job that has no options, in one statement."""
    values = {"app": job.app, "queue": job.queue, "name": job.name, "priority": job.priority, "args": job.args[0]}
    return transaction.insert_returning_id("jobs", {"created_at": NOW, "run_at": NOW, "state": "ready", **values})


def insert_jobs(
    transaction: Transaction, params: Sequence[JobInsertParams], readers: KeyReaders | None = None
) -> list[int]:
    """Insert the jobs. See `decode_insert_results` for the result. An application's transaction needs `readers`."""
    key_rows = build_key_rows(params)
    named_ids = _lock_keys(transaction, key_rows)
    now = read_database_time(transaction)
    holders, windowed_ids = _find_key_holders(transaction, readers or KeyReaders(transaction), named_ids, now)

    new_groups: list[_Group] = []
    results: list[tuple[_Group, bool]] = []  # For each of `params`: its group, and whether it is a duplicate.
    for group_params in params:
        key = _get_key(group_params)
        holder = holders.get(key) if key else None
        if holder is None:
            group = _Group(group_params, job_ids=[], expires_at=_get_expiry(group_params, now))
            new_groups.append(group)
            if key:
                holders[key] = group
            results.append((group, False))
            continue
        is_expired = holder.expires_at is not None and holder.expires_at <= now
        if holder.is_waiting and (_get_flow(group_params).replace or is_expired):
            holder.replacement = group_params
            holder.expires_at = _get_expiry(group_params, now)
        results.append((holder, True))

    _insert_groups(transaction, new_groups, now)
    replaced_groups = [holder for holder in holders.values() if holder.replacement]
    _apply_replacements(transaction, replaced_groups, now)
    _insert_dependencies(transaction, new_groups)
    _notify_resolver(transaction, new_groups, replaced_groups, now)
    changed_keys = [
        (*key, holder.job_ids[0])
        for key, holder in holders.items()
        if holder.job_ids != [named_ids[key]] and (holder.has_window or named_ids[key] not in windowed_ids)
    ]
    transaction.update_from_rows(
        "key_windows",
        {"job_id": t"changed.job_id"},
        rows=Rows("changed", {**key_rows.columns, "job_id": int}, changed_keys),
        key=KEY_COLUMNS,
    )
    transaction.notify_workers()
    return [-job_id if is_duplicate else job_id for group, is_duplicate in results for job_id in group.job_ids]


def build_key_rows(params: Sequence[JobInsertParams]) -> Rows:
    """Return the distinct unique keys of `params`. They are sorted, so that two enqueues cannot deadlock on them."""
    keys = {key for group_params in params if (key := _get_key(group_params))}
    return Rows("requested", dict.fromkeys(KEY_COLUMNS, str), sorted(keys))


def _get_flow(params: JobInsertParams) -> FlowOptions:
    return params.flow or _NO_FLOW_OPTIONS


def _get_key(params: JobInsertParams) -> _Key | None:
    unique_key = _get_flow(params).key
    return None if unique_key is None else _Key(params.name, unique_key, params.app)


def _get_run_at(params: JobInsertParams, now: float) -> float:
    return max(now + params.delay, params.at or 0)


def _get_expiry(params: JobInsertParams, now: float) -> float | None:
    flow = _get_flow(params)
    return flow.expires_at if flow.expires_in is None else now + flow.expires_in


def _get_initial_state(params: JobInsertParams, now: float) -> str:
    if params.is_blocked:
        return "blocked"
    if _get_run_at(params, now) > now:
        return "scheduled"
    return "ready" if _get_flow(params).semaphores is None else "blocked"


def _lock_keys(transaction: Transaction, key_rows: Rows) -> dict[_Key, int]:
    """Lock the row of each key, creating it if needed. Returns the job id in each row."""
    if not key_rows.values:
        return {}
    sql = transaction.dialect
    keep_job_id = {"job_id": t"stoker.key_windows.job_id"}
    transaction.upsert(
        "key_windows", {"job_id": NO_JOB_ID}, rows=key_rows, key=list(KEY_COLUMNS), assignments=keep_job_id
    )
    # A locking read sees the latest version of a row, whatever the transaction's snapshot.
    rows = transaction.query(
        t"""SELECT latest.name, latest.unique_key, latest.app, latest.job_id
        FROM {sql.join_rows(key_rows, "key_windows", "latest", KEY_COLUMNS)} {sql.for_update(of="latest")}"""
    )
    return {_Key(name, unique_key, app): job_id for name, unique_key, app, job_id in rows}


class _KeyStatus(NamedTuple):
    is_waiting: bool
    has_window: bool
    is_window_open: bool


def _find_key_holders(
    transaction: Transaction, readers: KeyReaders, named_ids: dict[_Key, int], now: float
) -> tuple[dict[_Key, _Group], set[int]]:
    """Return the stored job that holds each taken key, and those of `named_ids` that have a window.

    A job that has not started is locked, so that it cannot.
    """
    if not named_ids:
        return {}, set()
    key_rows = Rows("requested", dict.fromkeys(KEY_COLUMNS, str), list(named_ids))
    candidates = [*_find_candidates(readers.committed, key_rows), *named_ids.items()]
    if readers.uncommitted:
        candidates += _find_candidates(readers.uncommitted, key_rows)
    job_ids = {job_id for _, job_id in candidates} - {NO_JOB_ID}
    statuses = _read_key_statuses(readers.committed, job_ids, now)
    if readers.uncommitted:  # The other jobs were pruned, or were inserted by `transaction`, which holds their keys.
        statuses |= _read_key_statuses(readers.uncommitted, job_ids - statuses.keys(), now)
    holders_by_id = _lock_holders(transaction, readers.committed, statuses, now)
    holders: dict[_Key, _Group] = {}
    for key, job_id in candidates:
        if job_id in holders_by_id:
            holders.setdefault(key, holders_by_id[job_id])
    return holders, {job_id for job_id, status in statuses.items() if status.has_window}


def _find_candidates(reader: Reader, key_rows: Rows) -> list[tuple[_Key, int]]:
    """Return the live jobs that may hold each key, and the windowed jobs with no owner, which hold it for every app."""
    sql = reader.dialect
    select = t"SELECT requested.name, requested.unique_key, requested.app"
    key = {"unique_key": "unique_key", "name": "name"}
    rows = reader.query(
        t"""{select}, job.id FROM {sql.join_rows(key_rows, "jobs", "job", key)}
        WHERE job.app IN (requested.app, '') AND (job.claim_number = 0 OR job.key_window > 0)
        UNION ALL {select}, unowned.job_id
        FROM {sql.join_rows(key_rows, "key_windows", "unowned", {"name": "name", "unique_key": "unique_key"})}
        WHERE unowned.app = ''"""
    )
    return [(_Key(name, unique_key, app), job_id) for name, unique_key, app, job_id in rows]


def _lock_holders(
    transaction: Transaction, committed_reader: Reader, statuses: dict[int, _KeyStatus], now: float
) -> dict[int, _Group]:
    """Return those of the jobs in `statuses` that hold their key.

    Only a job that is waiting is locked. A lock would keep a running job's worker from recording its outcome, and a
    locking read of a missing row would lock the gap in which other jobs are inserted.
    """
    holders = {}
    if waiting_ids := {job_id for job_id, status in statuses.items() if status.is_waiting}:
        sql = transaction.dialect
        for job_id, expires_at in transaction.query(
            t"""SELECT id, expires_at FROM stoker.jobs {sql.use_index("PRIMARY")}
            WHERE {sql.in_ids("id", waiting_ids)} AND claim_number = 0 {sql.for_update()}"""
        ):
            holders[job_id] = _Group(None, [job_id], expires_at=expires_at)
        started_ids = waiting_ids - holders.keys()  # These were claimed or cancelled since the first read.
        statuses = {job_id: status for job_id, status in statuses.items() if job_id not in started_ids}
        statuses |= _read_key_statuses(committed_reader, started_ids, now)
    for job_id, status in statuses.items():
        if status.is_window_open and job_id not in holders:
            holders[job_id] = _Group(None, [job_id], is_waiting=False)
    return holders


def _read_key_statuses(reader: Reader, job_ids: Collection[int], now: float) -> dict[int, _KeyStatus]:
    if not job_ids:
        return {}
    has_id = reader.dialect.in_ids("id", job_ids)
    # One statement, so that a job on its way to history is seen exactly once.
    rows = reader.query(
        t"""SELECT id, claim_number = 0, key_window > 0, key_window > 0 FROM stoker.jobs WHERE {has_id}
        UNION ALL SELECT id, false, key_window > 0, state <> 'cancelled' AND finished_at + key_window > {now}
        FROM stoker.history WHERE {has_id}"""
    )
    return {job_id: _KeyStatus(*map(bool, flags)) for job_id, *flags in rows}


def _insert_groups(transaction: Transaction, groups: list[_Group], now: float) -> None:
    """Insert the jobs of `groups`, and set their `job_ids`."""
    all_params = [group.params for group in groups if group.params]
    has_flow = any(params.flow for params in all_params)
    rows: list[tuple[object, ...]] = []
    for params in all_params:
        state = _get_initial_state(params, now)
        scheduled_for = params.at if params.scheduled_for is None else params.scheduled_for
        values: tuple[object, ...] = (now, _get_run_at(params, now), params.priority, state)
        values += (params.app, params.queue, params.name, params.schedule_id, scheduled_for)
        if has_flow:
            flow = _get_flow(params)
            waiting_semaphore = flow.waiting_semaphore if state == "blocked" else None
            values += (flow.batch, _get_expiry(params, now), flow.key, flow.key_window)
            values += (flow.semaphores, flow.semaphores is not None, waiting_semaphore, flow.trace)
        rows += [(*values, args) for args in params.args]
    columns = _PLAIN_COLUMNS | _FLOW_COLUMNS if has_flow else _PLAIN_COLUMNS
    job_ids = transaction.insert_returning_ids("jobs", Rows("new_job", {**columns, "args": str}, rows))
    start = 0
    for group, params in zip(groups, all_params, strict=True):
        group.job_ids = job_ids[start : start + len(params.args)]
        start += len(params.args)


def _apply_replacements(transaction: Transaction, groups: list[_Group], now: float) -> None:
    columns: dict[str, ColumnType] = {
        "id": int,
        "args": str,
        "run_at": float,
        "state": str,
        "semaphores": str,
        "expires_at": float,
        "scheduled_for": float,
    }
    rows = [
        (
            group.job_ids[0],
            params.args[0],
            _get_run_at(params, now),
            _get_initial_state(params, now),
            _get_flow(params).semaphores,
            group.expires_at,
            params.at,
        )
        for group in groups
        if (params := group.replacement)
    ]
    assignments = {name: t"replacement.{trusted(name)}" for name in columns if name != "id"}
    transaction.update_from_rows(
        "jobs",
        {**assignments, "waiting_semaphore": None, "unblocked_at": None},
        rows=Rows("replacement", columns, rows),
        key={"id": "id"},
    )


def _insert_dependencies(transaction: Transaction, groups: list[_Group]) -> None:
    dependencies = [
        (job_id, parent_id, position, flow.ignore_failure)
        for group in groups
        if group.params and (flow := _get_flow(group.params)).after
        for job_id in group.job_ids
        for position, parent_id in enumerate(flow.after)
    ]
    columns: dict[str, ColumnType] = {"child_id": int, "parent_id": int, "position": int, "ignore_failure": bool}
    transaction.insert("job_dependencies", rows=Rows("dependency", columns, dependencies))


def _notify_resolver(
    transaction: Transaction, new_groups: list[_Group], replaced_groups: list[_Group], now: float
) -> None:
    items: set[tuple[float, int | None, str | None]] = {(now, group.job_ids[0], None) for group in replaced_groups}
    for group in new_groups:
        assert group.params is not None
        flow = _get_flow(group.params)
        if flow.after:
            items.update((now, job_id, None) for job_id in group.job_ids)
        elif flow.waiting_semaphore and _get_initial_state(group.params, now) == "blocked":
            items.add((now, None, flow.waiting_semaphore))
    for group in (*new_groups, *replaced_groups):
        if group.expires_at is not None:
            items.update((group.expires_at, job_id, None) for job_id in group.job_ids)
    columns: dict[str, ColumnType] = {"due_at": float, "job_id": int, "semaphore": str}
    transaction.insert("resolver_queue", rows=Rows("item", columns, list(items)))
