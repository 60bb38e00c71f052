"""`stoker demo`: two real workers run the jobs of a sample app, and one of them is killed."""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path

from rich.live import Live
from rich.table import Table
from rich.text import Text

from stoker.admin.admin import Admin
from stoker.app import Stoker
from stoker.cli.output import build_table, console
from stoker.cli.target import load_app
from stoker.errors import StokerError
from stoker.jobs.states import State

_TARGET = "stoker.cli.demo_app"
_ORDER_COUNT = 200
_UNIT_PRICE = Decimal("9.90")
_JOB_LIST_LIMIT = 1000  # More than the demo creates.
_TIMEOUT_SECONDS = 100  # Reached only if the demo hangs.
_POLL_INTERVAL_SECONDS = 0.1
_LOG_TAIL_CHARACTERS = 2000
_DISPLAYED_STATES: tuple[State, ...] = ("scheduled", "ready", "running", "succeeded")


def run_demo() -> int:
    """Watch two workers run a small shop's jobs, through a retry, a cron tick and a killed worker."""
    with tempfile.TemporaryDirectory(prefix="stoker-demo-") as directory:
        url = f"sqlite:///{Path(directory, 'shop.db')}"
        demo = _Demo(load_app(_TARGET, url), url, Path(directory, "workers.log"))
        try:
            checks = demo.run()
        finally:
            demo.close()
    for description, has_passed in checks.items():
        console.print(Text("ok     ", "green") if has_passed else Text("FAILED ", "red"), description, sep="")
    return 0 if all(checks.values()) else 1


class _Demo:
    def __init__(self, app: Stoker, url: str, log_path: Path) -> None:
        self._app = app
        self._url = url
        self._log_path = log_path
        self._started_at = time.monotonic()
        self._workers: list[subprocess.Popen[bytes]] = []
        self._live_display = Live(console=console, auto_refresh=False, transient=True)

    def run(self) -> dict[str, bool]:
        """Run the scenario, and return whether each check passed, by its description."""
        from stoker.cli import demo_app

        jobs = self._app.jobs
        export = demo_app.export_catalogue.enqueue()
        payment = demo_app.charge_card.enqueue(1)
        receipts = self._app.enqueue_many(
            demo_app.send_receipt.bind(order, _UNIT_PRICE * order) for order in range(_ORDER_COUNT)
        )
        self._print_event(f"Enqueued {_ORDER_COUNT} receipts, a card payment and a long export in {self._url}")
        self._live_display.start()

        def count_exported_pages() -> float:
            progress = jobs.get(export.id).progress
            return (progress.done or 0) if progress else 0

        def get_unscheduled_job_states() -> set[State]:
            return {job.state for job in jobs.list(limit=_JOB_LIST_LIMIT) if not job.schedule}

        worker_a = self._start_worker()
        self._wait_until(lambda: jobs.get(export.id).state == "running")
        self._print_event("Worker A has started the export")

        worker_b = self._start_worker()
        self._wait_until(lambda: len(Admin(self._app.context).list_workers()) == 2)
        self._print_event("Worker B has joined")

        self._wait_until(lambda: jobs.get(payment.id).errors)
        self._print_event(f"The payment failed, and is retried: {jobs.get(payment.id).errors[0]}")

        self._wait_until(lambda: count_exported_pages() >= demo_app.PAGE_COUNT / 3)
        worker_a.kill()
        self._print_event("Killed worker A in the middle of the export")
        self._wait_until(lambda: jobs.get(export.id).lost)
        self._print_event("Worker B has taken back its jobs, and resumes the export from its checkpoint")

        self._wait_until(lambda: jobs.list(name="check_stock", state="succeeded"))
        self._wait_until(lambda: get_unscheduled_job_states() == {"succeeded"})
        worker_b.terminate()
        self._wait_until(lambda: worker_b.poll() is not None)
        self._live_display.stop()
        self._print_event("All done; worker B has shut down")
        console.print("", self._build_counts_table(), "")

        ticks = [job.scheduled_for for job in jobs.list(name="check_stock")]
        return {
            f"all {_ORDER_COUNT} receipts have the right result": all(
                receipt.result(timeout=0) == f"order {order}: {_UNIT_PRICE * order} EUR"
                for order, receipt in enumerate(receipts)
            ),
            "the payment succeeded on its second attempt": jobs.get(payment.id).attempt == 2,
            "the export was finished by another process, with no attempt charged": (
                len(set(export.result(timeout=0))) == 2 and jobs.get(export.id).attempt == 1
            ),
            f"each of {len(ticks)} cron ticks made one job": 0 < len(ticks) == len(set(ticks)),
        }

    def close(self) -> None:
        self._live_display.stop()
        for worker in self._workers:
            worker.kill()
            worker.wait()
        self._app.close()

    def _start_worker(self) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-m", "stoker", "run", _TARGET, "--url", self._url]
        environment = os.environ | {"STOKER_LOCK_DIR": str(self._log_path.parent)}
        with self._log_path.open("ab") as log_file:
            worker = subprocess.Popen(command, stdout=log_file, stderr=log_file, env=environment)
            self._workers.append(worker)
        return worker

    def _print_event(self, message: str) -> None:
        elapsed_seconds = time.monotonic() - self._started_at
        console.print(Text(f"{elapsed_seconds:4.1f}s  ", "dim"), Text(message), sep="")

    def _wait_until(self, condition: Callable[[], object]) -> None:
        while not condition():
            if time.monotonic() - self._started_at > _TIMEOUT_SECONDS:
                log_tail = self._log_path.read_text()[-_LOG_TAIL_CHARACTERS:]
                raise StokerError(f"the demo timed out after {_TIMEOUT_SECONDS} s. The workers' log ends:\n{log_tail}")
            self._live_display.update(self._build_counts_table(), refresh=True)
            time.sleep(_POLL_INTERVAL_SECONDS)

    def _build_counts_table(self) -> Table:
        jobs = self._app.jobs.list(limit=_JOB_LIST_LIMIT)
        counts = Counter((job.name, job.state) for job in jobs)
        names = sorted({job.name for job in jobs})
        rows = ([name, *(str(counts[name, state]) for state in _DISPLAYED_STATES)] for name in names)
        return build_table(("JOB", *(state.upper() for state in _DISPLAYED_STATES)), rows)
