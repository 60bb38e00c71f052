"""One job, for the stored schedules to refer to."""

from stoker import Stoker
from support.app_helpers import load_config

config = load_config(__file__)
app = Stoker(config.url, **config.options)

report = app.job(lambda tenant: None, name="report")
