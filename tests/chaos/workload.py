"""The jobs under chaos. Each has a unique `uid` argument that starts with the name of its app."""

import asyncio
import time
from types import SimpleNamespace

from chaos.journal import RunJournal
from stoker import Limit, Liveness, Retry, Stoker, current
from support.databases import open_connection

APP_NAMES = ("billing", "crm")
LEASE_SECONDS = 3
TENANT_LIMIT = 2
HEARTBEAT_INTERVAL_SECONDS = 0.05

journal = RunJournal()


async def finish_immediately(uid: str) -> str:
    return journal.record_heartbeat(uid, is_finished=True)


def fail_first_attempt(uid: str) -> str:
    journal.record_heartbeat(uid)
    if current().attempt == 1:
        raise ConnectionError
    return journal.record_heartbeat(uid, is_finished=True)


async def sleep_in_task(uid: str, heartbeat_count: int) -> str:
    for _ in range(heartbeat_count):
        journal.record_heartbeat(uid)
        await asyncio.sleep(HEARTBEAT_INTERVAL_SECONDS)
    return journal.record_heartbeat(uid, is_finished=True)


def sleep_in_thread(uid: str, heartbeat_count: int) -> str:
    # With a deadline, the job finishes right after a freeze, before its supervisor can kill it.
    deadline = time.monotonic() + heartbeat_count * HEARTBEAT_INTERVAL_SECONDS
    while time.monotonic() < deadline:
        journal.record_heartbeat(uid)
        time.sleep(HEARTBEAT_INTERVAL_SECONDS)
    return journal.record_heartbeat(uid, is_finished=True)


def sleep_in_process(uid: str, heartbeat_count: int) -> str:
    return sleep_in_thread(uid, heartbeat_count)


async def sleep_with_limit(uid: str, tenant: int) -> str:
    return await sleep_in_task(uid, 2)


async def sleep_with_key(uid: str) -> str:
    return await sleep_in_task(uid, 2)


async def record_tick(owner: str, schedule: str) -> str:
    uid = format_tick_uid(owner, schedule, current().scheduled_for.timestamp())
    return journal.record_heartbeat(uid, is_finished=True)


async def notify_version_1(uid: str) -> str:
    return await finish_immediately(uid)


async def notify_version_2(uid: str, channel: str = "email") -> str:
    return await finish_immediately(uid)


def format_tick_uid(app_name, schedule, scheduled_for):
    return f"{app_name}-{schedule}-{scheduled_for:.0f}"


def build_workload(url, app_name, version):
    """Return an app and its jobs by name. Version 2 adds a parameter to `notify`."""
    liveness = Liveness(renew_every=0.4, lease=LEASE_SECONDS, longest_lease=LEASE_SECONDS + 1)
    app = Stoker(url, name=app_name, liveness=liveness)

    def insert_payment(uid: str, heartbeat_count: int, open_heartbeat_count: int = 0) -> str:
        result = sleep_in_thread(uid, heartbeat_count)
        with open_connection(url) as connection:
            connection.execute(f"INSERT INTO payments VALUES ('{uid}', '{result}')")
            current().complete_in(connection, result)
            if open_heartbeat_count:
                sleep_in_thread(uid, open_heartbeat_count)
            connection.commit()
        return result

    def declare_job(function, **options):
        return app.job(function, retries=Retry(50, delay=0.1), **options)

    workload = SimpleNamespace(
        app=app,
        quick=declare_job(finish_immediately, name="quick"),
        probe=declare_job(finish_immediately, name="probe", queue="probes"),
        flaky=declare_job(fail_first_attempt, name="flaky"),
        slow_task=declare_job(sleep_in_task, name="slow_task"),
        slow_thread=declare_job(sleep_in_thread, name="slow_thread"),
        slow_process=declare_job(sleep_in_process, name="slow_process", run_in="process"),
        pay=declare_job(insert_payment, name="pay"),
        limited=declare_job(sleep_with_limit, name="limited", limit=Limit(TENANT_LIMIT, per="tenant")),
        keyed=declare_job(sleep_with_key, name="keyed"),
        notify=declare_job(notify_version_1 if version == 1 else notify_version_2, name="notify"),
    )
    tick_job = declare_job(record_tick, name="tick")
    for schedule in ("steady", "pausable"):
        app.schedule(tick_job.bind(app_name, schedule), "* * * * * *", name=schedule, overlap="allow")
    return workload
