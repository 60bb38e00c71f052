"""A job limited to four starts in 0.5 seconds. Its first five runs wait for a flag."""

from stoker import Rate, Stoker
from support.app_helpers import load_config, record_event, wait_for_flag

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.job(rate=Rate(4, 0.5), run_in=config.parameters["run_in"])
def call_api(index: int):
    record_event("started")
    if index < 5:
        wait_for_flag("finish")
