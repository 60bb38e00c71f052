"""One function as three jobs: limited to three runs for each tenant, limited to one, and unlimited."""

import asyncio

from stoker import Limit, Stoker
from support.app_helpers import async_wait_for_flag, load_config, record_event

config = load_config(__file__)
app = Stoker(config.url, **config.options)


async def sync_tenant(tenant: str, index: int = 0, flag: str | None = None):
    record_event("started", tenant=tenant, index=index)
    await asyncio.sleep(0.003)
    if flag:
        await async_wait_for_flag(flag)
    record_event("ended", tenant=tenant, index=index)


limit_three = app.job(sync_tenant, name="limit_three", limit=Limit(3, per="tenant"))
limit_one = app.job(sync_tenant, name="limit_one", limit=Limit(1, per="tenant"))
unlimited = app.job(sync_tenant, name="unlimited")
