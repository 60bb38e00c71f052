"""A job that records its process and the Prometheus multiprocess directory."""

import os

from stoker import Stoker
from support.app_helpers import load_config, record_event

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.job
def work(index):
    record_event("ran", metrics_directory=os.environ["PROMETHEUS_MULTIPROC_DIR"])
