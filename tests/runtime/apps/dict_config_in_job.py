"""Calls `dictConfig` from a service and again from a failing job."""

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


app.service(configure_logging)


@app.job(retries=0)
def log_and_fail():
    logging.info("message from the job")
    configure_logging()
    raise ValueError("bad input")
