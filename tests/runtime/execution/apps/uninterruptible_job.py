"""A sync job that never returns, and suppresses every exception that could interrupt it."""

import contextlib
import time

import psutil

from stoker import Retry, Stoker
from support.app_helpers import get_project_directory, hold_gil, load_config, read_journal, record_event

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.job(timeout=0.5, retries=Retry(1, delay=0))
def hang(mode: str):
    earlier_pids = [event.pid for event in read_journal(get_project_directory()) if event.mode == mode]
    record_event("started", mode=mode, survivors=[pid for pid in earlier_pids if psutil.pid_exists(pid)])
    while True:
        with contextlib.suppress(BaseException):
            match mode:
                case "busy loop":
                    time.sleep(0)
                case "hold GIL":
                    hold_gil(600)
                case "sleep":
                    time.sleep(600)
