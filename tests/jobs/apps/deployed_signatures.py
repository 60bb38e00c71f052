"""The version of two jobs that stored jobs and schedules were written for."""

from stoker import Stoker
from support.app_helpers import load_config

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.job(redact=["token"])
def send(address: str, token: str): ...


@app.job
def retired(): ...
