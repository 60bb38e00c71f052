"""Builds an application of command jobs from a `stoker.toml`."""

import tomllib
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from stoker import Cron, Every, Limit, Rate, Recurrence, Retry, Stoker
from stoker.client.registration import define_command, prefix_errors, register_job
from stoker.durations import to_seconds
from stoker.errors import ConfigurationError
from stoker.jobs.command import Command, CommandStep
from stoker.jobs.definition import check_options
from stoker.schedules.options import SCHEDULE_OPTIONS, Dialect
from stoker.schedules.trigger import Trigger

type _Duration = float | str

_APP_OPTIONS = (
    "url",
    "name",
    "aliases",
    "timezone",
    "migrate",
    "direct_url",
    "keep_succeeded",
    "keep_failed",
    "alerts",
    "alert_window",
)
# The key that declares each kind of trigger, and the other keys that may accompany it.
_KEYS_BY_TRIGGER_KIND = {
    "cron": {"tz", "dialect"},
    "every": {"anchor", "end"},
    "rrule": {"anchor", "end", "tz", "repeat_every", "repeat_for"},
}


class _RootTable(Struct):
    url: str | None = None
    name: str | None = None
    aliases: list[str] | None = None
    timezone: str | None = None
    migrate: bool | None = None
    direct_url: str | None = None
    keep_succeeded: _Duration | None = None
    keep_failed: _Duration | None = None
    alerts: str | list[str] | None = None
    alert_window: _Duration | None = None
    commands: dict[str, dict[str, Any]] = {}


class _StepTable(Struct):
    run: str | list[str] = ""
    cwd: str | None = None


class _RetryTable(Struct):
    count: int = 3
    delay: _Duration | None = None
    backoff: float | None = None
    max_delay: _Duration | None = None
    jitter: float | None = None


class _LimitTable(Struct):
    count: int = 0
    name: str | None = None


class _RateTable(_LimitTable):
    seconds: _Duration = 0


class _TriggerTable(Struct):
    cron: str | list[str] | None = None
    every: _Duration | None = None
    rrule: str | None = None
    tz: str | None = None
    dialect: Dialect | None = None
    anchor: datetime | None = None
    end: datetime | None = None
    repeat_every: _Duration | None = None
    repeat_for: _Duration | None = None


class _CommandTable(_TriggerTable):
    """A `[commands.NAME]` table, which can hold one trigger's keys itself and further triggers in `triggers`."""

    description: str | None = None
    run: str | list[str] | None = None
    steps: list[dict[str, Any]] | None = None
    keep_going: bool = False
    cwd: str = "."
    env: dict[str, str | int] = {}
    stdin: str | None = None
    user: str | None = None
    shell: bool | str = True
    exit_codes: list[int] | None = None

    # Job options
    aliases: list[str] | None = None
    queue: str | None = None
    priority: int | None = None
    retries: int | dict[str, Any] | None = None
    timeout: _Duration | None = None
    keep: bool | None = None
    limit: dict[str, Any] | None = None
    rate: dict[str, Any] | None = None

    # Schedule options
    triggers: list[dict[str, Any]] = []
    start: datetime | None = None
    jitter: _Duration | None = None
    misfire: str | None = None
    overlap: str | None = None
    disable_after: int | None = None
    expect_success_within: _Duration | None = None
    paused: bool | None = None


def build_app(source: str, base_directory: Path) -> Stoker:
    """Build the app that the TOML text `source` declares. A relative `cwd` is resolved against `base_directory`."""
    root = _parse_root_table(source)
    app = Stoker(**_get_set_fields(root, _APP_OPTIONS))
    if not root.commands:
        raise ConfigurationError("the file has no [commands.NAME] table, so there is nothing to run.")
    for name, raw_table in root.commands.items():
        with prefix_errors(f'command "{name}"'):
            table = _convert_table(raw_table, _CommandTable)
            command = _build_command(table, base_directory)
            triggers = _build_triggers(table, root.timezone)
            job_options = _build_job_options(table)
            schedule_options = _get_set_fields(table, SCHEDULE_OPTIONS)
            if schedule_options and not triggers:
                raise ConfigurationError(
                    f"{min(schedule_options)} is set, but there is no time to run at. Give cron, every or rrule."
                )
        definition = define_command(command, {**job_options, "name": name}, table.description)
        register_job(app.context.registry, app.name, definition)
        if triggers:
            app.schedule(app.find_job(name), triggers, **schedule_options)
    return app


def _parse_root_table(source: str) -> _RootTable:
    try:
        return _convert_table(tomllib.loads(source), _RootTable)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        message = f"the file is not valid TOML: {error}."
        if "\\" in str(error) or "hex value" in str(error):  # tomllib has no error type for an invalid escape.
            message += " Put a Windows path in 'single quotes'."
        if "\N{NO-BREAK SPACE}" in source:
            message += " Replace its no-break spaces with ordinary spaces."
        raise ConfigurationError(message) from None


def _convert_table[T: Struct](raw_table: dict[str, Any], table_type: type[T]) -> T:
    check_options(raw_table, table_type.__struct_fields__)
    try:
        return msgspec.convert(raw_table, table_type)
    except msgspec.ValidationError as error:
        # msgspec reports the path of the invalid value only in its message.
        problem, _, key_path = str(error).replace("`", "").partition(" - at $.")
        raise ConfigurationError(f"{key_path} has the wrong kind of value. {problem}.") from None


def _get_set_fields(table: Struct, names: Iterable[str]) -> dict[str, Any]:
    """Return the fields among `names` that are not None, so that the callee's defaults apply to the others."""
    return {name: value for name in names if (value := getattr(table, name)) is not None}


def _build_command(table: _CommandTable, base_directory: Path) -> Command:
    has_run = table.run is not None
    if has_run == bool(table.steps):
        raise ConfigurationError("the table needs either run or steps.")
    steps = []
    for raw_step in table.steps or [{"run": table.run}]:
        step = _convert_table(raw_step, _StepTable)
        step_cwd = _resolve_cwd(step.cwd, base_directory) if step.cwd else step.cwd
        steps.append(CommandStep(step.run, step_cwd))
    return Command(
        steps,
        keep_going=table.keep_going,
        cwd=_resolve_cwd(table.cwd, base_directory),
        env={name: str(value) for name, value in table.env.items()},
        **_get_set_fields(table, ("stdin", "user", "shell", "exit_codes")),
    )


def _resolve_cwd(cwd: str, base_directory: Path) -> str:
    if cwd.startswith(("~", "%", "$")):  # The home directory or a variable, which is expanded when the command runs.
        return cwd
    return str(base_directory / cwd)


def _build_job_options(table: _CommandTable) -> dict[str, Any]:
    options = _get_set_fields(table, ("aliases", "queue", "priority", "retries", "timeout", "keep"))
    if isinstance(table.retries, dict):
        retry_table = _convert_table(table.retries, _RetryTable)
        options["retries"] = Retry(**_get_set_fields(retry_table, _RetryTable.__struct_fields__))
    if table.limit is not None:
        options["limit"] = Limit(**msgspec.structs.asdict(_convert_table(table.limit, _LimitTable)))
    if table.rate is not None:
        options["rate"] = Rate(**msgspec.structs.asdict(_convert_table(table.rate, _RateTable)))
    return options


def _build_triggers(command_table: _CommandTable, app_timezone: str | None) -> list[Trigger]:
    nested_tables = [_convert_table(raw_table, _TriggerTable) for raw_table in command_table.triggers]
    # In the command's own table, `tz`, `dialect` and `end` are options of the whole schedule, not of its trigger.
    inline_keys = set(_TriggerTable.__struct_fields__) - SCHEDULE_OPTIONS
    inline_table = _TriggerTable(**_get_set_fields(command_table, inline_keys))
    triggers: list[Trigger] = []
    for table in (inline_table, *nested_tables):
        _check_trigger_keys(table)
        expressions = [table.cron] if isinstance(table.cron, str) else table.cron
        for expression in expressions or ():
            triggers.append(Cron(expression, table.tz, table.dialect or command_table.dialect))
        if table.every is not None:
            triggers.append(Every(to_seconds(table.every, "every"), table.anchor, table.end))
        if table.rrule is not None:
            triggers.append(_build_recurrence(table.rrule, table, table.tz or command_table.tz or app_timezone))
    return triggers


def _check_trigger_keys(table: _TriggerTable) -> None:
    present_keys = set(_get_set_fields(table, _TriggerTable.__struct_fields__))
    unused_keys = set(present_keys)
    for kind, allowed_keys in _KEYS_BY_TRIGGER_KIND.items():
        if kind in present_keys:
            unused_keys -= {kind, *allowed_keys}
    if unused_keys:
        key = min(unused_keys)
        kinds = [kind for kind, allowed_keys in _KEYS_BY_TRIGGER_KIND.items() if key in allowed_keys]
        raise ConfigurationError(f"{key} goes with {' or '.join(kinds)}, in the same table.")
    if table.cron == []:
        raise ConfigurationError("cron is an empty list. Give an expression, or leave it out.")


def _build_recurrence(rrule: str, table: _TriggerTable, timezone: str | None) -> Recurrence:
    anchor = table.anchor
    if anchor is None:
        raise ConfigurationError("rrule needs an anchor: the date and time to count from.")
    repeat_options = _get_set_fields(table, ("repeat_every", "repeat_for"))
    recurrence = Recurrence(rrule, anchor, timezone, end=table.end, **repeat_options)
    if anchor.replace(tzinfo=recurrence.zone).utcoffset() != anchor.utcoffset():
        raise ConfigurationError(f"the anchor's offset is not that of {timezone} on that day. Make them agree.")
    return recurrence
