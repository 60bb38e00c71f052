"""Lets `client` declare a command job although the code that runs commands is in `runtime`.

The two packages do not import each other, so `app.py`, which imports both, installs the runner.
"""

from collections.abc import Callable

from stoker.jobs.command import Command

_runner: Callable[[Command], None]


def install_command_runner(runner: Callable[[Command], None]) -> None:
    global _runner
    _runner = runner


def run_command(command: Command) -> None:
    _runner(command)
