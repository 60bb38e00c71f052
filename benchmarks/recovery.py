"""Seconds from kill -9 until a recently started job starts again, with default settings: the worst of three rounds."""

import random
import signal
import time

import psutil

from benchmarks.harness import APPS_DIRECTORY, BACKENDS, create_project

ROUND_COUNT = 3
MAX_KILL_DELAY_SECONDS = 4  # A random delay puts the kill anywhere between two lease renewals.

# The machine of a second worker, if there is one. The killed worker is on machine "a".
CASES = {
    "the worker alone; its supervisor lives": None,
    "with a neighbour on the machine": "a",
    "to another machine": "b",
}


def measure_recovery_seconds(backend, second_worker_machine):
    with create_project(backend) as project:
        shop = project.install_app(APPS_DIRECTORY / "endless_job.py")
        shop.run_forever.enqueue()
        supervisor = project.start_worker(machine="a")
        (first_start,) = project.wait_for_events("started")
        if second_worker_machine:
            project.start_worker(machine=second_worker_machine).wait_until_started()
        time.sleep(random.uniform(0, MAX_KILL_DELAY_SECONDS))

        killed_at = time.monotonic()
        if second_worker_machine:
            supervisor.signal_process_tree(signal.SIGKILL)
        else:
            psutil.Process(first_start.pid).kill()
        second_start = project.wait_for_events("started", count=2)[1]
        return second_start.time - killed_at


def main():
    for label, second_worker_machine in CASES.items():
        columns = []
        for backend in BACKENDS:
            max_seconds = max(measure_recovery_seconds(backend, second_worker_machine) for _ in range(ROUND_COUNT))
            columns.append(f"{backend} {max_seconds:5.2f} ")
        print(f"  {label:42}", *columns, flush=True)
