"""Microseconds that `app.wrap` adds to a request, and that a scope with two generator providers adds to a job."""

import asyncio
import contextvars
import time
from statistics import median

import uvloop

from stoker import Depends, Stoker
from stoker.runtime.execution.invocation import call_async, call_sync
from stoker.runtime.execution.run import ExecutionContext, Run
from stoker.runtime.leases.shared_state import SharedWorkerState
from stoker.store.models import ClaimedJob

CALLS_PER_ROUND = 50_000
ROUND_COUNT = 5


async def measure_microseconds(async_function):
    """Return the duration of one call, as the median over the rounds."""
    durations = []
    for _ in range(ROUND_COUNT):
        started_at = time.perf_counter()
        for _ in range(CALLS_PER_ROUND):
            await async_function()
        durations.append((time.perf_counter() - started_at) / CALLS_PER_ROUND * 1e6)
    return median(durations)


async def handle_request(scope, receive, send):
    """A minimal ASGI application."""
    if scope["type"] == "http":
        await send({"type": "http.response.start", "status": 200, "headers": []})
        await send({"type": "http.response.body", "body": b"ok"})


async def discard_message(message): ...


async def measure_wrapper_overhead():
    wrapped = Stoker().wrap(handle_request)
    lifespan_events = asyncio.Queue()
    lifespan_replies = asyncio.Queue()
    lifespan_task = asyncio.create_task(wrapped({"type": "lifespan"}, lifespan_events.get, lifespan_replies.put))
    lifespan_events.put_nowait({"type": "lifespan.startup"})
    await lifespan_replies.get()

    scope = {"type": "http", "path": "/orders/7", "root_path": ""}
    wrapped_duration = await measure_microseconds(lambda: wrapped(scope, None, discard_message))
    baseline_duration = await measure_microseconds(lambda: handle_request(scope, None, discard_message))

    lifespan_events.put_nowait({"type": "lifespan.shutdown"})
    await lifespan_task
    return wrapped_duration - baseline_duration


async def get_async_connection():
    yield 1


async def get_async_session(connection=Depends(get_async_connection)):
    yield 2


def get_sync_connection():
    yield 1


def get_sync_session(connection=Depends(get_sync_connection)):
    yield 2


async def async_job(): ...
async def async_job_with_scope(session=Depends(get_async_session)): ...
def sync_job(): ...
def sync_job_with_scope(session=Depends(get_sync_session)): ...


async def measure_invocation(function):
    """Return the microseconds that a worker takes to call `function` as a job, with no database."""
    app = Stoker()
    definition = app.job(function).definition
    context = ExecutionContext(
        providers=app.context.registry.providers,
        loop=asyncio.get_running_loop(),
        context_variables=contextvars.Context(),
        get_store=app.context.store_provider.get_store,
        stop_flag=SharedWorkerState.create_local(),
    )
    job = ClaimedJob(id=1, claim_number=1, attempt=1, name=definition.name, args="{}", due_at=0)
    run = Run(job, definition, context, worker_id=1)

    async def invoke_job():
        outcome = await call_async(run) if definition.is_async else call_sync(run)
        assert outcome.kind == "succeeded"

    return await measure_microseconds(invoke_job)


async def measure_scope_overhead(job_with_scope, baseline_job):
    return await measure_invocation(job_with_scope) - await measure_invocation(baseline_job)


def main():
    print(f"  wrapper {uvloop.run(measure_wrapper_overhead()):.1f}")
    async_overhead = uvloop.run(measure_scope_overhead(async_job_with_scope, async_job))
    sync_overhead = uvloop.run(measure_scope_overhead(sync_job_with_scope, sync_job))
    print(f"  scope of an async job {async_overhead:.1f}, of a def job {sync_overhead:.1f}")
