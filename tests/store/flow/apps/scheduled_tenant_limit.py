"""Four frequent schedules of a job that is limited to one run for each tenant."""

import asyncio

from stoker import Every, Limit, Stoker
from support.app_helpers import load_config, record_event

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.job(limit=Limit(1, per="tenant"))
async def sync(tenant: str):
    record_event("started", tenant=tenant)
    await asyncio.sleep(0.003)
    record_event("ended", tenant=tenant)


for index in range(4):
    app.schedule(sync.bind("a"), Every(0.2), name=str(index), overlap="allow")
