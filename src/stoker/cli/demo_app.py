"""The application that `stoker demo` runs."""

import asyncio
import os
import time
from decimal import Decimal

from stoker import Retry, Stoker, current

app = Stoker(name="shop")

PAGE_COUNT = 40


@app.job
async def send_receipt(order: int, total: Decimal) -> str:
    await asyncio.sleep(0.2)
    return f"order {order}: {total} EUR"


@app.job(retries=Retry(3, delay=1))
def charge_card(order: int) -> str:
    if current().attempt == 1:
        raise ConnectionError("the payment gateway did not answer")
    return f"order {order} is paid"


@app.job
def export_catalogue() -> list[int]:
    """Return the ids of the processes that ran this job."""
    run = current()
    checkpoint: tuple[int, list[int]] = run.last_checkpoint or (0, [])
    page, process_ids = checkpoint
    process_ids.append(os.getpid())
    while page < PAGE_COUNT:
        time.sleep(0.1)
        page += 1
        run.checkpoint([page, process_ids])
        run.progress(page, PAGE_COUNT)
        if page == PAGE_COUNT // 2 and len(process_ids) == 1:
            time.sleep(3600)  # Block, so that the demo kills this worker mid-export even on a slow machine.
    return process_ids


@app.cron("* * * * * *")
def check_stock() -> None:
    pass
