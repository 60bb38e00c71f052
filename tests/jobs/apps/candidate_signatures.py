"""The version after `deployed_signatures.py`: one parameter has another type, and one job is gone."""

from stoker import Stoker
from support.app_helpers import load_config

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.job
def send(address: str, token: int): ...
