"""A job that always aborts, and an alert handler that records each alert's count."""

from stoker import Abort, Alert, Stoker
from support.app_helpers import load_config, record_event

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.job(retries=0)
async def abort_job():
    raise Abort("invalid input")


@app.on_alert
async def record_alert(alert: Alert):
    record_event("alert", kind=alert.kind, count=alert.count)
