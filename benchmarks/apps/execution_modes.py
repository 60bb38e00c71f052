"""A no-op job in each execution mode: task, thread, child process and command."""

from stoker import Stoker
from support.app_helpers import load_config

config = load_config(__file__)
app = Stoker(config.url, **config.options)


async def async_noop(value): ...
def sync_noop(value): ...


task_job = app.job(async_noop, name="task")
thread_job = app.job(sync_noop, name="thread")
process_job = app.job(sync_noop, name="process", run_in="process")
command_job = app.command("command", ["true"])
