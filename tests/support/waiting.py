"""Polls for conditions, so that no test depends on a fixed sleep."""

import asyncio
import time

# Generous, because the timeout only ends a test that has already failed.
DEFAULT_TIMEOUT_SECONDS = 60
_POLL_INTERVAL_SECONDS = 0.02
_ASYNC_POLL_INTERVAL_SECONDS = 0.01


def wait_until(condition, timeout=DEFAULT_TIMEOUT_SECONDS):
    """Call `condition` until its result is truthy, and return that result."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after timeout={timeout} seconds"
        time.sleep(_POLL_INTERVAL_SECONDS)
    return result


async def async_wait_until(condition, timeout=DEFAULT_TIMEOUT_SECONDS):
    """The async variant of `wait_until`. With `timeout=None`, wait indefinitely."""
    async with asyncio.timeout(timeout):
        while not (result := condition()):
            await asyncio.sleep(_ASYNC_POLL_INTERVAL_SECONDS)
    return result


def wait_until_finished(app, handle):
    """Wait until the job has succeeded, failed or been cancelled, and return its record."""

    def get_finished_job():
        job = app.jobs.get(handle.id)
        return job if job.finished_at else None

    return wait_until(get_finished_job)
