"""`stoker import`."""

import sys
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from stoker.cli.files import read_text
from stoker.cli.output import print_error
from stoker.cli.toml_config import build_app
from stoker.client.registration import prefix_errors
from stoker.errors import ConfigurationError
from stoker.formatting import escape_control_characters
from stoker.schedules.importers.command import ImportedCommand
from stoker.schedules.importers.crontab import parse_crontab
from stoker.schedules.importers.task_xml import parse_task_xml
from stoker.schedules.options import SCHEDULE_OPTIONS
from stoker.schedules.time_zones import get_zone_name
from stoker.schedules.timetable import NeverFiresError

_SCHEDULE_KEYS = {*SCHEDULE_OPTIONS, "cron", "every", "rrule", "anchor", "repeat_every", "repeat_for"}


def import_files(*files: Path, tz: str | None = None, system: bool = False) -> None:
    """Print a stoker.toml that does what these crontabs or Task Scheduler exports do.

    Parameters
    ----------
    files
        Crontabs, or tasks as XML.
    tz
        The time zone of the machine that they come from. Default: this machine's.
    system
        The crontabs name an account on each line. Implied for /etc/crontab and files in cron.d.
    """
    import tzlocal

    if not files:
        raise ConfigurationError("there is nothing to import. Give one or more files.")
    timezone = get_zone_name(tz or tzlocal.get_localzone_name() or "UTC")
    warnings: list[str] = []
    if not tz:
        warnings.append(f"times are taken to be in {timezone}, as on this machine. For another zone, give --tz.")
    toml_blocks: list[str] = []
    command_names: set[str] = set()
    for path in files:
        with prefix_errors(str(path)):
            for imported in _parse_file(path, timezone, is_system_crontab=system):
                entry_warnings = list(imported.notes)
                table_toml = ""
                if imported.table is not None:
                    name = _make_unique_name(imported.name, command_names)
                    command_names.add(name)
                    table_toml = _build_validated_toml(name, imported.table, entry_warnings)
                comments = "".join(_format_comment(f"{path.name}: {warning}") for warning in entry_warnings)
                toml_blocks.append(comments + table_toml)
                warnings.extend(f"{path}: {warning}" for warning in entry_warnings)
    if not command_names:
        raise ConfigurationError("\n".join(["there is no command in these files.", *warnings]))
    sys.stdout.buffer.write("\n".join(toml_blocks).encode(errors="backslashreplace"))
    for warning in warnings:
        print_error(warning, label="note")


def _parse_file(path: Path, timezone: str, *, is_system_crontab: bool) -> Iterable[ImportedCommand]:
    source = read_text(path)
    if source.lstrip().startswith("<"):
        return parse_task_xml(source, timezone, path.stem)
    absolute_path = path.absolute()
    is_system_path = absolute_path.parent.name == "cron.d" or absolute_path.parts[-2:] == ("etc", "crontab")
    return parse_crontab(source, timezone, is_system_crontab or is_system_path)


def _make_unique_name(base_name: str, taken_names: Collection[str]) -> str:
    name = base_name
    suffix = 1
    while name in taken_names:
        suffix += 1
        name = f"{base_name}-{suffix}"
    return name


def _format_comment(text: str) -> str:
    single_line = " ".join(escape_control_characters(text).split())
    return f"# {single_line}\n"


def _build_validated_toml(name: str, table: dict[str, Any], warnings: list[str]) -> str:
    """Return the command's table as TOML that is known to load.

    Task Scheduler allows a trigger that never fires. Such a trigger is dropped, and reported in `warnings`.
    """
    import tomli_w

    toml = tomli_w.dumps({"commands": {name: table}})
    try:
        build_app(toml, Path())
    except NeverFiresError:
        if "triggers" in table:
            raise
        warnings.append("its trigger never fires. The command is kept, with no schedule.")
        unscheduled_table = {key: value for key, value in table.items() if key not in _SCHEDULE_KEYS}
        return _build_validated_toml(name, unscheduled_table, warnings)
    return toml
