"""A job that records how many rows of the table `changes` it can see."""

from stoker import Stoker
from support.app_helpers import load_config, record_event
from support.databases import execute_sql

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.job
def sync():
    record_event("started", tenant="key")
    record_event("counted", row_count=execute_sql(config.url, "SELECT count(*) FROM changes")[0][0])
    record_event("ended", tenant="key")
