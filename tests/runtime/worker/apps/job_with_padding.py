"""A job that waits for the flag that its argument names, if any. `padding` sets the size of its row."""

import os

from stoker import Stoker, current
from support.app_helpers import load_config, record_event, wait_for_flag

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.job(retries=0)
def wait_for_named_flag(flag: str | None = None, padding: str = "") -> int:
    record_event("started", job_id=current().id)
    if flag is not None:
        wait_for_flag(flag)
    record_event("finished")
    return os.getpid()
