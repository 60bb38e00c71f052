"""APScheduler, with its SQLAlchemy job store."""

import asyncio

from apscheduler.schedulers.background import BackgroundScheduler

from benchmarks.competitors.adapter import Adapter, record_start


class ApSchedulerAdapter(Adapter):
    def open(self):
        store = {"type": "sqlalchemy", "url": self.url.replace("postgresql", "postgresql+psycopg", 1)}
        self.scheduler = BackgroundScheduler(jobstores={"default": store}, job_defaults={"misfire_grace_time": None})
        self.scheduler.start(paused=True)

    def add_schedule(self, index, second):
        self.scheduler.add_job(record_start, "cron", [index], second=second)

    async def run_worker(self):
        self.scheduler.resume()
        await asyncio.Future()
