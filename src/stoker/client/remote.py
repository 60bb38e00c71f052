"""Looks up jobs by name: in this app's registry, then in the catalog of jobs that workers have declared."""

from collections.abc import Mapping
from difflib import get_close_matches
from inspect import Parameter, Signature
from typing import TYPE_CHECKING, Any

from msgspec import Raw

from stoker.client.job import Call, Job
from stoker.client.remote_app import RemoteApp, choose_app
from stoker.core.context import AppContext
from stoker.core.registry import Registry
from stoker.errors import ConfigurationError, NotFound
from stoker.jobs.definition import JobDefinition, check_name
from stoker.store.jobs import catalog

if TYPE_CHECKING:
    from stoker.store.store import Store

_MAX_SUGGESTED_NAMES = 3
_MAX_LISTED_NAMES = 20


def find_job(context: AppContext, name: str, app: str | None = None) -> Job[..., Any]:
    """Implement `Stoker.find_job`."""
    if app is not None:
        check_name(app, "app")
    definition = context.registry.definitions.get(check_name(name, "job"))
    if definition and app in (None, context.config.name):
        return Job(definition, context)
    store = context.store_provider.get_store()
    # An entry whose app is not known has an empty app name, and matches any `app`.
    entries_by_app = {entry.app: entry for entry in catalog.list_entries(store, name)}
    app = app or choose_app(context.config, name, [app_name for app_name in entries_by_app if app_name])
    entry = entries_by_app.get(app or "") or entries_by_app.get("")
    if entry:
        return Job(_build_stub_definition(entry), context, RemoteApp(app))
    if entries_by_app:
        raise NotFound(
            f'no worker of the app "{app}" has declared a job "{name}". These apps have: {", ".join(entries_by_app)}.'
        )
    raise _build_unknown_job_error(context.registry, store, name)


def list_declared_jobs(context: AppContext) -> list[catalog.CatalogEntry]:
    """Return the catalog sorted by job name and app. This app's own definitions override their stored entries."""
    entries = {(entry.name, entry.app): entry for entry in catalog.list_entries(context.store_provider.get_store())}
    for name, definition in context.registry.definitions.items():
        entry = catalog.CatalogEntry.from_definition(context.config.name, name, definition)
        entries[entry.name, entry.app] = entry
    return [entries[key] for key in sorted(entries)]


def bind_json(job: Job[..., Any], values: Mapping[str, bytes | Raw]) -> Call[object]:
    """Like `job.bind`, for keyword arguments that are already JSON."""
    return Call(job, job.definition.arguments.dump_json({name: bytes(value) for name, value in values.items()}))


def suggest_job_names(unknown_name: str, known_names: list[str]) -> str:
    """Format the names that resemble `unknown_name` or, if none does, the first of `known_names`."""
    names = get_close_matches(unknown_name, known_names, _MAX_SUGGESTED_NAMES) or known_names[:_MAX_LISTED_NAMES]
    return ", ".join(names) or "none"


def _build_unknown_job_error(registry: Registry, store: Store, name: str) -> NotFound:
    known_names = sorted({*registry.definitions, *(entry.name for entry in catalog.list_entries(store))})
    suggestions = suggest_job_names(name, known_names)
    return NotFound(f'there is no job "{name}" in this app, and no worker has declared one. There are: {suggestions}.')


def _build_stub_definition(entry: catalog.CatalogEntry) -> JobDefinition:
    """Define a job that checks only the names of its arguments. The worker checks their types when the job runs."""

    def raise_not_local(**_: object) -> None:
        raise ConfigurationError(f'the code of job "{entry.name}" is not in this app. Enqueue it instead.')

    raise_not_local.__name__ = entry.name
    raise_not_local.__doc__ = entry.description
    signature = Signature(
        [
            Parameter(name, Parameter.KEYWORD_ONLY, default=Parameter.empty if is_required else None)
            for name, is_required in entry.parameters.items()
        ]
    )
    return JobDefinition(
        function=raise_not_local,
        is_async=False,
        inspect_function=lambda: (signature, ()),
        name=entry.name,
        queue=entry.queue,
        priority=entry.priority,
        keep=entry.keep,
        redact=entry.redact,
    )
