"""Durable jobs and schedules. Jobs survive a restart, and each tick runs once however many instances there are."""

import sys
from datetime import timedelta
from pathlib import Path

from sqlalchemy import func, select, update
from sqlalchemy.ext.asyncio import AsyncSession

from shop.models import Order, Product
from shop.providers import Mailer, get_mailer, get_session
from stoker import Depends, JobGroup, Retry, current

jobs = JobGroup()
OWNER_EMAIL = "owner@example.com"
LOW_STOCK_THRESHOLD = 5
PAYMENT_TIMEOUT = timedelta(minutes=30)


@jobs.job
async def send_receipt(
    order_id: int, db: AsyncSession = Depends(get_session), send_mail: Mailer = Depends(get_mailer)
) -> None:
    order = await db.get_one(Order, order_id)
    send_mail(order.email, f"Thank you for order {order.id}: {order.yen:,} yen.")


@jobs.cron("0 0 2 * * ?", tz="Asia/Tokyo", retries=Retry(3, delay=300), disable_after=1)
async def sales_report(db: AsyncSession = Depends(get_session), send_mail: Mailer = Depends(get_mailer)) -> int:
    """Mail the sales of the 24 hours before the tick, however late the job starts."""
    period_end = current().scheduled_for.timestamp()
    period_start = period_end - timedelta(days=1).total_seconds()
    query = select(func.sum(Order.yen)).where(Order.placed_at >= period_start, Order.placed_at < period_end)
    total_yen = await db.scalar(query) or 0
    send_mail(OWNER_EMAIL, f"Sales: {total_yen:,} yen.")
    return total_yen


@jobs.cron("@hourly")
async def check_stock(db: AsyncSession = Depends(get_session), send_mail: Mailer = Depends(get_mailer)) -> None:
    query = select(Product.sku).where(Product.stock <= LOW_STOCK_THRESHOLD)
    if low_stock_skus := (await db.scalars(query)).all():
        send_mail(OWNER_EMAIL, f"Running low: {', '.join(low_stock_skus)}.")


@jobs.cron("*/5 * * * *")
async def find_unpaid(db: AsyncSession = Depends(get_session)) -> None:
    """Marking an order and enqueueing its reminder commit together, so each order gets exactly one job."""
    cutoff = (current().scheduled_for - PAYMENT_TIMEOUT).timestamp()
    statement = update(Order).where(~Order.paid, ~Order.reminded, Order.placed_at < cutoff).values(reminded=True)
    for order_id, email in (await db.execute(statement.returning(Order.id, Order.email))).all():
        await send_reminder.using(tx=db).aenqueue(order_id, email)


@jobs.job(redact=["email"])
def send_reminder(order_id: int, email: str, send_mail: Mailer = Depends(get_mailer)) -> None:
    send_mail(email, f"Order {order_id} has not been paid yet.")


export = jobs.command(
    "legacy_export", [sys.executable, str(Path(__file__).parents[1] / "legacy_export.py")], timeout=3600
)
jobs.schedule(export, "30 3 * * *")
