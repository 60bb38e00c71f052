"""A job that holds a PostgreSQL transaction for longer than the lease, and an alert handler."""

import time

import psycopg

from stoker import Stoker
from support.app_helpers import load_config, record_event

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.job
def hold_transaction():
    record_event("started")
    with psycopg.connect(config.url) as connection:
        connection.execute("SELECT pg_sleep(0)")
        time.sleep(2.5)  # The lease lasts 2 seconds.


@app.on_alert
def record_alert(alert):
    record_event("alert", kind=alert.kind, message=alert.message)
