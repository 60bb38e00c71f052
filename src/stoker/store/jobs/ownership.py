"""Assigns jobs to their app: jobs that have no owner, and jobs stored under one of the app's previous names.

A job has no owner if Stoker 0.1.0 stored it, or if it was enqueued as a remote job before any worker declared its name.
Semaphore names and key windows include the app's name, so they are adopted too.
"""

from collections.abc import Collection, Mapping
from string.templatelib import Template
from typing import NamedTuple

from stoker.jobs.definition import JobDefinition
from stoker.jobs.limits import decode_semaphores, get_key_semaphore_name, is_key_semaphore
from stoker.store.flow import resolver, resolver_queue, semaphore_names
from stoker.store.flow.resolver_queue import ResolverItem
from stoker.store.jobs import partitions
from stoker.store.sql.connection import Connection
from stoker.store.sql.dialect import Dialect, to_json
from stoker.store.sql.executor import Transaction
from stoker.store.sql.index_scans import AWAITING_PERMIT_INDEX, READY_INDEX
from stoker.store.sql.templates import Rows
from stoker.store.store import Store

_BATCH_SIZE = 1000
_NO_OWNER = ""


class _AdoptedJob(NamedTuple):
    id: int
    unique_key: str | None
    semaphores: str | None
    waiting_semaphore: str | None


class _HeldPermit(NamedTuple):
    id: int
    semaphore: str
    job_id: int


def has_due_jobs(store: Store, apps: Collection[str], names: Collection[str]) -> bool:
    """Return whether one of `apps` has a job with one of `names` that is ready or waits for a permit."""
    return any(
        partition.app in apps and partition.name in names
        for index in (READY_INDEX, AWAITING_PERMIT_INDEX)
        for partition, _ in partitions.list_partitions(store.connection, index)
    )


def adopt_jobs(
    store: Store, app: str, definitions: Mapping[str, JobDefinition], previous_apps: Collection[str] = ()
) -> int:
    """Assign to `app` the jobs in `definitions` that have no owner or belong to `previous_apps`. Returns the count."""
    sql = store.connection.dialect
    may_adopt = _build_may_adopt_condition(sql, [app, *previous_apps])
    adopted_count = 0
    for old_app in (_NO_OWNER, *previous_apps):
        # Only jobs with no owner have an index by name, and the planner uses it only for the literal.
        has_old_app = t"app = {old_app}" if old_app else t"app = ''"
        index_hint = sql.use_index("PRIMARY" if old_app else "jobs_unowned")
        name_rows = store.connection.query(
            t"SELECT DISTINCT name FROM stoker.jobs WHERE {has_old_app} AND {sql.in_texts('name', definitions)}"
        )
        for (name,) in name_rows:
            new_prefixes = _map_semaphore_prefixes(name, definitions[name], old_app=old_app, new_app=app)
            last_id = 0
            while True:
                with store.connection.transaction() as transaction:
                    resolver.wait_for_lock(transaction)
                    rows = transaction.query(
                        t"""SELECT id, unique_key, semaphores, waiting_semaphore FROM stoker.jobs j {index_hint}
                        WHERE {has_old_app} AND name = {name} AND id > {last_id} AND {may_adopt}
                        ORDER BY id LIMIT {_BATCH_SIZE:d} {sql.for_update(skip_locked=True)}"""
                    )
                    jobs = [
                        _AdoptedJob(job_id, unique_key, semaphores, waiting_semaphore)
                        for job_id, unique_key, semaphores, waiting_semaphore in rows
                    ]
                    _adopt_batch(transaction, app, jobs, new_prefixes)
                adopted_count += len(jobs)
                if len(jobs) < _BATCH_SIZE:
                    break
                last_id = jobs[-1].id
    return adopted_count


def _build_may_adopt_condition(sql: Dialect, app_names: list[str]) -> Template:
    """Return the condition that the app with `app_names` may adopt the job with the alias `j`.

    Another app may adopt a schedule's job only if the schedule's app has declared its jobs, and this job is not one.
    """
    return t"""(schedule_id IS NULL OR coalesce((
        SELECT {sql.in_texts("s.app", app_names)} OR (
            s.app IN (SELECT c.app FROM stoker.catalog c)
            AND s.app NOT IN (SELECT c.app FROM stoker.catalog c WHERE c.name = j.name)
        ) FROM stoker.schedules s WHERE s.id = j.schedule_id
    ), true))"""


def _map_semaphore_prefixes(job_name: str, definition: JobDefinition, *, old_app: str, new_app: str) -> dict[str, str]:
    """Map each prefix of the job's semaphore names under `old_app` to the corresponding prefix under `new_app`."""
    new_prefixes = {}
    for rule in definition.semaphore_rules:
        old_prefix = semaphore_names.get_rule_prefix(rule.get_id(old_app))
        new_prefixes[old_prefix] = semaphore_names.get_rule_prefix(rule.get_id(new_app))
    new_prefixes[get_key_semaphore_name(job_name, old_app, "")] = get_key_semaphore_name(job_name, new_app, "")
    return new_prefixes


def _rename_semaphore(name: str, new_prefixes: Mapping[str, str]) -> str:
    for old_prefix, new_prefix in new_prefixes.items():
        if name.startswith(old_prefix):
            return new_prefix + name.removeprefix(old_prefix)
    return name


def _adopt_batch(transaction: Transaction, app: str, jobs: list[_AdoptedJob], new_prefixes: Mapping[str, str]) -> None:
    """Assign locked `jobs` to `app`, along with their key windows and permits."""
    if not jobs:
        return
    keyed_job_ids = [job.id for job in jobs if job.unique_key is not None]
    _mark_duplicates_started(transaction, app, keyed_job_ids)
    items = _reassign_jobs(transaction, app, jobs, new_prefixes)
    _copy_key_windows(transaction, app, keyed_job_ids)

    has_job_id = transaction.dialect.in_ids("job_id", [job.id for job in jobs])
    permit_rows = transaction.query(t"SELECT id, semaphore FROM stoker.permits WHERE {has_job_id}")
    semaphores_by_permit = {}
    for permit_id, old_semaphore in permit_rows:
        items.add(ResolverItem(semaphore=old_semaphore))
        new_semaphore = _rename_semaphore(old_semaphore, new_prefixes)
        if new_semaphore != old_semaphore:
            semaphores_by_permit[permit_id] = new_semaphore
    _move_permits(transaction, semaphores_by_permit)
    resolver_queue.add_items(transaction, items)
    transaction.notify_workers()


def _mark_duplicates_started(transaction: Transaction, app: str, job_ids: list[int]) -> None:
    """If `app` has a waiting job with the same unique key, make the adopted job count as started, and so run first."""
    if not job_ids:
        return
    sql = transaction.dialect
    rows = transaction.query(
        t"""SELECT id FROM stoker.jobs j WHERE {sql.in_ids("id", job_ids)} AND (
            SELECT 1 FROM stoker.jobs o WHERE o.name = j.name AND o.unique_key = j.unique_key AND o.app = {app}
                AND (o.claim_number = 0 OR o.key_window > 0) LIMIT 1
        ) IS NOT NULL"""
    )
    transaction.update(
        "jobs",
        {"claim_number": sql.greatest(t"claim_number", t"1"), "key_window": None},
        ids=[job_id for (job_id,) in rows],
    )


def _reassign_jobs(
    transaction: Transaction, app: str, jobs: list[_AdoptedJob], new_prefixes: Mapping[str, str]
) -> set[ResolverItem]:
    """Update the owner and semaphore names of `jobs`, and return the resolver items that the change requires."""
    items = set()
    rows = []
    for job in jobs:
        semaphores_json = job.semaphores
        if semaphores_json:
            semaphores = [
                semaphore._replace(name=_rename_semaphore(semaphore.name, new_prefixes))
                for semaphore in decode_semaphores(semaphores_json)
            ]
            semaphores_json = to_json(semaphores)
        waiting_semaphore = job.waiting_semaphore
        if waiting_semaphore and semaphore_names.is_parking_semaphore(waiting_semaphore):
            # The job leaves the partition that this semaphore is named after.
            waiting_semaphore = None
            items.add(ResolverItem(job_id=job.id))
        elif waiting_semaphore:
            waiting_semaphore = _rename_semaphore(waiting_semaphore, new_prefixes)
            items.add(ResolverItem(semaphore=waiting_semaphore))
        rows.append((job.id, semaphores_json, waiting_semaphore))
    transaction.update_from_rows(
        "jobs",
        {"app": app, "semaphores": t"adopted.semaphores", "waiting_semaphore": t"adopted.waiting_semaphore"},
        rows=Rows("adopted", {"job_id": int, "semaphores": str, "waiting_semaphore": str}, rows),
        key={"id": "job_id"},
    )
    return items


def adopt_key_windows(store: Store, app: str, names: Collection[str], previous_apps: Collection[str]) -> None:
    """Make the key windows that `previous_apps` have for the jobs in `names` apply to `app` too."""
    if not previous_apps:
        return
    for name in names:
        last_unique_key = ""
        while rows := store.connection.query(
            t"""SELECT unique_key, job_id, app FROM stoker.key_windows
            WHERE name = {name} AND unique_key > {last_unique_key}
            ORDER BY unique_key LIMIT {_BATCH_SIZE:d}"""
        ):
            if job_ids := [job_id for _, job_id, owner in rows if owner in previous_apps]:
                with store.connection.transaction() as transaction:
                    _copy_key_windows(transaction, app, job_ids)
            last_unique_key, _, _ = rows[-1]


def _copy_key_windows(transaction: Transaction, app: str, job_ids: list[int]) -> None:
    if not job_ids:
        return
    has_job_id = transaction.dialect.in_ids("job_id", job_ids)
    rows = transaction.query(
        t"SELECT name, unique_key, job_id FROM stoker.key_windows WHERE {has_job_id} AND app <> ''"
    )
    transaction.upsert(
        "key_windows",
        {"app": app},
        rows=Rows("copied", {"name": str, "unique_key": str, "job_id": int}, rows),
        key=["name", "unique_key", "app"],
    )


def adopt_spent_permits(
    store: Store, app: str, definitions: Collection[JobDefinition], previous_apps: Collection[str] = ()
) -> None:
    """Move the permits that unnamed rates have spent under another owner to `app`, so that those starts still count."""
    rules = [
        rule
        for definition in definitions
        for rule in definition.semaphore_rules
        if rule.kind == semaphore_names.RATE_KIND
    ]
    shared_rule_ids = {rule.get_id(app) for rule in rules if rule.is_shared}
    for rule in rules:
        old_rule_ids = {rule.get_id(old_app) for old_app in (_NO_OWNER, *previous_apps)}
        for old_rule_id in old_rule_ids - shared_rule_ids:
            while _move_spent_permits(store.connection, old_rule_id, rule.get_id(app)) == _BATCH_SIZE:
                continue


def _move_spent_permits(connection: Connection, old_rule_id: str, new_rule_id: str) -> int:
    """Move one batch of the permits that no live job holds, and return its size."""
    lower_bound = semaphore_names.get_rule_prefix(old_rule_id)
    upper_bound = semaphore_names.get_upper_bound(old_rule_id)
    # `job_id IS NULL` would not do: a permit refers to its finished job until the resolver has processed the job's end.
    select_spent = t"""SELECT id, semaphore FROM stoker.permits p
        WHERE semaphore >= {lower_bound} AND semaphore < {upper_bound}
            AND (SELECT 1 FROM stoker.jobs j WHERE j.id = p.job_id) IS NULL LIMIT {_BATCH_SIZE:d}"""
    if not connection.query(select_spent):
        return 0
    with connection.transaction() as transaction:
        resolver.wait_for_lock(transaction)
        rows = transaction.query(select_spent)
        semaphores_by_permit = {
            permit_id: new_rule_id + semaphore.removeprefix(old_rule_id) for permit_id, semaphore in rows
        }
        _move_permits(transaction, semaphores_by_permit)
    return len(rows)


def _move_permits(transaction: Transaction, semaphores_by_permit: Mapping[int, str]) -> None:
    """Move each permit to its new semaphore."""
    if not semaphores_by_permit:
        return
    has_new_semaphore = transaction.dialect.in_texts("semaphore", set(semaphores_by_permit.values()))
    in_use_rows = transaction.query(t"SELECT DISTINCT semaphore FROM stoker.permits WHERE {has_new_semaphore}")
    transaction.update_from_rows(
        "permits",
        {"semaphore": t"moved.semaphore"},
        rows=Rows("moved", {"permit_id": int, "semaphore": str}, list(semaphores_by_permit.items())),
        key={"id": "permit_id"},
    )
    if in_use_rows:  # A semaphore that had issued its own permits may now exceed its capacity.
        _revoke_unused_permits(transaction, [semaphore for (semaphore,) in in_use_rows])


def _revoke_unused_permits(transaction: Transaction, semaphores: list[str]) -> None:
    """Make the jobs that are not running acquire their permits of `semaphores` again."""
    sql = transaction.dialect
    permits = _select_revocable_permits(transaction, semaphores)
    rows = transaction.query(
        t"""SELECT id FROM stoker.jobs {sql.use_index("PRIMARY")}
        WHERE {sql.in_ids("id", {permit.job_id for permit in permits})} AND state || '' <> 'running'
        {sql.for_update(skip_locked=True)}"""
    )
    job_ids = {job_id for (job_id,) in rows}
    transaction.delete(
        "permits",
        ids=[permit.id for permit in permits if is_key_semaphore(permit.semaphore) and permit.job_id in job_ids],
    )
    # The resolver releases the limit and rate permits of a job that is blocked before its first semaphore.
    transaction.update(
        "jobs", {"state": "blocked", "waiting_semaphore": None}, ids=job_ids, where=t"state || '' <> 'scheduled'"
    )
    resolver_queue.add_items(transaction, [ResolverItem(job_id=job_id) for job_id in job_ids])
    transaction.notify_workers()


def _select_revocable_permits(transaction: Transaction, semaphores: list[str]) -> list[_HeldPermit]:
    """Return the permits of `semaphores` that live jobs hold, except that of each key's running or oldest holder."""
    rows = transaction.query(
        t"""SELECT p.id, p.semaphore, j.id FROM stoker.permits p JOIN stoker.jobs j ON j.id = p.job_id
        WHERE {transaction.dialect.in_texts("p.semaphore", semaphores)} ORDER BY j.state <> 'running', j.id"""
    )
    permits = [_HeldPermit(permit_id, semaphore, job_id) for permit_id, semaphore, job_id in rows]
    key_holder_ids: dict[str, int] = {}
    for permit in permits:
        if is_key_semaphore(permit.semaphore):
            key_holder_ids.setdefault(permit.semaphore, permit.job_id)
    return [permit for permit in permits if key_holder_ids.get(permit.semaphore) != permit.job_id]
