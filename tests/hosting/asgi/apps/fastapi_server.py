"""A FastAPI application with jobs, wrapped with the parameter `wrap_options`.

The parameter `failure` selects a component that raises: "lifespan", "service" or "critical_task".
"""

import asyncio
import contextlib

import fastapi
from fastapi.responses import PlainTextResponse, StreamingResponse

from stoker import Stoker
from support.app_helpers import JOURNAL_FILE_NAME, async_wait_for_flag, load_config, record_event, wait_for_flag

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.service
async def database():
    record_event("started", component="database")
    yield
    record_event("stopped", component="database")


async def open_session(_=fastapi.Depends(database)):
    record_event("session opened")
    try:
        yield
    finally:
        record_event("session closed")


@contextlib.asynccontextmanager
async def lifespan(api):
    record_event("started", component="lifespan")
    yield {"greeting": "hello"}
    record_event("stopped", component="lifespan")


api = fastapi.FastAPI(lifespan=lifespan, default_response_class=PlainTextResponse)


@app.job
async def await_flag(flag: str, session=fastapi.Depends(open_session)):
    record_event("job started")
    await async_wait_for_flag(flag)


@app.on_stopping
async def deregister():
    record_event("deregistering")
    await async_wait_for_flag("deregistered")


@api.get("/")
async def get_greeting(request: fastapi.Request):
    return request.state.greeting


@api.get("/slow")
async def respond_slowly(session=fastapi.Depends(open_session)):
    record_event("request started")
    await async_wait_for_flag("finish")
    return "x" * 100_000


@api.get("/blocking")
def block_thread():
    record_event("request started")
    wait_for_flag("never")


@app.job
async def block_event_loop():
    record_event("job started")
    wait_for_flag("never")


@api.get("/enqueue")
async def enqueue_job():
    await asyncio.sleep(0.05)
    handle = await await_flag.aenqueue(JOURNAL_FILE_NAME)  # This flag is always set.
    return str(handle.id)


@api.get("/stream")
async def stream_endlessly():
    async def generate_chunks():
        while True:
            yield "chunk"
            await asyncio.sleep(0.05)

    return StreamingResponse(generate_chunks())


@api.websocket("/socket")
async def hold_websocket(websocket: fastapi.WebSocket):
    await websocket.accept()
    await websocket.receive_text()


async def crash_on_flag():
    await async_wait_for_flag("crash")
    raise ConnectionError("consumer crashed")


@contextlib.asynccontextmanager
async def crashing_lifespan(api):
    async with asyncio.TaskGroup() as group:
        group.create_task(crash_on_flag())
        yield


async def connect_to_broker():
    await asyncio.sleep(0.5)
    raise ConnectionError("broker is unreachable")


match config.parameters["failure"]:
    case "lifespan":
        api = fastapi.FastAPI(lifespan=crashing_lifespan)
    case "service":
        app.service(connect_to_broker)
    case "critical_task":
        app.background(critical=True)(connect_to_broker)

asgi = app.wrap(api, **config.parameters["wrap_options"])
