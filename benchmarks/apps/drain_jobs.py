"""No-op jobs: async, sync, and 50 with realistic arguments."""

import dataclasses
import datetime
import decimal
import uuid

from stoker import Stoker
from support.app_helpers import load_config

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@dataclasses.dataclass
class OrderLine:
    sku: str
    price: decimal.Decimal


@app.job
async def async_noop(n: int): ...


@app.job
def sync_noop(n): ...


async def process_order(n: int, id: uuid.UUID, at: datetime.datetime, email: str, lines: list[OrderLine]): ...


order_jobs = [app.job(process_order, name=f"order{index}") for index in range(50)]


def bind_order(index):
    """Return a call with three order lines. The job and the priority vary with `index`."""
    job = order_jobs[index % len(order_jobs)].using(priority=index % 3)
    lines = [OrderLine(f"sku-{index}-{line_index}", decimal.Decimal("19.90")) for line_index in range(3)]
    return job.bind(index, uuid.uuid4(), datetime.datetime.now(datetime.UTC), f"customer{index}@example.com", lines)
