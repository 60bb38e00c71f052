"""A script that includes `process_job_group`, and checks that its job runs in another process."""

import os

import process_job_group

from stoker import Stoker

app = Stoker()
app.include(process_job_group.jobs)

if __name__ == "__main__":
    handle = process_job_group.get_pid.enqueue()
    app.run(burst=True)
    assert handle.result(0) != os.getpid()
