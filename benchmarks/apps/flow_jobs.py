"""No-op jobs: plain, with a limit, and with a rate."""

from stoker import Limit, Rate, Stoker
from support.app_helpers import load_config

config = load_config(__file__)
app = Stoker(config.url, **config.options)


async def do_nothing(n: int): ...


plain = app.job(do_nothing, name="plain")
limited = app.job(do_nothing, name="limited", limit=Limit(1, per="n"))
rate_limited = app.job(do_nothing, name="rate_limited", rate=Rate(1000, 1))
