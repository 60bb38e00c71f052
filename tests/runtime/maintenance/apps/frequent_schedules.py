"""Two frequent schedules that keep no history and record each tick."""

from stoker import Every, Stoker, current
from support.app_helpers import load_config, record_event

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.cron("* * * * * *", keep=False, overlap="allow", misfire="all")
async def record_cron_tick():
    record_event("cron_tick", scheduled_for=current().scheduled_for.timestamp())


@app.cron(Every(0.1), keep=False, overlap="allow", misfire="all")
def record_interval_tick():
    record_event("interval_tick", scheduled_for=current().scheduled_for.timestamp())
