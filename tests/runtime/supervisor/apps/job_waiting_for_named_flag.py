"""A job that waits for the flag that its argument names, and returns that name."""

from stoker import Stoker
from support.app_helpers import load_config, record_event, wait_for_flag

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.job(retries=0)
def wait_for_named_flag(flag: str) -> str:
    record_event("started")
    wait_for_flag(flag)
    return flag
