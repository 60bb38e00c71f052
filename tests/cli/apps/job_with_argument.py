"""One job that takes an argument and does nothing."""

from stoker import Stoker
from support.app_helpers import load_config

config = load_config(__file__)
app = Stoker(config.url, **config.options)

work = app.job(lambda index: None, name="work")
