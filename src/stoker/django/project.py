"""Creates the `Stoker` app behind each of a project's task backends."""

import sys
import threading
from collections.abc import AsyncIterator, Iterator
from functools import cache
from importlib import import_module
from typing import Any

from asgiref.sync import SyncToAsync, ThreadSensitiveContext, sync_to_async
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from django.tasks import Task, task_backends
from django.utils.module_loading import autodiscover_modules, import_string

from stoker.app import Stoker
from stoker.client.registration import select_options
from stoker.django.database import DjangoDatabase
from stoker.errors import ConfigurationError
from stoker.jobs.definition import check_options

BACKEND_ENVIRONMENT_VARIABLE = "STOKER_DJANGO_BACKEND"  # Passes the alias from `manage.py stoker` to its workers.

_BACKEND_OPTIONS = {"database", "modules", "retries"}
_APP_OPTIONS = {
    "name",
    "timezone",
    "migrate",
    "direct_url",
    "keep_succeeded",
    "keep_failed",
    "liveness",
    "alerts",
    "alert_window",
}

apps_by_alias: dict[str, Stoker] = {}
_apps_lock = threading.RLock()


def list_backend_aliases() -> list[str]:
    """Return the aliases in `TASKS` whose backend is Stoker's."""
    return [
        alias
        for alias, backend_settings in settings.TASKS.items()
        if getattr(import_string(backend_settings["BACKEND"]), "is_stoker", False)
    ]


def get_default_alias() -> str:
    return next(iter(list_backend_aliases()), "default")


def get_backend_options(alias: str) -> dict[str, Any]:
    """Return a backend's `OPTIONS`.

    Under another backend, as in tests, no options apply. `stoker.django.app` then uses the default database.
    """
    if alias not in list_backend_aliases():
        return {}
    options: dict[str, Any] = settings.TASKS[alias].get("OPTIONS", {})
    try:
        check_options(options, _BACKEND_OPTIONS | _APP_OPTIONS)
    except ConfigurationError as error:
        raise ImproperlyConfigured(f'TASKS["{alias}"]["OPTIONS"]: {error}') from None
    return options


@cache
def get_database(backend_alias: str) -> DjangoDatabase:
    return DjangoDatabase(get_backend_options(backend_alias).get("database", "default"))


def get_app(alias: str | None = None) -> Stoker:
    """Return the `Stoker` app behind a task backend, creating it on first use.

    Args:
        alias: A key of `TASKS`. Defaults to the first whose backend is Stoker's.

    Returns:
        The app, which is the same object on every call with this alias.

    Raises:
        ImproperlyConfigured: The backend has an unknown option, or its database is missing or unsupported.
        ConfigurationError: The value of an option is invalid.
    """
    alias = alias or get_default_alias()
    with _apps_lock:
        if alias not in apps_by_alias:
            apps_by_alias[alias] = _create_app(alias)
        return apps_by_alias[alias]


def _create_app(alias: str) -> Stoker:
    options: dict[str, Any] = {"name": alias, "timezone": settings.TIME_ZONE or "UTC"}
    options |= select_options(get_backend_options(alias), _APP_OPTIONS)
    database = get_database(alias)
    app = Stoker(database.build_url(), **options)
    app.context.store_provider.framework_database = database
    app.middleware(_manage_connections)
    app.context.registry.providers.add_middleware(_use_dedicated_orm_thread, async_only=True)
    return app


def import_tasks(alias: str) -> None:
    """Import each installed app's tasks.py, the URLconf, and the modules in the option `modules`."""
    autodiscover_modules("tasks")
    for module_name in (getattr(settings, "ROOT_URLCONF", None), *get_backend_options(alias).get("modules", ())):
        if module_name:
            import_module(module_name)
    if alias in list_backend_aliases():
        # Register the tasks of other backends too, since `using(backend=...)` can send them to this one.
        for task in _find_imported_tasks():
            task_backends[alias].register_task(task)


def _find_imported_tasks() -> list[Task]:
    # Copy both dicts, since other threads may import. `isinstance` would evaluate Django's lazy objects.
    return [
        value
        for module in list(sys.modules.values())
        for value in list(getattr(module, "__dict__", {}).values())
        if issubclass(type(value), Task)
    ]


def _manage_connections() -> Iterator[None]:
    """Middleware that closes stale connections before and after a run, as Django does around a request."""
    _close_stale_connections()
    try:
        yield
    finally:
        _close_stale_connections()


def _close_stale_connections() -> None:
    for connection in connections.all(initialized_only=True):
        if not connection.in_atomic_block:  # When a harness runs the job, the test's transaction must stay open.
            connection.queries_log.clear()
            connection.close_if_unusable_or_obsolete()


async def _use_dedicated_orm_thread() -> AsyncIterator[None]:
    """Middleware without which the ORM calls of all async jobs would share one thread and its connection."""
    async with ThreadSensitiveContext() as context:
        try:
            yield
        finally:
            if context in SyncToAsync.context_to_thread_executor:
                await sync_to_async(connections.close_all)()
