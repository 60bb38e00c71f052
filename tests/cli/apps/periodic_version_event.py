"""A periodic task that records an event, whose name the test edits."""

from stoker import Stoker
from support.app_helpers import load_config, record_event

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.periodic(0.05)
def record_version():
    record_event("original_version")
