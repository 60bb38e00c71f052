"""A job group with no app, whose job runs in a child process."""

import os

from stoker import JobGroup

jobs = JobGroup()


@jobs.job(run_in="process")
def get_pid() -> int:
    return os.getpid()
