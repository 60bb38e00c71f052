"""A job whose dataclass argument accepts EUR and JPY."""

import dataclasses

from stoker import Stoker
from support.app_helpers import load_config

config = load_config(__file__)
app = Stoker(config.url, **config.options)

CURRENCIES = ["EUR", "JPY"]


@dataclasses.dataclass
class Price:
    currency: str

    def __post_init__(self):
        if self.currency not in CURRENCIES:
            raise ValueError("unknown currency")


@app.job
def charge(price: Price):
    return price.currency
