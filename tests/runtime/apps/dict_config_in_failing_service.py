"""A service that calls `dictConfig` and then fails to start."""

import logging
import logging.config

from stoker import Stoker
from support.app_helpers import load_config

config = load_config(__file__)
app = Stoker(config.url, **config.options)


def configure_logging():
    handlers = {"stderr": {"class": "logging.StreamHandler"}}
    root = {"level": "INFO", "handlers": ["stderr"]}
    logging.config.dictConfig({"version": 1, "handlers": handlers, "root": root})


@app.service
def release_client():
    configure_logging()
    raise RuntimeError("API_KEY is not set")
