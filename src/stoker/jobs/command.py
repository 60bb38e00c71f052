"""The definition of an external program that runs as a job.

The command line comes only from code or a configuration file, so write access to the database gives no shell access.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import NamedTuple, TypedDict

from stoker.errors import ConfigurationError

# A string runs in a shell. A sequence is the program and its arguments, which are passed unchanged.
type CommandLine = str | Sequence[str | PurePath]


class CommandOptions(TypedDict, total=False):
    """The options of `Stoker.command` that configure the process.

    Attributes:
        cwd: The working directory, in which `~` and environment variables are expanded. The default is the worker's.
        env: Environment variables to add to the worker's.
        stdin: The content of standard input. The default is empty.
        user: The account to run as, which requires a worker that runs as root. Not supported on Windows.
        shell: The shell for a command line that is a string: `True` (the default) for the system's shell, the path of
            another shell, or `False` to split the string and run it without a shell.
        exit_codes: The exit codes that mean success. The default is `[0]`.
    """

    cwd: str | PurePath | None
    env: Mapping[str, str]
    stdin: str | bytes | None
    user: str | None
    shell: bool | str
    exit_codes: Sequence[int]


class CommandStep(NamedTuple):
    """One process of a command."""

    line: CommandLine
    cwd: str | PurePath | None = None  # Overrides `Command.cwd`.


@dataclass(frozen=True)
class Command:
    """Steps that run in order, with the `CommandOptions` that apply to all of them."""

    steps: Sequence[CommandStep]
    keep_going: bool = False  # Whether to run the remaining steps after one fails.
    cwd: str | PurePath | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    stdin: str | bytes | None = None
    user: str | None = None
    shell: bool | str = True
    exit_codes: Sequence[int] = (0,)

    def __post_init__(self) -> None:
        # The errors omit command lines and environment values, which may contain credentials.
        if not self.steps or not all(_is_valid_command_line(step.line) for step in self.steps):
            raise ConfigurationError(
                "run must be a non-empty list of strings, or one string for a shell, with no NUL character."
            )
        for name, value in self.env.items():
            if not (_is_valid_string(name) and name and "=" not in name and _is_valid_string(value)):
                raise ConfigurationError(
                    f'env variable {name!r:.80} is invalid. Pass a non-empty name without "=", and a string value, '
                    "with no NUL character in either."
                )
        if not _is_integer_list(self.exit_codes):
            raise ConfigurationError(
                f"exit_codes must be a non-empty list of integers, such as [0, 1], got {self.exit_codes!r}."
            )


def _is_valid_command_line(line: object) -> bool:
    arguments = [line] if isinstance(line, str) else line
    if not isinstance(arguments, list | tuple) or not arguments:
        return False
    return bool(str(arguments[0]).strip()) and all(map(_is_valid_string, arguments))


def _is_valid_string(value: object) -> bool:
    """Return whether the operating system accepts `value` as an argument or in the environment."""
    return isinstance(value, str | PurePath) and "\0" not in str(value)


def _is_integer_list(value: object) -> bool:
    return isinstance(value, list | tuple | range) and bool(value) and all(type(item) is int for item in value)
