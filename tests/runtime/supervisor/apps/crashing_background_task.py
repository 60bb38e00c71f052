"""A background task that exits the process with code 7 shortly after it starts."""

import asyncio
import os

from stoker import Stoker
from support.app_helpers import load_config

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.background
async def exit_process():
    await asyncio.sleep(0.1)
    os._exit(7)
