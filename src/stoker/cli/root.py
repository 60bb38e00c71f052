"""The root command, which registers the subcommands and converts their errors to exit codes."""

import getpass
import os
import socket
import sys
import traceback
from importlib.metadata import version
from typing import Any, Literal

from cyclopts import App, Parameter

from stoker.cli.commands import (
    demo,
    enqueue,
    import_files,
    jobs,
    listings,
    migrate,
    preview,
    queues,
    run,
    schedules,
    status,
    web,
)
from stoker.cli.output import print_error
from stoker.errors import StokerError
from stoker.store.cluster import audit

_SIGINT_EXIT_CODE = 130

root_command = App(
    name="stoker",
    help="Background jobs, cron and graceful shutdown, on the database you already have.",
    version=lambda: version("stoker"),
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)


def print_completion_script(shell: Literal["bash", "zsh", "fish"], /) -> None:
    """Print a script that makes the shell complete these commands."""
    print(root_command.generate_completion(prog_name="stoker", shell=shell))


# In the order in which `--help` lists them.
_SUBCOMMANDS: dict[str, Any] = {
    "run": run.run_app,
    "check": preview.check_app,
    "enqueue": enqueue.enqueue_job,
    "status": status.show_status,
    "doctor": status.run_doctor,
    "web": web.serve_dashboard,
    "jobs": jobs.command_group,
    "failures": listings.list_failures,
    "schedules": schedules.command_group,
    "queues": queues.command_group,
    "batches": listings.list_batches,
    "workers": listings.list_workers,
    "alerts": listings.list_alerts,
    "audit": listings.list_audit_entries,
    "cron": preview.explain_cron,
    "import": import_files.import_files,
    "migrate": migrate.migrate_database,
    "completion": print_completion_script,
    "demo": demo.run_demo,
}
for index, (name, subcommand) in enumerate(_SUBCOMMANDS.items()):
    root_command.command(subcommand, name)
    root_command[name].sort_key = index


def run_cli(argv: list[str] | None = None) -> int:
    """Run the command in `argv`, which defaults to the process's arguments, and return its exit code."""
    try:
        with audit.acting_as(_get_audit_actor()):
            return int(root_command(argv) or 0)
    except StokerError as error:
        cause_traceback = "".join(traceback.format_exception(error.__cause__)) if error.__cause__ else ""
        print_error(f"{error}\n{cause_traceback}")
        return 1
    except KeyboardInterrupt:
        return _SIGINT_EXIT_CODE
    except BrokenPipeError:
        # The reader has exited, as with `| head`. Redirect stdout so that the flush at exit does not raise again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0


def _get_audit_actor() -> str:
    try:
        user = getpass.getuser()
    except OSError:  # The user id has no account, as in some containers.
        user = "someone"
    return f"{user}@{socket.gethostname()} (command line)"
