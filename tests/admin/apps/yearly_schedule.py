"""One schedule that is not due during a test."""

from stoker import Stoker
from support.app_helpers import load_config

config = load_config(__file__)
app = Stoker(config.url, **config.options)

app.cron("0 0 1 1 *")(lambda: None)
