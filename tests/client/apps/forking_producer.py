"""A script that enqueues jobs, forks, and enqueues more from each child."""

import asyncio
import os
import sys

from stoker import Stoker
from support.app_helpers import load_config, record_event, wait_for_flag

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.job
def work(number: int): ...


def enqueue_from_child(first_number):
    """Enqueue 100 consecutive numbers, about half of them after the parent has exited."""
    for offset in range(50):
        work.enqueue(first_number + offset)
        asyncio.run(work.aenqueue(first_number + 50 + offset))
        if offset == 25:
            wait_for_flag("parent_exited")
    record_event("child_finished")


if __name__ == "__main__":
    work.enqueue(0)
    asyncio.run(work.aenqueue(1))
    for first_number in (100, 200, 300):
        if os.fork() == 0:
            enqueue_from_child(first_number)
            sys.exit()
    work.enqueue(2)
