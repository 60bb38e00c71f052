"""pgqueuer, with its asyncpg driver."""

import asyncio
from datetime import timedelta

import asyncpg
import pgqueuer

from benchmarks.competitors.adapter import Adapter, record_start


class PgQueuerAdapter(Adapter):
    jobs_table = "pgqueuer"

    async def open(self):
        self.queries = await self._connect()
        await self.queries.install()

    def enqueue(self, index, delay=0):
        execute_after = timedelta(seconds=delay) if delay else None
        return self.queries.enqueue("job", str(index).encode(), execute_after=execute_after)

    def enqueue_many(self, indexes):
        entrypoints = ["job"] * len(indexes)
        payloads = [str(index).encode() for index in indexes]
        priorities = [0] * len(indexes)
        return self.queries.enqueue(entrypoints, payloads, priorities)

    async def run_worker(self):
        manager = pgqueuer.QueueManager(await self._connect())

        @manager.entrypoint("job")
        async def run_job(job):
            index = int(job.payload)
            if self.options.use_threads:
                await asyncio.to_thread(record_start, index)
            else:
                record_start(index)

        # pgqueuer rejects a `batch_size` of more than half of `max_concurrent_tasks`.
        concurrency = self.options.concurrency
        await manager.run(batch_size=concurrency // 2, max_concurrent_tasks=concurrency)

    async def _connect(self):
        """Use one connection, because a pool would add a round trip to each call."""
        return pgqueuer.Queries(pgqueuer.AsyncpgDriver(await asyncpg.connect(self.url)))
