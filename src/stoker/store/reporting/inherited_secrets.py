"""Collects the redacted argument values of a job's prerequisites.

A job receives its prerequisites' results unredacted, so its own result, errors and output can contain those values.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import batched
from string.templatelib import Template

from stoker.jobs import redaction
from stoker.jobs.redaction import Secrets
from stoker.store.jobs import catalog
from stoker.store.sql.dialect import Dialect
from stoker.store.sql.executor import Reader
from stoker.store.sql.templates import Rows
from stoker.store.store import Store

_READ_BATCH_SIZE = 5000
_UNLIMITED_DEPENDENCIES = 2**62


def build_redaction_condition(sql: Dialect, redacted_names: Collection[str]) -> Template:
    """Return the condition that a job's name is in `redacted_names`, or its arguments start with a redaction marker."""
    return t"""({sql.in_texts("name", redacted_names)} OR substr(args, 1, 3) = '{{"$')"""


def read_prerequisite_secrets(store: Store, job_id: int) -> Secrets:
    """Return the secrets of all direct and indirect prerequisites of a job."""
    paths_by_name = catalog.read_redaction_paths(store)
    if not paths_by_name:
        return redaction.NO_SECRETS
    secrets = select_secrets(store.connection, job_id, paths_by_name, max_dependencies=_UNLIMITED_DEPENDENCIES)
    return secrets or redaction.NO_SECRETS


def select_secrets(
    reader: Reader, job_id: int, paths_by_name: Mapping[str, list[str]], max_dependencies: int
) -> Secrets | None:
    """Return the secrets of a job's direct and indirect prerequisites.

    Return None if finding those prerequisites would read more than `max_dependencies` rows.
    """
    ancestor_ids: dict[int, None] = {}  # An ordered set.
    frontier_ids = [job_id]
    remaining_dependencies = max_dependencies
    while frontier_ids:
        in_frontier = reader.dialect.in_ids("child_id", frontier_ids)
        rows = reader.query(
            t"SELECT parent_id FROM stoker.job_dependencies WHERE {in_frontier} LIMIT {remaining_dependencies + 1}"
        )
        remaining_dependencies -= len(rows)
        if remaining_dependencies < 0:
            return None
        frontier_ids = list({parent_id for (parent_id,) in rows if parent_id not in ancestor_ids})
        ancestor_ids |= dict.fromkeys(frontier_ids)
    return Secrets.union(_scan_secrets(reader, ancestor_ids, paths_by_name))


def find_jobs_with_prerequisites(reader: Reader, job_ids: list[int]) -> list[int]:
    """Return the ids in `job_ids` of the jobs that have a prerequisite."""
    if not job_ids:
        return []
    jobs = Rows("job", {"id": int}, [(job_id,) for job_id in job_ids])
    rows = reader.query(
        t"""SELECT job.id FROM {reader.dialect.rows(jobs)}
        WHERE (SELECT 1 FROM stoker.job_dependencies WHERE child_id = job.id LIMIT 1) IS NOT NULL"""
    )
    return [job_id for (job_id,) in rows]


def _scan_secrets(reader: Reader, job_ids: Iterable[int], paths_by_name: Mapping[str, list[str]]) -> Iterator[Secrets]:
    """Yield the secrets of each finished job in `job_ids` that has redacted arguments."""
    sql = reader.dialect
    is_redacted = build_redaction_condition(sql, paths_by_name)
    for batch_ids in batched(job_ids, _READ_BATCH_SIZE, strict=False):
        rows = reader.query(
            t"SELECT name, args FROM stoker.history WHERE {sql.in_ids('id', batch_ids)} AND {is_redacted}"
        )
        for name, args_json in rows:
            _, secrets = redaction.redact_arguments(args_json, paths_by_name.get(name, []))
            yield secrets
