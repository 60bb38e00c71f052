"""The app that the pytest setting `stoker_app` names in `plugin_usage.py`."""

from stoker import Stoker

app = Stoker()


@app.job
def return_seven():
    return 7
