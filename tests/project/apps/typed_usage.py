"""Each line that ends in `# rejected` must be an error for both checkers, and no other line."""

from collections.abc import AsyncIterator
from datetime import date
from typing import assert_type

from stoker import Depends, Handle, JobGroup, Stoker

app = Stoker()
group = JobGroup()


@app.service
async def cache() -> AsyncIterator[dict[str, int]]:
    yield {}


@app.job
def render_report(day: date, copies: int = 1) -> str:
    return str(day) * copies


@group.job(queue="mail")
async def send_receipt(order_id: int, prices: dict[str, int] = Depends(cache)) -> list[int]:
    return [order_id, len(prices)]


@app.cron("0 2 * * *", retries=1, tz="Asia/Tokyo")
def compute_total() -> float:
    return 0


@app.remote(queue="reports")
def export_remotely(day: date) -> bytes:
    raise NotImplementedError


async def use_correctly() -> None:
    assert_type(render_report.enqueue(date.max).result(), str)
    assert_type(render_report(date.max), str)
    assert_type(send_receipt.using(delay=5).enqueue(7), Handle[list[int]])
    assert_type(await (await send_receipt.aenqueue(7)).aresult(), list[int])
    assert_type(app.enqueue_many([send_receipt.bind(7)])[0].result(), list[int])
    assert_type(compute_total.enqueue().result(), float)
    assert_type(export_remotely.enqueue(date.max).result(), bytes)
    assert_type(cache.get(), dict[str, int])


async def use_incorrectly() -> None:
    render_report.enqueue("today")  # rejected
    await send_receipt.aenqueue("7")  # rejected
    render_report.bind(date.max, copies="2")  # rejected
    render_report.enqueue()  # rejected
    export_remotely.enqueue()  # rejected
    render_report.using(dealy=5)  # rejected
    app.job(retrys=3)  # rejected
    app.cron("0 2 * * *", timezone="UTC")  # rejected
    send_receipt.aenqueue(7)  # rejected
    render_report.enqueue(date.max).aresult()  # rejected
    app.jobs.acancel(7)  # rejected
