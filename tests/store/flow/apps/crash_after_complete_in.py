"""A limited job that commits `complete_in`, and then optionally exits the process."""

import os

from stoker import Limit, Stoker, current
from support.app_helpers import load_config
from support.databases import open_connection

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.job(limit=Limit(1))
def pay(should_crash: bool):
    with open_connection(config.url) as connection:
        current().complete_in(connection)
        connection.commit()
    if should_crash:
        os._exit(1)
