"""Jobs per second enqueued or run through each interface, with a 20-byte argument and with a 100 kB argument."""

import asyncio
import json
import os
import subprocess
import time
from functools import partial

import sqlalchemy

from benchmarks.harness import APPS_DIRECTORY, BACKENDS, create_project, measure_drain_rate, start_dashboard
from support.databases import open_connection
from support.programs import BIN_DIRECTORY

SMALL_PAYLOAD = "x" * 20
LARGE_PAYLOAD = [{"id": index, "name": f"customer {index}", "tags": ["a", "b"]} for index in range(2000)]
PAYLOADS = (SMALL_PAYLOAD, LARGE_PAYLOAD)
ENQUEUE_DURATION_SECONDS = 1
ENQUEUES_PER_LOOP_RUN = 20  # Amortizes the cost of entering the event loop.
BATCH_SIZE = 100
LARGE_PAYLOAD_JOB_COUNT = 1000


def measure_call_rate(function, jobs_per_call=1):
    """Call `function` repeatedly after one warm-up call, and return jobs per second."""
    function()
    started_at = time.monotonic()
    job_count = 0
    while time.monotonic() < started_at + ENQUEUE_DURATION_SECONDS:
        function()
        job_count += jobs_per_call
    return job_count / (time.monotonic() - started_at)


def measure_enqueue(project, shop, payload):
    return measure_call_rate(lambda: shop.task_job.enqueue(payload))


def measure_aenqueue(project, shop, payload):
    async def enqueue_jobs():
        for _ in range(ENQUEUES_PER_LOOP_RUN):
            await shop.task_job.aenqueue(payload)

    with asyncio.Runner() as runner:
        return measure_call_rate(lambda: runner.run(enqueue_jobs()), jobs_per_call=ENQUEUES_PER_LOOP_RUN)


def measure_enqueue_many(project, shop, payload):
    def enqueue_batch():
        shop.app.enqueue_many(shop.task_job.bind(payload) for _ in range(BATCH_SIZE))

    return measure_call_rate(enqueue_batch, jobs_per_call=BATCH_SIZE)


def measure_transactional_enqueue(project, shop, payload, connect):
    with connect(project.url) as connection:

        def enqueue_and_commit():
            shop.task_job.using(tx=connection).enqueue(payload)
            connection.commit()

        return measure_call_rate(enqueue_and_commit)


def open_sqlalchemy_connection(url):
    engine = sqlalchemy.create_engine(url.replace("postgresql", "postgresql+psycopg", 1), poolclass=sqlalchemy.NullPool)
    return engine.connect()


def measure_http_enqueue(project, shop, payload):
    with start_dashboard(project, "shop") as client:
        request = client.build_request("POST", "/api/jobs", json={"job": "task", "args": {"value": payload}})
        return measure_call_rate(lambda: client.send(request).raise_for_status())


def measure_cli_enqueue(project, shop, payload):
    def run_enqueue_command():
        project.run_cli("enqueue", "shop", "task", json.dumps({"value": payload}, separators=(",", ":")))

    return measure_call_rate(run_enqueue_command)


def run_django_producer(project, payload):
    """Replace the project's app with a Django project, and enqueue its task. Return the job count and the rate."""
    project.copy_module(APPS_DIRECTORY / "django_tasks.py", "shop")
    producer_path = project.copy_module(APPS_DIRECTORY / "django_producer.py", "producer")
    output = subprocess.check_output(
        [BIN_DIRECTORY / "python", producer_path],
        input=json.dumps(payload),
        cwd=project.directory,
        env=os.environ | {"STOKER_URL": project.url},
        text=True,
    )
    job_count, rate = output.split()
    return int(job_count), float(rate)


def measure_django_enqueue(project, shop, payload):
    _, enqueue_rate = run_django_producer(project, payload)
    return enqueue_rate


def measure_django_drain(project, shop, payload):
    job_count, _ = run_django_producer(project, payload)
    return measure_drain_rate(project, job_count)


def measure_drain(project, shop, payload, mode, job_count, log_level="warning"):
    """Drain the app's job for the execution mode `mode`. `job_count` applies to the small payload."""
    if payload is LARGE_PAYLOAD:
        job_count = LARGE_PAYLOAD_JOB_COUNT
    job = getattr(shop, f"{mode}_job")
    call = job.bind() if mode == "command" else job.bind(payload)
    shop.app.enqueue_many([call] * job_count)
    return measure_drain_rate(project, job_count, log_level)


# Each case takes the project, the app's module and the payload, and returns jobs per second.
CASES = {
    "enqueue": measure_enqueue,
    "aenqueue": measure_aenqueue,
    "enqueue_many, 100 at a time": measure_enqueue_many,
    "tx=, sqlite3 or psycopg, with its commit": partial(measure_transactional_enqueue, connect=open_connection),
    "tx=, SQLAlchemy, with its commit": partial(measure_transactional_enqueue, connect=open_sqlalchemy_connection),
    "a Django task in atomic()": measure_django_enqueue,
    "POST api/jobs": measure_http_enqueue,
    "stoker enqueue": measure_cli_enqueue,
    "run: async def": partial(measure_drain, mode="task", job_count=100_000),
    "run: async def, logged at info": partial(measure_drain, mode="task", job_count=30_000, log_level="info"),
    "run: def": partial(measure_drain, mode="thread", job_count=100_000),
    "run: a Django task": measure_django_drain,
    "run: in a process, with the pool's start": partial(measure_drain, mode="process", job_count=30_000),
    "run: a command": partial(measure_drain, mode="command", job_count=1000),
}


def measure_case(backend, case, payload):
    with create_project(backend) as project:
        shop = project.install_app(APPS_DIRECTORY / "execution_modes.py")
        shop.app.jobs.counts()  # Creates the schema.
        return case(project, shop, payload)


def main():
    for label, case in CASES.items():
        columns = []
        for backend in BACKENDS:
            rates = "; ".join(f"{measure_case(backend, case, payload):>7,.0f}" for payload in PAYLOADS)
            columns.append(f"{backend} {rates}")
        print(f"  {label:42}", *columns, sep="  ", flush=True)
