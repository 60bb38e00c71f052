"""A command with four children: plain, ignoring SIGTERM, in its own session, and orphaned in its own session."""

import os

from stoker import Stoker
from support.app_helpers import load_config

config = load_config(__file__)
app = Stoker(config.url, **config.options)

SCRIPT = """
    sleep 600 & echo $! >> pids
    (trap '' TERM; exec sleep 600) & echo $! >> pids
    setsid sleep 600 & echo $! >> pids
    (setsid sleep 600 & echo $! >> pids)
    echo $$ >> pids; echo waiting; wait
"""
TIMEOUT_SECONDS = float(os.environ.get("TEST_TIMEOUT_SECONDS", 600))

spawn_tree = app.command("spawn_tree", SCRIPT, retries=0, timeout=TIMEOUT_SECONDS)
