"""A script that enqueues incompressible jobs until the database rejects one."""

import os

from stoker import DatabaseError, Stoker, current
from support.app_helpers import load_config, record_event, wait_for_flag

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.job(retries=0)
def wait_for_named_flag(flag: str | None = None, padding: str = "") -> int:
    record_event("started", job_id=current().id)
    if flag is not None:
        wait_for_flag(flag)
    record_event("finished")
    return os.getpid()


if __name__ == "__main__":
    wait_for_flag("file_size_limited")
    try:
        while True:
            handle = wait_for_named_flag.enqueue("finish", padding=os.urandom(250_000).hex())
            record_event("acknowledged", job_id=handle.id)
    except DatabaseError as error:
        record_event("rejected", message=str(error))
