"""A job on a thread that outlives its timeout, with a provider that records its rollback."""

from stoker import Depends, Retry, Stoker, current
from support.app_helpers import load_config, record_event, wait_for_flag

config = load_config(__file__)
app = Stoker(config.url, **config.options)


def record_rollback():
    try:
        yield
    except Exception:
        record_event("rolled back")
        raise


@app.job(timeout=0.1, run_in="thread", retries=Retry(1, delay=0))
def outlive_timeout(_=Depends(record_rollback)):
    record_event("started")
    if current().attempt == 1:
        wait_for_flag("finish")
        record_event("returning", is_stopping=current().stopping)


app.on_alert(lambda alert: record_event(alert.kind))
