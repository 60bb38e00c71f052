"""`manage.py stoker`, which runs the `stoker` command line on the project's app and database."""

import argparse
import os
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from stoker.cli.root import run_cli
from stoker.cli.target import default_app
from stoker.django import project

_TARGET = "stoker.django.worker:app"
_COMMANDS_WITH_TARGET = (["run"], ["check"], ["enqueue"], ["web"], ["schedules", "add"])
_DJANGO_OPTIONS = ("--settings", "--pythonpath", "--verbosity", "-v")


class Command(BaseCommand):
    help = "Run a `stoker` command, such as run, status or jobs, on this project. Leave out TARGET and --url."

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--backend", help="The alias in TASKS, if several are Stoker's.")
        parser.add_argument("argv", nargs=argparse.REMAINDER, metavar="COMMAND ...")

    def handle(self, *args: str, **options: Any) -> None:
        aliases = project.list_backend_aliases()
        alias = options["backend"] or project.get_default_alias()
        if alias not in aliases:
            raise CommandError(f'TASKS["{alias}"] needs "BACKEND": "stoker.django.StokerBackend".')
        os.environ[project.BACKEND_ENVIRONMENT_VARIABLE] = alias
        argv = _insert_target(_remove_django_options(options["argv"]))
        with default_app.set(project.get_app(alias)):
            if exit_code := run_cli(argv):
                raise SystemExit(exit_code)


def _remove_django_options(argv: list[str]) -> list[str]:
    """Drop the options that Django has already applied, wherever they are in `argv`."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for option in _DJANGO_OPTIONS:
        parser.add_argument(option)
    _, remaining_argv = parser.parse_known_args(argv)
    return remaining_argv


def _insert_target(argv: list[str]) -> list[str]:
    for command in _COMMANDS_WITH_TARGET:
        if argv[: len(command)] == command:
            return [*command, _TARGET, *argv[len(command) :]]
    return argv
