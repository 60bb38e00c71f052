"""A job that calls `complete_in` and kills its process: first before the commit, then after it."""

import os
import signal

from stoker import Retry, Stoker, current
from support.app_helpers import is_flag_set, load_config, record_event, set_flag
from support.databases import open_connection

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.job(run_in=config.parameters["run_in"], retries=Retry(1, delay=0))
def record_payment() -> str:
    with open_connection(config.url) as connection:
        connection.execute(f"INSERT INTO payments VALUES ({current().id})")
        current().complete_in(connection, "paid")
        if is_flag_set("crashed"):
            connection.commit()
        set_flag("crashed")
        record_event("crashing")
        os.kill(os.getpid(), signal.SIGKILL)
