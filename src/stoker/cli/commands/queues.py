"""`stoker queues` and its subcommands."""

from difflib import get_close_matches

from cyclopts import App

from stoker.admin.display import format_count
from stoker.admin.queues import QueueRecord
from stoker.cli.arguments import JsonOption, UrlOption
from stoker.cli.output import print_blocks, print_error, print_json, print_table, style_state
from stoker.cli.target import open_admin
from stoker.formatting import format_duration

command_group = App(name="queues", help="List queues, or pause or resume one.")


@command_group.default
@command_group.command(name="list")
def list_queues(*, url: UrlOption = None, json: JsonOption = False) -> None:
    """List queues, with their ready jobs and those that wait for a key, a limit or a rate."""
    queues = open_admin(url).queues.list()
    if json:
        print_json(queues)
        return
    rows = [
        (
            queue.name,
            style_state("paused" if queue.paused else "active"),
            format_count(queue.ready, queue.estimated),
            format_count(queue.blocked, queue.estimated),
            format_duration(queue.waited) if queue.ready or queue.blocked else "",
            queue.workers,
        )
        for queue in queues
    ]
    headings = ("QUEUE", "STATE", "READY", "BLOCKED", "LONGEST WAIT", "WORKERS")
    print_table(headings, rows, empty_message="No queue is in use.")


@command_group.command(name="pause")
def pause_queue(name: str, /, *, url: UrlOption = None) -> None:
    """Stop workers from claiming jobs from a queue."""
    queues = open_admin(url).queues
    known_queues = queues.list()
    queues.pause(name)
    print_blocks(f'Queue "{name}" is paused.')
    _warn_if_unknown(name, known_queues, candidate_names=[queue.name for queue in known_queues if not queue.paused])


@command_group.command(name="resume")
def resume_queue(name: str, /, *, url: UrlOption = None) -> None:
    """Let workers claim jobs from a queue again."""
    queues = open_admin(url).queues
    known_queues = queues.list()
    queues.resume(name)
    print_blocks(f'Queue "{name}" is active.')
    _warn_if_unknown(name, known_queues, candidate_names=[queue.name for queue in known_queues if queue.paused])


def _warn_if_unknown(name: str, known_queues: list[QueueRecord], candidate_names: list[str]) -> None:
    """Warn rather than fail, since a queue that only `using(queue=...)` names is unknown whenever it is empty."""
    if any(queue.name == name for queue in known_queues):
        return
    message = f'no worker has declared a job for queue "{name}", and none is ready in it.'
    if close_names := get_close_matches(name, candidate_names, n=1):
        message += f' Did you mean "{close_names[0]}"?'
    print_error(message, label="warning")
