"""Jobs that fill the standard error pipe, so that later log writes block, and a service that records each start."""

import asyncio
import logging
import os
import select

from stoker import Stoker
from support.app_helpers import load_config, record_event

config = load_config(__file__)
app = Stoker(config.url, **config.options)

STDERR_DESCRIPTOR = 2


def is_stderr_writable():
    _, writable_descriptors, _ = select.select([], [STDERR_DESCRIPTOR], [], 0)
    return bool(writable_descriptors)


def fill_pipe():
    while is_stderr_writable():
        os.write(STDERR_DESCRIPTOR, b"x" * select.PIPE_BUF)


@app.job
async def block_log():
    record_event("started")
    if "TEST_SKIP_BLOCKING" not in os.environ:
        fill_pipe()
        record_event("blocked")
        while True:
            record_event("progress")
            await asyncio.sleep(0.02)


@app.job
def log_to_full_pipe():
    fill_pipe()
    logging.warning("never written")


@app.service
def record_worker_start():
    record_event("worker_started")


if __name__ == "__main__":
    app.run(grace=2)
