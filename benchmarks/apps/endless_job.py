"""A job that records its start and never returns."""

from stoker import Stoker
from support.app_helpers import load_config, record_event, wait_for_flag

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.job
def run_forever():
    record_event("started")
    wait_for_flag("never")
