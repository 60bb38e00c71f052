"""A failing job, a job that reports progress, and a schedule, for the dashboard to show."""

import time

from stoker import Stoker, current
from support.app_helpers import is_flag_set, load_config

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.job(retries=0)
def ship(order: int) -> str:
    if not is_flag_set("carrier_available"):
        raise ConnectionError(f"the carrier refused order {order}")
    return "shipped"


@app.job
def export():
    while not current().stopping:
        current().progress(3, 10)
        time.sleep(0.02)


@app.cron("0 0 1 1 *")
def yearly(): ...
