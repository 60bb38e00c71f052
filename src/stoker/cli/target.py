"""Loads the application that a command's TARGET or --url selects."""

import importlib
import sys
import traceback
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType, TracebackType

from stoker.admin.admin import Admin
from stoker.app import Stoker
from stoker.cli.files import read_text
from stoker.cli.toml_config import build_app
from stoker.client.registration import prefix_errors
from stoker.core.context import AppContext
from stoker.core.registry import Origin
from stoker.errors import ConfigurationError, StokerError
from stoker.runtime import logging_config
from stoker.store.url import parse_url

# Prefixes of the module names whose frames are omitted when an error in the application's import is reported.
_LOADER_MODULE_PREFIXES = ("stoker.cli", "importlib")
_LIBRARY_MODULE_PREFIXES = ("stoker.", "importlib", "contextlib")

# The app for commands that get no --url. A framework that knows the database sets it.
default_app: ContextVar[Stoker] = ContextVar("stoker.default_app")


def load_app(target: str, url: str | None = None) -> Stoker:
    """Load `module`, `module:attribute`, a .py file or a .toml file. `url` overrides the app's database."""
    location, _, attribute = target.rpartition(":")
    if not location or not attribute.isidentifier():  # There is no colon, or it follows a Windows drive letter.
        location = target
        attribute = ""
    if location.lower().endswith(".toml"):
        app = _load_toml_app(location)
    else:
        app = _select_app(_import_module(location), location, attribute)
    if url:
        store_provider = app.context.store_provider
        store_provider.framework_database = None
        store_provider.switch_database(store_provider.settings._replace(url=parse_url(url)))
    return app


def load_context_in_child(
    target: str, url: str | None, log_level: logging_config.LogLevel, log_format: logging_config.LogFormat
) -> AppContext:
    try:
        return load_app(target, url).context
    finally:
        # After the import, so that the application's own logging configuration takes precedence.
        logging_config.configure_logging(log_level, log_format)


def get_database_context(url: str | None) -> AppContext:
    """Return a context for a command that needs only the database, and not the application's code."""
    app = None if url else default_app.get(None)
    if app is None:
        app = Stoker(url)
    return app.context


def open_admin(url: str | None) -> Admin:
    context = get_database_context(url)
    database_url = context.store_provider.settings.url
    if database_url.is_missing_file():
        print(f"note: {database_url.location} is a new database. For another, give --url.", file=sys.stderr)
    return Admin(context)


def _load_toml_app(location: str) -> Stoker:
    path = Path(location)
    with prefix_errors(location):
        app = build_app(read_text(path), path.resolve().parent)
    app.context.registry.origin = Origin(str(path.resolve()), path.name)
    return app


def _import_module(location: str) -> ModuleType:
    """Import a dotted module name or a .py file."""
    file_path = None
    if location.endswith(".py"):
        file_path = Path(location).resolve()
        if not file_path.is_file():
            raise ConfigurationError(f"there is no file {file_path}. Give a .py file, or module:app.")
        import_root, module_name = _find_import_root(file_path)
    elif all(part.isidentifier() for part in location.replace("-", "_").split(".")):
        import_root = Path.cwd()
        module_name = location
    else:
        raise ConfigurationError(f'"{location}" names no application. Give module:app, a .py file or a .toml file.')

    sys.path[:0] = [str(import_root), str(Path.cwd())]
    try:
        module = importlib.import_module(module_name)
    except StokerError as error:
        raise type(error)(f"{error}{_format_source_location(error)}") from None
    except (Exception, SystemExit) as error:
        # Distinguish a missing target, or parent package, from a missing module that the target imports.
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            raise ConfigurationError(
                f'there is no module "{module_name}" in {import_root} or among the installed packages. '
                "Run the command from the directory that contains it."
            ) from None
        error.__traceback__ = _skip_loader_frames(error.__traceback__)
        raise ConfigurationError(f'importing "{location}" failed. Fix this error first:') from error
    if file_path is not None and Path(module.__file__ or "").resolve() != file_path:
        raise ConfigurationError(f'the name of "{location}" is taken by the module "{module_name}". Rename the file.')
    return module


def _find_import_root(file_path: Path) -> tuple[Path, str]:
    """Return the directory above the file's outermost package, and the file's module name relative to it."""
    directory = file_path.parent
    module_name = file_path.stem
    while (directory / "__init__.py").exists():
        module_name = f"{directory.name}.{module_name}".removesuffix(".__init__")
        directory = directory.parent
    return directory, module_name


def _skip_loader_frames(entry: TracebackType | None) -> TracebackType | None:
    while entry and str(entry.tb_frame.f_globals.get("__name__")).startswith(_LOADER_MODULE_PREFIXES):
        entry = entry.tb_next
    return entry


def _format_source_location(error: BaseException) -> str:
    """Return the file and line of the innermost frame in the application's code, as a suffix for a message."""
    for frame, line_number in reversed(list(traceback.walk_tb(error.__traceback__))):
        if not str(frame.f_globals.get("__name__")).startswith(_LIBRARY_MODULE_PREFIXES):
            return f" ({frame.f_code.co_filename}, line {line_number})"
    return ""


def _select_app(module: ModuleType, location: str, attribute: str) -> Stoker:
    """Return the app named `attribute` or, if that is empty, the module's only app."""
    apps = {name: value for name, value in vars(module).items() if isinstance(value, Stoker)}
    if attribute in apps:
        return apps[attribute]
    if not attribute and len(set(apps.values())) == 1:
        return next(iter(apps.values()))
    if not apps:
        raise ConfigurationError(
            f'"{location}" has no Stoker object. Add `app = Stoker()`, or name the module that has it.'
        )
    problem = f'has no Stoker object called "{attribute}"' if attribute else "has several Stoker objects"
    valid_targets = " or ".join(f"{location}:{name}" for name in apps)
    raise ConfigurationError(f'"{location}" {problem}. Give {valid_targets}.')
