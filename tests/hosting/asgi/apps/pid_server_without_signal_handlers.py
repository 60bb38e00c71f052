"""A script that serves a wrapped ASGI application with uvicorn's signal handlers disabled."""

import contextlib
import os
import sys

from stoker import Stoker
from support.app_helpers import async_wait_for_flag, load_config, record_event

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.job
async def await_finish_flag():
    record_event("job started")
    await async_wait_for_flag("finish")


@app.on_stopping
async def record_stop():
    record_event("stopping")


async def respond_with_pid(scope, receive, send):
    assert scope["type"] == "http"
    await send({"type": "http.response.start", "status": 200, "headers": []})
    await send({"type": "http.response.body", "body": str(os.getpid()).encode()})


asgi = app.wrap(respond_with_pid, delay=0, grace=600, concurrency=1)


if __name__ == "__main__":
    import uvicorn

    class ServerWithoutSignalHandlers(uvicorn.Server):
        capture_signals = contextlib.nullcontext

    port = int(sys.argv[1])
    ServerWithoutSignalHandlers(uvicorn.Config(asgi, host="127.0.0.1", port=port)).run()
