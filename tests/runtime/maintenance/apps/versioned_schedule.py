"""A job that is scheduled every second with the parameter `version` as its argument, unless that is None."""

from stoker import Stoker
from support.app_helpers import load_config, record_event

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.job
def record_tick(version: str):
    record_event("tick", version=version)


if config.parameters["version"] is not None:
    app.schedule(record_tick.bind(config.parameters["version"]), "* * * * * *")
