"""An async job and a sync job. When a worker stops, it records the arguments of the jobs that it ran."""

from stoker import Stoker
from support.app_helpers import load_config, record_event

config = load_config(__file__)
app = Stoker(config.url, **config.options)

processed_indexes = []


@app.service
def record_indexes_at_stop():
    yield
    record_event("worker_stopped", indexes=processed_indexes)


@app.job
async def in_task(index: int):
    processed_indexes.append(index)


@app.job
def in_thread(index: int):
    processed_indexes.append(index)
