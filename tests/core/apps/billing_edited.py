"""`billing.py` with the same jobs, after an edit to the body of one."""

from stoker import Stoker
from support.app_helpers import load_config

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.cron("@yearly")
def cleanup():
    return "edited"


@app.job
def send_invoice(): ...
