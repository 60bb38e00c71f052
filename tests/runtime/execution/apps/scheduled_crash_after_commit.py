"""A schedule that fails until a flag is set, then commits `complete_in` and kills its process."""

import os
import signal

from stoker import Stoker, current
from support.app_helpers import is_flag_set, load_config
from support.databases import open_connection

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.cron("0 0 1 1 *", retries=0, disable_after=2, keep=False)
def generate_report():
    assert is_flag_set("succeed")
    with open_connection(config.url) as connection:
        current().complete_in(connection)
        connection.commit()
        os.kill(os.getpid(), signal.SIGKILL)
