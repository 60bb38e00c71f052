"""A job that measures its queue latency, and a task that periodically records the percentiles."""

import time

from stoker import Retry, Stoker, current
from support.app_helpers import load_config, record_event

config = load_config(__file__)
app = Stoker(config.url, **config.options)

latencies: list[float] = []


@app.job(retries=Retry(1, delay=0.1))
async def record_latency(enqueued_at: float, fails_once: bool):
    if current().attempt == 1:
        latencies.append(time.monotonic() - enqueued_at)
        if fails_once:
            raise ValueError


@app.periodic(config.parameters["report_interval_seconds"])
async def report_latency():
    if latencies:
        latencies.sort()
        count = len(latencies)
        record_event("latency", median_seconds=latencies[count // 2], p99_seconds=latencies[count * 99 // 100])
        latencies.clear()
