"""`stoker enqueue`."""

from typing import cast

from stoker.cli.arguments import JsonOption, parse_call, parse_instant
from stoker.cli.output import print_json
from stoker.cli.target import load_app
from stoker.client.enqueue_options import EnqueueOptions
from stoker.client.job import Call


def enqueue_job(
    target: str,
    job: str,
    /,
    *arguments: str,
    delay: str | None = None,
    at: str | None = None,
    queue: str | None = None,
    priority: int | None = None,
    key: str | None = None,
    batch: str | None = None,
    expires: str | None = None,
    url: str | None = None,
    json: JsonOption = False,
) -> None:
    """Enqueue a job, and print its id.

    Parameters
    ----------
    target
        The application that declares the job: module:app, a .py file or a .toml file.
    job
        The job's name.
    arguments
        Each as name=value, or all as one JSON object. A value is read as JSON if that fits, else as text.
    delay
        Run it after this long, such as 90s or 2h.
    at
        Run it at this instant, such as 2030-01-31T09:00+01:00.
    queue
        Overrides the job's queue.
    priority
        Overrides the job's priority. Higher runs first.
    key
        If a job with this key is waiting, print its id and add none.
    batch
        A label to count, cancel or retry it by.
    expires
        Cancel it if it has not started after this long.
    url
        Use this database in place of the application's.
    """
    app = load_app(target, url)
    all_options = {
        "delay": delay,
        "at": parse_instant(at, "--at") if at else at,
        "queue": queue,
        "priority": priority,
        "key": key,
        "batch": batch,
        "expires": expires,
    }
    options = cast(EnqueueOptions, {name: value for name, value in all_options.items() if value is not None})
    call = parse_call(app, job, arguments)
    (handle,) = app.enqueue_many([Call[object](call.job.using(**options), call.args)])
    if json:
        print_json({"id": handle.id, "duplicate": handle.duplicate})
    else:
        print(handle.id)
