"""A script that enqueues a job and runs a worker at import time, unless it is imported as `shop`."""

from stoker import Stoker
from support.app_helpers import load_config

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.job(timeout=60, retries=0)
def do_nothing(): ...


if __name__ != "shop":
    do_nothing.enqueue()
    app.run(burst=True)
