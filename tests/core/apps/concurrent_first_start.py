"""A script that waits for a flag, then enqueues one job and runs a worker until it is idle."""

from stoker import Stoker
from support.app_helpers import load_config, record_event, wait_for_flag

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.job
def work(): ...


if __name__ == "__main__":
    app.context.store_provider.get_store()
    record_event("ready")
    wait_for_flag("start")
    work.enqueue()
    app.run(burst=True)
