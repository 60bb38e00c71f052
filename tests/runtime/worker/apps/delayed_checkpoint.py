"""A job that saves a checkpoint once a flag is set."""

from stoker import Stoker, current
from support.app_helpers import load_config, record_event, wait_for_flag

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.job(retries=0)
def save_checkpoint():
    record_event("started")
    wait_for_flag("disconnected")
    current().checkpoint(1)
