"""Oban for Python, with a pool of ten connections."""

import oban
import oban.schema

from benchmarks.competitors.adapter import Adapter


@oban.worker()
class Job:
    async def process(self, job): ...


class ObanAdapter(Adapter):
    import_statement = "import oban"
    jobs_table = "oban_jobs"

    async def open(self):
        pool = await oban.Oban.create_pool(self.url, min_size=10, max_size=10)
        await oban.schema.install(pool)
        self.client = oban.Oban(pool=pool)

    def enqueue(self, index):
        return self.client.enqueue(Job.new({"n": index}))
