"""A job that fails with a 1 MB local variable, and periodically records the worker's memory."""

import logging

import psutil

from stoker import Stoker
from support.app_helpers import load_config, record_event

config = load_config(__file__)
app = Stoker(config.url, **config.options)

JOBS_PER_SAMPLE = config.parameters["jobs_per_sample"]

logging.disable()


@app.job(retries=0)
def raise_error(index: int):
    large_buffer = b"x" * 1_000_000
    if (index + 1) % JOBS_PER_SAMPLE == 0:
        record_event("memory", rss_megabytes=psutil.Process().memory_info().rss // 2**20)
    raise ValueError(len(large_buffer))
