"""Jobs that change or delete the working directory, and jobs that return it."""

import os
import tempfile
from pathlib import Path

from stoker import Stoker
from support.app_helpers import load_config

config = load_config(__file__)
app = Stoker(config.url, **config.options)


def modify_directory(action: str):
    if action == "change":
        os.chdir("/")
    elif action == "change and delete":
        with tempfile.TemporaryDirectory() as directory:
            os.chdir(directory)
    else:
        Path.cwd().rmdir()


modifying_jobs = [app.job(modify_directory, name=f"modify {run_in}", run_in=run_in) for run_in in (None, "process")]


@app.job(retries=0)
def get_directory() -> str:
    return str(Path.cwd())


@app.job(retries=0, run_in="process")
def get_child_directory() -> str:
    return str(Path.cwd())
