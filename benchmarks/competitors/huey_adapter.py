"""huey, on SQLite with durable commits."""

from huey import SqliteHuey

from benchmarks.competitors.adapter import Adapter, record_start

POLL_INTERVAL_SECONDS = 0.01


class HueyAdapter(Adapter):
    jobs_table = "task"

    def __init__(self, url, options):
        super().__init__(url, options)
        self.huey = SqliteHuey(filename=url.removeprefix("sqlite:///"), fsync=True, results=False, timeout=60)
        self.enqueue = self.huey.task()(record_start)

    def enqueue_many(self, indexes):
        for index in indexes:
            self.enqueue(index)

    def run_worker(self):
        consumer = self.huey.create_consumer(
            workers=self.options.concurrency, initial_delay=POLL_INTERVAL_SECONDS, max_delay=POLL_INTERVAL_SECONDS
        )
        consumer.run()
