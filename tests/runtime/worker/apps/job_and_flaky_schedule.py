"""A job, and a schedule whose runs save a checkpoint and succeed on their second attempt."""

import os

from stoker import Retry, Stoker, current
from support.app_helpers import load_config

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.job(retries=0)
def get_pid() -> int:
    return os.getpid()


@app.cron("* * * * * *", retries=Retry(1, delay=0))
def fail_first_attempt():
    current().checkpoint(1)
    assert current().attempt == 2
