"""A job that starts a descendant outside the worker's process group."""

import os
import time
from pathlib import Path

from stoker import Stoker
from support.app_helpers import load_config, record_child

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.job
def spawn_descendant():
    os.system("setsid sleep 120 >/dev/null 2>&1 & echo $! >pid")
    record_child(int(Path("pid").read_text()))
    time.sleep(120)
