"""Jobs that exhaust the file descriptors, and jobs that need one. `TEST_DESCRIPTOR_LIMIT` sets the limit."""

import os
import resource
from pathlib import Path

from stoker import Stoker
from support.app_helpers import load_config

config = load_config(__file__)
app = Stoker(config.url, **config.options)

if "TEST_DESCRIPTOR_LIMIT" in os.environ:
    descriptor_limit = int(os.environ["TEST_DESCRIPTOR_LIMIT"])
    resource.setrlimit(resource.RLIMIT_NOFILE, (descriptor_limit, descriptor_limit))


def leak_descriptors(should_fail: bool):
    try:
        while True:
            os.open(os.devnull, os.O_RDONLY)
    except OSError:
        if should_fail:
            raise


def read_file():
    Path("shop.py").read_text()


leak_jobs = {}
read_jobs = {}
for run_in in (None, "process"):
    leak_jobs[run_in] = app.job(leak_descriptors, name=f"leak {run_in}", run_in=run_in, retries=0)
    read_jobs[run_in] = app.job(read_file, name=f"read {run_in}", run_in=run_in, retries=0)


if __name__ == "__main__":
    app.run(grace=3)
