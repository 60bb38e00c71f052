"""A job that starts a subprocess, and then either returns or waits."""

import asyncio
import subprocess

from stoker import Stoker
from support.app_helpers import load_config, record_child

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.job
async def spawn_subprocess(should_wait: bool):
    record_child(subprocess.Popen(["sleep", "120"]).pid)
    if should_wait:
        await asyncio.sleep(120)
