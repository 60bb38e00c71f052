"""The target of `stoker run`, configured by the environment."""

import gc
import os
import threading
from pathlib import Path

from chaos.broken_fences import use_claim_counter_as_token
from chaos.journal import record_uptime
from chaos.workload import build_workload, journal
from stoker.runtime.worker.crash_isolation import CrashIsolation

directory = Path(os.environ["CHAOS_DIRECTORY"])
worker_index = int(os.environ["CHAOS_WORKER_INDEX"])
app = build_workload(os.environ["CHAOS_URL"], os.environ["CHAOS_APP"], int(os.environ["CHAOS_VERSION"])).app
journal.open(directory, worker_index, app.name)
if os.environ.get("CHAOS_OLD_FENCE"):
    use_claim_counter_as_token()


def emit_and_start_uptime_thread(kind, /, *arguments, **fields):
    if kind == "worker_started":
        # By design, a worker temporarily stops claiming while it runs a job that has five lost runs.
        (isolation,) = (instance for instance in gc.get_objects() if type(instance) is CrashIsolation)
        args = (directory, worker_index, app.stopping, lambda: isolation.blocks_claims)
        threading.Thread(target=record_uptime, args=args, daemon=True).start()
    emit_event(kind, *arguments, **fields)


# A listener would make the worker emit an event for each run, which it does not do by default.
emit_event = app.context.events.emit
app.context.events.emit = emit_and_start_uptime_thread
