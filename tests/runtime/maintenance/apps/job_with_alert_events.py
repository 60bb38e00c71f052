"""A job and an alert handler that each record an event."""

from stoker import Stoker
from support.app_helpers import load_config, record_event

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.job
def record_run():
    record_event("ran")


@app.on_alert
def record_alert(alert):
    record_event("alert", kind=alert.kind, message=alert.message)
