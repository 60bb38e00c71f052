"""A job whose pydantic argument accepts EUR and JPY."""

import pydantic

from stoker import Stoker
from support.app_helpers import load_config

config = load_config(__file__)
app = Stoker(config.url, **config.options)

CURRENCIES = ["EUR", "JPY"]


class Price(pydantic.BaseModel):
    currency: str

    @pydantic.field_validator("currency")
    @classmethod
    def check_currency(cls, value):
        if value not in CURRENCIES:
            raise ValueError("unknown currency")
        return value


@app.job
def charge(price: Price):
    return price.currency
