"""A job that saves a checkpoint after each of six pages, and waits for a flag before each batch."""

import time

from stoker import Stoker, current
from support.app_helpers import is_flag_set, load_config, record_event

config = load_config(__file__)
app = Stoker(config.url, **config.options)

PAGE_COUNT = 6
PAGES_PER_BATCH = 2


@app.job(retries=0, run_in=config.parameters["run_in"])
def export_pages():
    first_page = current().last_checkpoint or 0
    for page in range(first_page, PAGE_COUNT):
        while not is_flag_set(f"batch {page // PAGES_PER_BATCH}"):
            record_event("waiting", page=page)
            time.sleep(0.05)
            if current().stopping:
                return
        record_event("exported", page=page)
        current().checkpoint(page + 1)
