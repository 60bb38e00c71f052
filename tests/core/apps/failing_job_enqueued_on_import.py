"""Enqueues a failing job whenever it is imported."""

from stoker import Stoker
from support.app_helpers import load_config

config = load_config(__file__)
app = Stoker(config.url, **config.options)

app.job(lambda: 1 / 0, name="fail", retries=0).enqueue()
