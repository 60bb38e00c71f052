"""A program that shares the job name `cleanup` with `billing.py`."""

from stoker import Stoker
from support.app_helpers import load_config

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.cron("@monthly")
def cleanup():
    return "contacts"


@app.job
def sync_contacts(): ...
