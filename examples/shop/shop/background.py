"""The Stoker app, with the in-memory background work that each process runs."""

import asyncio
import logging

from sqlalchemy import func, select
from sqlalchemy.ext.asyncio import AsyncSession

from shop.jobs import jobs
from shop.models import Order
from shop.providers import DATABASE_URL, get_session, services
from stoker import Alert, Depends, Stoker

app = Stoker(DATABASE_URL, name="shop", timezone="Asia/Tokyo")
app.include(services, jobs)

previews = app.channel("previews", capacity=100, consumers=3)
rendered_previews: dict[str, str] = {}
metrics: dict[str, int] = {}


async def make_preview(sku: str) -> None:
    """A preview can be rendered again at any time, so it goes through a channel instead of a durable job."""
    await asyncio.sleep(0.05)
    rendered_previews[sku] = f"A picture of a {sku}"


@app.periodic(30)
async def collect_metrics(db: AsyncSession = Depends(get_session)) -> None:
    metrics["unpaid_orders"] = await db.scalar(select(func.count()).where(~Order.paid)) or 0


@app.on_alert
def page_someone(alert: Alert) -> None:
    logging.getLogger("shop.pager").critical("%s: %s", alert.kind, alert.message)
