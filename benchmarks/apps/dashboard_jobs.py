"""50 jobs in five queues, and 1,000 schedules."""

from stoker import Stoker
from support.app_helpers import load_config

config = load_config(__file__)
app = Stoker(config.url, **config.options)

jobs = [app.job(lambda n, customer: None, name=f"job{index}", queue=f"queue{index % 5}") for index in range(50)]
for index in range(1000):
    app.schedule(jobs[0].bind(index, ""), "0 0 1 1 *", name=f"tenant{index}")
