"""A periodic task and no jobs, so that the app needs no database."""

from stoker import Stoker
from support.app_helpers import load_config

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.periodic(1)
def do_nothing(): ...
