"""Inserts jobs on SQLite. The caller holds the write lock, so a read followed by a write has no race."""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct

from stoker.store.models import FlowOptions, JobInsertParams, has_flow_options, split_by_size
from stoker.store.sql.dialect import to_json

# Runs a statement with a JSON `:payload`, and returns the first column of its rows.
type Execute = Callable[[str, str], list[Any]]

_CHUNK_BYTES = 2**19  # SQLite holds many copies of a statement's JSON at once.
_NO_FLOW_OPTIONS = FlowOptions()

_SKIP_ISSUED_IDS = """
    UPDATE sqlite_sequence SET seq = :payload->>'$' WHERE name = 'stoker_jobs' AND seq < :payload->>'$'
"""
# The payload is [now, list of JobInsertParams]. LIMIT keeps SQLite from parsing a group's options again for each job.
_INSERT_PLAIN_JOBS = """
    INSERT INTO stoker_jobs (created_at, run_at, priority, state, app, queue, name, schedule_id, scheduled_for, args)
    SELECT now, run_at, priority, iif(is_blocked, 'blocked', iif(run_at > now, 'scheduled', 'ready')),
        app, queue, name, schedule_id, scheduled_for, job_args.value
    FROM (
        SELECT now, value->>0 AS name, value->>1 AS queue, value->>2 AS priority,
            max(now + (value->>3), coalesce(value->>4, 0)) AS run_at, value->5 AS args, value->>6 AS schedule_id,
            coalesce(value->>7, value->>4) AS scheduled_for, value->>8 AS is_blocked, value->>10 AS app
        FROM (SELECT :payload->>0 AS now LIMIT 1) CROSS JOIN json_each(:payload, '$[1]') LIMIT -1
    ) CROSS JOIN json_each(args) AS job_args
    RETURNING id
"""

# The next three statements take the object from `_build_flow_payload`.
_HAS_SAME_KEY = "name = :payload->>'name' AND unique_key = :payload->>'unique_key' AND app IN (:payload->>'app', '')"
_SELECT_DUPLICATE = f"""
    SELECT id FROM stoker_jobs WHERE {_HAS_SAME_KEY} AND unique_key IS NOT NULL AND (claim_number = 0 OR key_window > 0)
    UNION ALL SELECT job_id FROM stoker_key_windows WHERE {_HAS_SAME_KEY} AND (
        SELECT state <> 'cancelled' AND finished_at + key_window > :payload->>'now'
        FROM stoker_history WHERE id = job_id
    )
"""
_REPLACE_DUPLICATE = """
    UPDATE stoker_jobs SET args = :payload->>'$.args[0]', run_at = :payload->>'run_at', state = :payload->>'state',
        semaphores = :payload->>'semaphores', expires_at = :payload->>'expires_at', scheduled_for = :payload->>'at',
        waiting_semaphore = NULL, unblocked_at = NULL
    WHERE id = :payload->>'duplicate_id' AND claim_number = 0
        AND (:payload->>'replace' OR expires_at <= :payload->>'now')
    RETURNING id
"""
_INSERT_FLOW_JOBS = """
    INSERT INTO stoker_jobs (run_at, priority, state, app, queue, name, unique_key, key_window, batch, expires_at,
        semaphores, waiting_semaphore, trace, scheduled_for, created_at, notify_resolver, args)
    SELECT options.*, job_args.value FROM (
        SELECT :payload->>'run_at', :payload->>'priority', :payload->>'state', :payload->>'app', :payload->>'queue',
            :payload->>'name', :payload->>'unique_key', :payload->>'key_window', :payload->>'batch',
            :payload->>'expires_at', :payload->>'semaphores', :payload->>'waiting_semaphore', :payload->>'trace',
            :payload->>'at', :payload->>'now', :payload->>'semaphores' IS NOT NULL LIMIT -1
    ) AS options CROSS JOIN json_each(:payload, '$.args') AS job_args
    RETURNING id
"""

_OPEN_KEY_WINDOW = "REPLACE INTO stoker_key_windows VALUES (:payload->>0, :payload->>1, :payload->>2, :payload->>3)"
_INSERT_DEPENDENCIES = """
    INSERT INTO stoker_job_dependencies (child_id, parent_id, position, ignore_failure)
    SELECT value->>0, value->>1, value->>2, value->>3 FROM json_each(:payload)
"""
_INSERT_RESOLVER_ITEMS = """
    INSERT INTO stoker_resolver_queue (due_at, job_id, semaphore)
    SELECT value->>0, value->>1, value->>2 FROM json_each(:payload)
"""


class _Dependency(Struct, array_like=True, gc=False):
    child_id: int
    parent_id: int
    position: int
    ignore_failure: bool


class _ResolverItem(Struct, array_like=True, gc=False, frozen=True):
    due_at: float
    job_id: int | None = None
    semaphore: str | None = None


def insert_jobs(execute: Execute, params: Sequence[JobInsertParams], now: float, highest_issued_id: int) -> list[int]:
    """Insert the jobs with ids above `highest_issued_id`. See `decode_insert_results` for the result."""
    if highest_issued_id:
        execute(_SKIP_ISSUED_IDS, str(highest_issued_id))
    signed_ids: list[int] = []
    for chunk in split_by_size(params, _CHUNK_BYTES):
        if has_flow_options(chunk):
            signed_ids += _insert_flow_jobs(execute, chunk, now)
        else:
            signed_ids += sorted(execute(_INSERT_PLAIN_JOBS, to_json([now, chunk])))
    return signed_ids


def _insert_flow_jobs(execute: Execute, params: Sequence[JobInsertParams], now: float) -> list[int]:
    signed_ids: list[int] = []
    dependencies: list[_Dependency] = []
    resolver_items: set[_ResolverItem] = set()
    for group in params:
        flow = group.flow or _NO_FLOW_OPTIONS
        payload = _build_flow_payload(group, flow, now)
        payload_json = to_json(payload)
        duplicate_ids = [] if flow.key is None else execute(_SELECT_DUPLICATE, payload_json)
        if duplicate_ids:
            signed_ids.append(-duplicate_ids[0])
            written_ids = execute(_REPLACE_DUPLICATE, to_json(payload | {"duplicate_id": duplicate_ids[0]}))
            resolver_items.update(_ResolverItem(now, job_id) for job_id in written_ids)
        else:
            written_ids = sorted(execute(_INSERT_FLOW_JOBS, payload_json))
            signed_ids += written_ids
            if flow.key_window:
                execute(_OPEN_KEY_WINDOW, to_json([group.name, flow.key, group.app, written_ids[0]]))
            dependencies += [
                _Dependency(job_id, parent_id, position, flow.ignore_failure)
                for job_id in written_ids
                for position, parent_id in enumerate(flow.after)
            ]
            if waiting_semaphore := payload["waiting_semaphore"]:
                resolver_items.add(_ResolverItem(now, semaphore=waiting_semaphore))
            elif flow.after:
                resolver_items.update(_ResolverItem(now, job_id) for job_id in written_ids)
        if (expires_at := payload["expires_at"]) is not None:
            resolver_items.update(_ResolverItem(expires_at, job_id) for job_id in written_ids)
    if dependencies:
        execute(_INSERT_DEPENDENCIES, to_json(dependencies))
    if resolver_items:
        execute(_INSERT_RESOLVER_ITEMS, to_json(resolver_items))
    return signed_ids


def _build_flow_payload(group: JobInsertParams, flow: FlowOptions, now: float) -> dict[str, Any]:
    run_at = max(now + group.delay, group.at or 0)
    if run_at > now:
        state = "scheduled"
    elif flow.semaphores is None:
        state = "ready"
    else:
        state = "blocked"
    return {
        "name": group.name,
        "queue": group.queue,
        "app": group.app,
        "priority": group.priority,
        "at": group.at,
        "args": group.args,
        "now": now,
        "run_at": run_at,
        "state": state,
        "batch": flow.batch,
        "expires_at": flow.expires_at if flow.expires_in is None else now + flow.expires_in,
        "unique_key": flow.key,
        "key_window": flow.key_window,
        "replace": flow.replace,
        "semaphores": flow.semaphores,
        "waiting_semaphore": flow.waiting_semaphore if state == "blocked" else None,
        "trace": flow.trace,
    }
