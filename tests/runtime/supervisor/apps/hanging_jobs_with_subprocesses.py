"""Jobs that start a subprocess in a new session and then hold the GIL."""

import subprocess

from stoker import Stoker
from support.app_helpers import hold_gil, load_config, record_event, wait_for_flag

config = load_config(__file__)
app = Stoker(config.url, **config.options)


def spawn_and_hang():
    subprocess.Popen(["sleep", "600"], start_new_session=True)
    record_event("started")
    wait_for_flag("hang")
    record_event("hanging")
    hold_gil(600)


in_thread = app.job(spawn_and_hang, name="in_thread")
in_process = app.job(spawn_and_hang, name="in_process", run_in="process")
