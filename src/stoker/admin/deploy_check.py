"""Checks, before a deploy, that an app's code can run the jobs and schedules in a database."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from msgspec import Struct

from stoker.core.context import AppContext
from stoker.errors import ArgumentError
from stoker.jobs import redaction
from stoker.jobs.definition import JobDefinition
from stoker.schedules.schedule import Schedule
from stoker.store.jobs import rejections
from stoker.store.schedules import operations
from stoker.store.store import Store


class Incompatibility(Struct, frozen=True):
    """Stored jobs, or one stored schedule, that the checked code could not run.

    Attributes:
        job: The job's name.
        problem: Why the code could not run it.
        job_count: The number of waiting jobs with this problem, or 0 for a schedule.
        first_job_id: The id of one of those jobs, or None for a schedule.
        schedule: The schedule's name, or None for waiting jobs.
    """

    job: str
    problem: str
    job_count: int = 0
    first_job_id: int | None = None
    schedule: str | None = None


def find_incompatibilities(context: AppContext) -> list[Incompatibility]:
    """Check the waiting jobs and the stored schedules. The check is read-only, so it disables migration."""
    context.store_provider.disable_migration()
    store = context.store_provider.get_store()
    definitions = context.registry.definitions
    app_names = [context.config.name, *context.config.aliases]
    return [
        *_check_waiting_jobs(store, definitions, app_names),
        *_check_schedules(store, definitions, context.config.name, app_names),
    ]


def _check_waiting_jobs(
    store: Store, definitions: Mapping[str, JobDefinition], app_names: list[str]
) -> Iterator[Incompatibility]:
    ids_by_problem: dict[tuple[str, str], list[int]] = defaultdict(list)
    for owners, is_owned in ((app_names, True), ([""], False)):
        for job_id, name, args_json in rejections.scan_waiting_arguments(store, owners):
            definition = definitions.get(name)
            if definition is None and not is_owned:  # Another app may adopt the job.
                continue
            if problem := _find_problem(definition, args_json):
                ids_by_problem[name, problem].append(job_id)
    for (name, problem), job_ids in ids_by_problem.items():
        yield Incompatibility(job=name, problem=problem, job_count=len(job_ids), first_job_id=job_ids[0])


def _check_schedules(
    store: Store, definitions: Mapping[str, JobDefinition], app: str, app_names: list[str]
) -> Iterator[Incompatibility]:
    for schedule, _ in operations.read_schedules(store, app, name=None):
        # A deploy replaces or retires the schedules that are declared in code.
        if not isinstance(schedule, Schedule) or schedule.in_code:
            continue
        spec = schedule.spec
        if spec.job_app is not None and spec.job_app not in app_names:
            continue
        if problem := _find_problem(definitions.get(spec.job), spec.args):
            yield Incompatibility(job=spec.job, problem=problem, schedule=schedule.name)


def _find_problem(definition: JobDefinition | None, args_json: str) -> str | None:
    """Return why `definition` cannot run with these stored arguments, with secrets removed, or None if it can."""
    if definition is None:
        return "this code declares no job of that name. If it was renamed, give the old name in `aliases`."
    try:
        definition.arguments.load(args_json)
    except ArgumentError as error:
        _, secrets = redaction.redact_arguments(args_json, definition.secret_paths)
        return redaction.scrub_text(str(error), secrets)
    return None
