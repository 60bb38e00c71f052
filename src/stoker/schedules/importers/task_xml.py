"""Importing the XML that Windows Task Scheduler exports."""

import re
from collections.abc import Iterator
from datetime import timedelta
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from stoker.durations import to_duration_string
from stoker.errors import ScheduleError
from stoker.schedules.importers.command import ImportedCommand, build_command_name
from stoker.schedules.importers.task_triggers import convert_triggers
from stoker.schedules.importers.task_values import read_boolean, read_duration, read_integer, read_text

_OVERLAP_BY_INSTANCES_POLICY = {"IgnoreNew": "skip", "Queue": "queue", "Parallel": "allow", "StopExisting": "replace"}
_UNSUPPORTED_CONDITIONS = (
    "RunOnlyIfIdle",
    "RunOnlyIfNetworkAvailable",
    "WakeToRun",
    "DisallowStartIfOnBatteries",
    "StopIfGoingOnBatteries",
)
_DEFAULT_TIME_LIMIT_SECONDS = timedelta(hours=72).total_seconds()
_DEFAULT_RESTART_INTERVAL_SECONDS = 60


def parse_task_xml(source: str, tz: str, file_stem: str) -> Iterator[ImportedCommand]:
    """Yield a command for each `<Task>` element.

    Args:
        source: The XML text.
        tz: The time zone of times that have no UTC offset.
        file_stem: The name of a task that has no URI.

    Raises:
        ScheduleError: If `source` is malformed, has a DOCTYPE or no task, or has an invalid value.
    """
    if re.search(r"<!(DOCTYPE|ENTITY)", source, re.IGNORECASE):
        raise ScheduleError(
            "the file has a DOCTYPE or entity definitions, which Task Scheduler never writes. Remove them."
        )
    try:
        root = ElementTree.fromstring(source.strip())
    except ElementTree.ParseError as error:
        raise ScheduleError(f"the file is not well-formed XML: {error}. Export the task again.") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]  # Removes the namespace.
    tasks = list(root.iter("Task"))
    if not tasks:
        raise ScheduleError("the XML has no <Task> element. Pass a file exported from Task Scheduler.")
    for task in tasks:
        task_name = read_text(task, "RegistrationInfo/URI").rpartition("\\")[2]
        yield _convert_task(task, tz, name=build_command_name(task_name or file_stem))


def _convert_task(task: Element, tz: str, name: str) -> ImportedCommand:
    notes: list[str] = []
    steps = _convert_actions(task, notes)
    if not steps:
        notes.append(f'task "{name}" starts no program, so it is omitted.')
        return ImportedCommand(name=name, table=None, notes=notes)

    table: dict[str, Any] = {}
    if description := read_text(task, "RegistrationInfo/Description"):
        table["description"] = description
    # Task Scheduler uses no shell, and runs each action regardless of the exit code of the previous one.
    if len(steps) == 1:
        table |= steps[0]
    else:
        table |= {"steps": steps, "keep_going": True}
    table["shell"] = False

    triggers = convert_triggers(task, tz, notes)
    if triggers.schedule_keys:
        table |= triggers.schedule_keys
        table |= _convert_schedule_settings(task)
    elif not read_boolean(task, "Settings/Enabled", default=True):
        notes.append("the task was disabled.")

    if timeout_seconds := _read_timeout(task, triggers.time_limit_seconds):
        table["timeout"] = to_duration_string(timeout_seconds)
    table["retries"] = _convert_restart_settings(task)
    notes.extend(_list_unsupported_setting_notes(task))
    return ImportedCommand(name=name, table=table, notes=notes)


def _convert_actions(task: Element, notes: list[str]) -> list[dict[str, str]]:
    """Return a step for each `<Exec>` action, and add a note for each other action."""
    steps = []
    for action in task.findall("Actions/*"):
        if action.tag != "Exec":
            notes.append(f"the task's {action.tag} action does not carry over: only Exec actions do.")
            continue
        program = read_text(action, "Command").strip('"')
        if not program:
            raise ScheduleError("an <Exec> action has no <Command>.")
        if " " in program or "%" in program:  # A %VARIABLE% can expand to a path with spaces.
            program = f'"{program}"'
        step = {"run": f"{program} {read_text(action, 'Arguments')}".strip()}
        if working_directory := read_text(action, "WorkingDirectory").strip('"'):
            step["cwd"] = working_directory
        steps.append(step)
    return steps


def _convert_schedule_settings(task: Element) -> dict[str, Any]:
    """Return the `misfire`, `overlap` and `paused` keys."""
    instances_policy = read_text(task, "Settings/MultipleInstancesPolicy") or "IgnoreNew"
    if instances_policy not in _OVERLAP_BY_INSTANCES_POLICY:
        choices = ", ".join(_OVERLAP_BY_INSTANCES_POLICY)
        raise ScheduleError(f"MultipleInstancesPolicy must be one of {choices}, got {instances_policy!r:.80}.")
    schedule_keys: dict[str, Any] = {
        "misfire": "latest" if read_boolean(task, "Settings/StartWhenAvailable", default=False) else "skip",
        "overlap": _OVERLAP_BY_INSTANCES_POLICY[instances_policy],
    }
    if not read_boolean(task, "Settings/Enabled", default=True):
        schedule_keys["paused"] = True
    return schedule_keys


def _read_timeout(task: Element, trigger_limit_seconds: float | None) -> float | None:
    """Return the shorter of the task's and the triggers' time limits, in seconds. A limit of 0 means none."""
    task_limit_seconds = read_duration(task, "Settings/ExecutionTimeLimit")
    if task_limit_seconds is None:
        task_limit_seconds = _DEFAULT_TIME_LIMIT_SECONDS
    return min((limit for limit in (task_limit_seconds, trigger_limit_seconds) if limit), default=None)


def _convert_restart_settings(task: Element) -> int | dict[str, Any]:
    """Return the value of the `retries` key."""
    restart_count = read_integer(task, "Settings/RestartOnFailure/Count", default=0)
    delay_seconds = read_duration(task, "Settings/RestartOnFailure/Interval") or _DEFAULT_RESTART_INTERVAL_SECONDS
    if not restart_count:
        return 0
    return {"count": restart_count, "delay": to_duration_string(delay_seconds)}


def _list_unsupported_setting_notes(task: Element) -> list[str]:
    notes = []
    account = read_text(task, "Principals/Principal/UserId") or read_text(task, "Principals/Principal/GroupId")
    if account:
        notes.append(f"the task ran as {account}. The command will run as the worker's account.")
    conditions = [name for name in _UNSUPPORTED_CONDITIONS if read_boolean(task, f"Settings/{name}", default=False)]
    if conditions:
        notes.append(f"these conditions do not carry over: {', '.join(conditions)}.")
    return notes
