"""An async job whose subtask calls `sys.exit`."""

import asyncio
import sys

from stoker import Stoker
from support.app_helpers import load_config

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.job(retries=0)
async def exit_in_subtask():
    async def call_exit():
        sys.exit(3)

    await asyncio.create_task(call_exit())
