"""Jobs that run in child processes, and depend on one of two services."""

import ctypes
import os

from stoker import Depends, Stoker, current
from support.app_helpers import load_config, record_event, wait_for_flag

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.service
async def model():
    record_event("model started")
    yield "model"
    record_event("model stopped")


@app.service
def unused_service():
    record_event("unused service started")


def open_session(loaded_model=Depends(model)):
    yield f"session with {loaded_model}"


@app.job(run_in="process", retries=0)
def predict_sync(should_crash: bool = False, session=Depends(open_session)) -> tuple[int, int, str]:
    if should_crash:
        ctypes.string_at(0)  # Dereferences a null pointer.
    current().progress(1, 2)
    wait_for_flag("finish")
    return os.getpid(), current().id, session


@app.job(run_in="process")
async def predict_async(session=Depends(open_session)) -> tuple[int, int, str]:
    return os.getpid(), current().id, session


if __name__ == "__main__":
    app.run()
