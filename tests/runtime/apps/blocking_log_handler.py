"""A script that embeds a worker, with a log handler that blocks and a service that never stops."""

import asyncio
import logging

from stoker import Stoker
from support.app_helpers import async_wait_for_flag, load_config, record_event, wait_for_flag

config = load_config(__file__)
app = Stoker(config.url, **config.options)


class BlockingHandler(logging.Handler):
    def emit(self, record):
        wait_for_flag("unblock")
        record_event("log_record", message=record.getMessage())


@app.service
async def hang_at_stop():
    yield
    await asyncio.sleep(120)


async def main():
    logging.basicConfig(level="INFO", handlers=[BlockingHandler()])
    async with app.running(grace=1):
        pass
    record_event("stopped")
    await async_wait_for_flag("exit")


if __name__ == "__main__":
    asyncio.run(main())
