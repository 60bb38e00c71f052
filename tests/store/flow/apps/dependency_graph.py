"""Three jobs, of which two read the results of their prerequisites."""

from decimal import Decimal

from stoker import Stoker, current
from support.app_helpers import load_config

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.job
def get_price(index: int) -> Decimal:
    return Decimal(index) / 10


@app.job
async def sum_prices() -> Decimal:
    return sum(parent.result for parent in await current().aprerequisites())


@app.job(run_in="process")
def build_report() -> str:
    return " ".join(f"{parent.name}={parent.result}" for parent in current().prerequisites())
