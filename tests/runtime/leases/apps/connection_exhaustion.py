"""A job that opens PostgreSQL connections until the server rejects one."""

import os
import threading

import psycopg

from stoker import Stoker, current
from support.app_helpers import load_config, record_event, wait_for_flag

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.job
def get_supervisor_pid() -> int:
    return os.getppid()


@app.job(retries=0)
def exhaust_connections():
    run = current()
    connections = [psycopg.connect(config.url)]
    run.checkpoint(0)
    connections[0].execute("SELECT FROM stoker.jobs WHERE id = %s FOR UPDATE", [run.id])
    # This checkpoint blocks on the row lock, and so occupies the store's connection.
    threading.Thread(target=run.checkpoint, args=[1]).start()
    try:
        while True:
            connections.append(psycopg.connect(config.url))
    except psycopg.OperationalError:
        record_event("exhausted")
        wait_for_flag("finish")
    connections[0].rollback()
