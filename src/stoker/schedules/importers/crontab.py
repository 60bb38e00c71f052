"""Importing crontabs, by the rules of Debian's cron, with cronie's CRON_TZ and RANDOM_DELAY."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from stoker.errors import ConfigurationError, ScheduleError
from stoker.schedules.cron.trigger import Cron
from stoker.schedules.importers.command import DEFAULT_COMMAND_NAME, ImportedCommand, build_command_name
from stoker.schedules.time_zones import get_zone_name

_ASSIGNMENT_PATTERN = re.compile(r"""(?P<quote>["']?)(?P<name>[A-Za-z_][\w.-]*)(?P=quote)\s*=\s*(?P<value>.*)""")
_TIME_FIELD_COUNT = 5
_DEFAULT_SHELL = "/bin/sh"
_MAIL_VARIABLES = ("MAILTO", "MAILFROM")
_CRON_VARIABLES = (*_MAIL_VARIABLES, "CRON_TZ", "RANDOM_DELAY")  # These configure cron, and are omitted from `env`.
_COMMON_ACCOUNTS = {"root", "www-data", "nobody", "daemon"}

# A command's name ignores setup commands with their arguments, and wrappers around the real program.
_SETUP_COMMANDS = {"cd", "test", "[", "[[", ".", "source", "sleep", "export"}
_WRAPPER_COMMANDS = {"env", "nice", "ionice", "nohup", "exec", "sudo", "flock", "timeout", "sh", "bash", "{", "("}
_NAME_WORD_COUNT = 2


class _CrontabEntry(NamedTuple):
    expression: str
    user: str | None  # Only a system crontab has this field.
    command: str
    stdin_lines: list[str]


def parse_crontab(source: str, tz: str, system: bool) -> Iterator[ImportedCommand]:
    """Yield a command for each entry, and a result with only a note for each mail variable.

    Args:
        source: The text of the crontab.
        tz: The time zone of entries that no CRON_TZ precedes.
        system: Whether each entry has an account field, as in `/etc/crontab`.

    Raises:
        ScheduleError: If a line is invalid. The message starts with its line number.
    """
    variables: dict[str, str] = {}
    for line_number, raw_line in enumerate(source.split("\n"), start=1):
        line = raw_line.strip()
        if not line or line.startswith("#"):
            continue
        try:
            if assignment := _ASSIGNMENT_PATTERN.fullmatch(line):
                name = assignment["name"]
                value = _parse_variable_value(name, assignment["value"])
                variables[name] = value
                if name in _MAIL_VARIABLES and value:
                    note = (
                        f"line {line_number}: {name}={value} does not carry over. Output is stored with each run; "
                        'to be notified of failures, set alerts = ["mailto://..."].'
                    )
                    yield ImportedCommand(name="", table=None, notes=[note])
            else:
                command = _convert_entry(_parse_entry(line, system), variables, tz)
                yield command._replace(notes=[f"line {line_number}: {note}" for note in command.notes])
        except ConfigurationError as error:
            raise ScheduleError(f"line {line_number}: {error}") from None


def _parse_variable_value(name: str, text: str) -> str:
    value = re.sub(r"""^(["'])(.*)\1$""", r"\2", text)  # Removes matching quotes.
    if name == "CRON_TZ" and value:
        return get_zone_name(value)
    if name == "RANDOM_DELAY" and not value.isdecimal():
        raise ScheduleError(f"RANDOM_DELAY must be a number of minutes, got {value!r:.80}.")
    return value


def _parse_entry(line: str, system: bool) -> _CrontabEntry:
    field_count = 1 if line.startswith("@") else _TIME_FIELD_COUNT
    if system:
        field_count += 1
    *fields, command_text = line.split(maxsplit=field_count)
    if len(fields) < field_count:
        expected = "five time fields, an account and a command" if system else "five time fields and a command"
        raise ScheduleError(f"{line!r:.80} is neither NAME=value nor {expected}.")

    user = fields.pop() if system else None
    if user and not re.fullmatch(r"[\w.@\\-]+\$?", user):
        raise ScheduleError(f"{user!r:.80} is not an account name. If this is a user's crontab, omit --system.")
    program, *arguments = command_text.split()
    if not system and program in _COMMON_ACCOUNTS and arguments:
        raise ScheduleError(f'the command starts with "{program}", which looks like an account name. Pass --system.')
    if re.fullmatch(r"[*?\d,/-]+|%.*", program):
        raise ScheduleError(f"{program!r:.80} is where the command should be. A crontab has five time fields.")

    # An unescaped % ends the command. The rest is its standard input, in which each further % is a newline.
    command, *stdin_lines = (part.replace("\\%", "%") for part in re.split(r"(?<!\\)%", command_text))
    return _CrontabEntry(expression=" ".join(fields), user=user, command=command, stdin_lines=stdin_lines)


def _convert_entry(entry: _CrontabEntry, variables: dict[str, str], default_tz: str) -> ImportedCommand:
    notes = []
    if entry.stdin_lines and _looks_truncated(entry.command):
        notes.append("a bare % truncates this command, as it does under cron. It was probably meant as \\%.")

    table: dict[str, Any] = {"run": entry.command.strip()}
    table |= _convert_expression(entry.expression, variables.get("CRON_TZ") or default_tz, notes)
    if "cron" in table and "RANDOM_DELAY" in variables:
        table["jitter"] = f"{int(variables['RANDOM_DELAY'])}m"
    table["retries"] = 0
    table["cwd"] = variables.get("HOME") or "~"
    if entry.user:
        table["user"] = entry.user
    if variables.get("SHELL", "").strip() not in ("", _DEFAULT_SHELL):
        table["shell"] = variables["SHELL"]
    if entry.stdin_lines:
        table["stdin"] = "\n".join(entry.stdin_lines).removesuffix("\n") + "\n"
    if environment := {name: value for name, value in variables.items() if name not in _CRON_VARIABLES}:
        table["env"] = environment
    return ImportedCommand(name=_derive_command_name(entry.command), table=table, notes=notes)


def _looks_truncated(command: str) -> bool:
    """Return whether `command` ends in the middle of a date format, parentheses or quotes."""
    has_open_parenthesis = command.count("(") > command.count(")")
    has_open_quote = command.count('"') % 2 == 1 or command.count("'") % 2 == 1
    return command.endswith("+") or has_open_parenthesis or has_open_quote


def _convert_expression(expression: str, tz: str, notes: list[str]) -> dict[str, Any]:
    """Return the schedule keys for `expression`, or no keys if it has no tick. Append warnings to `notes`."""
    if expression.lower() == "@reboot":
        notes.append("@reboot is an event on one machine, not a time. The command is kept, with no schedule.")
        return {}
    if Cron(expression, tz=tz, dialect="unix").find_next_tick(0) is None:
        notes.append(f'"{expression}" never fires. The command is kept, with no schedule.')
        return {}
    if re.search(r"(?:^|[ ,])\w+/", expression):
        notes.append(f'Debian\'s cron rejects a step with no range, as in "{expression}". The step is open-ended here.')

    schedule_keys = {"cron": expression}
    try:
        Cron(expression)
    except ScheduleError:  # The expression is valid only with an explicit dialect.
        schedule_keys["dialect"] = "unix"
    # cron does not catch up on missed ticks, and does not prevent overlapping runs.
    return schedule_keys | {"tz": tz, "misfire": "skip", "overlap": "allow"}


def _derive_command_name(command: str) -> str:
    """Name a command after its main program and first plain argument, without directories or extensions."""
    for segment in re.split(r"&&|\|\||;", command):
        invocation = re.split(r"[<>|#]", segment)[0]
        words = [word.strip("'\"") for word in invocation.split()]
        if words and words[0] in _SETUP_COMMANDS:
            continue
        paths = [word for word in words if word not in _WRAPPER_COMMANDS and re.fullmatch(r"[\w./~$][\w./-]*", word)]
        basenames = [path.rpartition("/")[2] for path in paths]
        stems = [name.partition(".")[0] for name in basenames if name not in _SETUP_COMMANDS and not name.isdigit()]
        if stems:
            return build_command_name(" ".join(stems[:_NAME_WORD_COUNT]))
    return DEFAULT_COMMAND_NAME
