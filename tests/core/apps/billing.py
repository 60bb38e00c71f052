"""A program that shares the job name `cleanup` with `crm.py`."""

from stoker import Stoker
from support.app_helpers import load_config

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.cron("@yearly")
def cleanup():
    return "invoices"


@app.job
def send_invoice(): ...
