"""Stoker, with an embedded worker."""

import asyncio

from benchmarks.competitors.adapter import Adapter, record_start
from stoker import Stoker


def run_in_thread(n: int):
    record_start(n)


async def run_in_task(n: int):
    record_start(n)


class StokerAdapter(Adapter):
    import_statement = "from stoker import Stoker"
    jobs_table = "stoker.jobs"

    def __init__(self, url, options):
        super().__init__(url, options)
        self.app = Stoker(url)
        function = run_in_thread if options.use_threads else run_in_task
        self.job = self.app.job(function, name="job", keep=options.keep_history)

    def enqueue(self, index, delay=0):
        job = self.job.using(delay=delay) if delay else self.job
        return job.enqueue(index) if self.options.is_blocking else job.aenqueue(index)

    def enqueue_many(self, indexes):
        return self.app.aenqueue_many(map(self.job.bind, indexes))

    def add_schedule(self, index, second):
        self.app.schedule(self.job.bind(index), f"{second} * * * * *", name=f"schedule{index}")

    async def run_worker(self):
        async with self.app.running(concurrency=self.options.concurrency):
            await asyncio.Future()
