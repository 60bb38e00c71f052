"""Finds an application again in a child process, which has to import it anew."""

import importlib
import sys
import weakref
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from stoker.errors import ConfigurationError

if TYPE_CHECKING:
    from stoker.core.context import AppContext
    from stoker.core.registry import Registry

type AppLoader = Callable[[], AppContext]  # Must be picklable.

JOB_PROCESS_NAME = "stoker-job"

_apps: weakref.WeakSet[AppContext] = weakref.WeakSet()


def track_app(context: AppContext) -> None:
    """Make `context` discoverable by the loaders that run in this process."""
    _apps.add(context)


def create_module_loader(app_name: str, registry: Registry) -> AppLoader:
    """Return a loader that imports the modules of the registered jobs, and finds the app that they create."""
    job_modules = dict.fromkeys(definition.function.__module__ for definition in registry.definitions.values())
    return partial(_load_from_modules, [*job_modules, *registry.including_modules], app_name, set(registry.definitions))


def _load_from_modules(modules: list[str], app_name: str, job_names: set[str]) -> AppContext:
    for module in modules:
        importlib.import_module(module)
    candidates = [context for context in _apps if context.config.name == app_name]
    if not candidates:
        raise ConfigurationError(f"importing {', '.join(modules)} does not create the app. Create it in a module.")
    return min(candidates, key=lambda context: len(job_names ^ context.registry.definitions.keys()))


def reject_main_reimport() -> None:
    """Raise if a job's child process is importing the main script, whose side effects must not be repeated."""
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing is None or multiprocessing.current_process().name != JOB_PROCESS_NAME:
        return
    from stoker.system.private_apis import is_importing_main_module

    if is_importing_main_module():
        raise ConfigurationError(
            "a job's process has to import the main script, which enqueues or runs the app as it is imported. "
            'Put that under `if __name__ == "__main__":`.'
        )
