"""A job with typed arguments that logs and can fail, and a job that waits for a flag."""

import logging
from datetime import date

from stoker import Stoker
from support.app_helpers import load_config, record_event, wait_for_flag

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.job(retries=0)
def ship(order: int, code: str = "", day: date | None = None) -> str:
    logging.getLogger("shop").info("packing")
    if order < 0:
        raise ValueError("[bold]no\x1b[2J such order")
    return f"{order} {code} {day}"


@app.job
def wait_for_finish_flag():
    record_event("started")
    wait_for_flag("finish")
