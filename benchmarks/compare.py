"""Stoker and a leading competitor for each row, alternately: medians of three rounds. Rewrites docs/comparison.svg."""

import contextlib
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.chart import Bar, render_chart
from benchmarks.competitors.adapter import TrialOptions
from support.postgres import PostgresServer

REPOSITORY_DIRECTORY = Path(__file__).parents[1]
COMPETITORS_DIRECTORY = REPOSITORY_DIRECTORY / "benchmarks/competitors"
VENV_DIRECTORY = REPOSITORY_DIRECTORY / ".venv/competitors"
CHART_PATH = REPOSITORY_DIRECTORY / "docs/comparison.svg"
ROUND_COUNT = 3
TRIAL_TIMEOUT_SECONDS = 120
SLOW_COMMIT_SETTINGS = ("commit_delay=2000", "commit_siblings=0")


class Comparison:
    """One row of the results.

    Args:
        title: The row's label.
        trial: A key of `trials.TRIALS`.
        competitor: A key of `trials.ADAPTER_PATHS`, or "graphile".
        stoker_only: Fields of `TrialOptions` for Stoker.
        competitor_only: Fields of `TrialOptions` for the competitor.
        postgres_settings: Server settings, each as `name=value`.
        **shared_options: Fields of `TrialOptions` for both.
    """

    def __init__(
        self, title, trial, competitor, *, stoker_only=(), competitor_only=(), postgres_settings=(), **shared_options
    ):
        self.title = title
        self.trial = trial
        self.competitor = competitor
        self.stoker_options = TrialOptions(**shared_options, **dict(stoker_only))
        self.competitor_options = TrialOptions(**shared_options, **dict(competitor_only))
        self.postgres_settings = postgres_settings
        self.uses_sqlite = competitor == "huey"
        self.measures_rate = trial in ("drain", "enqueue")  # The other trials measure milliseconds.

    def compute_speedup(self, stoker_result, competitor_result):
        return stoker_result / competitor_result if self.measures_rate else competitor_result / stoker_result

    def format_result(self, result):
        return f"{result:,.0f}/s" if self.measures_rate else f"{result:.3g} ms"


COMPARISONS = [
    Comparison(
        "Drain, concurrency 100",
        "drain",
        "pgqueuer",
        stoker_only={"job_count": 200_000},
        competitor_only={"job_count": 50_000},
    ),
    Comparison(
        "Drain, concurrency 10",
        "drain",
        "pgqueuer",
        concurrency=10,
        stoker_only={"job_count": 150_000},
        competitor_only={"job_count": 14_000},
    ),
    Comparison(
        "Drain, def jobs, concurrency 10",
        "drain",
        "pgqueuer",
        concurrency=10,
        use_threads=True,
        stoker_only={"job_count": 150_000},
        competitor_only={"job_count": 12_000},
    ),
    Comparison(
        "Drain, with a 2 ms commit",
        "drain",
        "pgqueuer",
        postgres_settings=SLOW_COMMIT_SETTINGS,
        stoker_only={"job_count": 200_000},
        competitor_only={"job_count": 30_000},
    ),
    Comparison(
        "Drain, keeping no history",
        "drain",
        "graphile",
        keep_history=False,
        stoker_only={"job_count": 300_000},
        competitor_only={"job_count": 180_000},
    ),
    Comparison("Enqueue, sync", "enqueue", "pgqueuer", stoker_only={"is_blocking": True}),
    Comparison("Enqueue, async", "enqueue", "pgqueuer"),
    Comparison("Enqueue, with a 2 ms commit", "enqueue", "pgqueuer", postgres_settings=SLOW_COMMIT_SETTINGS),
    Comparison("Enqueue, 100 callers", "enqueue", "oban", caller_count=100),
    Comparison("Enqueue, 1,000 at a time", "enqueue", "pgqueuer", batch_size=1000),
    Comparison("Pickup, median", "start_latency", "pgqueuer"),
    Comparison("Delayed start, p99", "start_latency", "pgqueuer", is_delayed=True),
    Comparison("1,000 ticks at once, p99", "tick_latency", "apscheduler", concurrency=10, use_threads=True),
    Comparison("Import", "import", "oban"),
    Comparison(
        "SQLite: drain",
        "drain",
        "huey",
        use_threads=True,
        stoker_only={"job_count": 250_000, "concurrency": 10},
        competitor_only={"job_count": 25_000, "concurrency": 1},  # huey is fastest on one thread.
    ),
    Comparison("SQLite: enqueue", "enqueue", "huey", is_blocking=True),
    Comparison(
        "SQLite: enqueue, 100 callers", "enqueue", "huey", caller_count=100, competitor_only={"is_blocking": True}
    ),
    Comparison("SQLite: pickup, median", "start_latency", "huey", concurrency=10),
]


def install_competitors():
    """Install the competitors and Stoker in a virtual environment of their own."""
    subprocess.run([sys.executable, "-m", "venv", VENV_DIRECTORY], check=True)
    requirements = ["-r", COMPETITORS_DIRECTORY / "requirements.txt", REPOSITORY_DIRECTORY]
    subprocess.run([VENV_DIRECTORY / "bin/pip", "install", "--quiet", *requirements], check=True)
    subprocess.run(["npm", "install", "--silent", "--prefix", VENV_DIRECTORY, "graphile-worker@0.18.0"], check=True)
    shutil.copy(COMPETITORS_DIRECTORY / "graphile.mjs", VENV_DIRECTORY)


@contextlib.contextmanager
def create_database(comparison, postgres):
    """Yield the URL of an empty database. Drop it afterwards, so that its vacuum cannot slow the next trial."""
    if comparison.uses_sqlite:
        with tempfile.TemporaryDirectory() as directory:
            yield f"sqlite:///{directory}/jobs.db"
    else:
        url = postgres.create_database()
        yield url
        database_name = url.rpartition("/")[2]
        postgres.execute(f"DROP DATABASE {database_name} WITH (FORCE)")


def run_trial(comparison, queue_name, options, postgres):
    with create_database(comparison, postgres) as url:
        if queue_name == "graphile":
            command = ["node", VENV_DIRECTORY / "graphile.mjs", url, str(options.job_count)]
        else:
            arguments = [queue_name, comparison.trial, url, json.dumps(options._asdict())]
            command = [VENV_DIRECTORY / "bin/python", "-m", "benchmarks.competitors.trials", *arguments]
        return float(subprocess.check_output(command, timeout=TRIAL_TIMEOUT_SECONDS).split()[-1])


def run_comparison(comparison):
    """Print the row of `comparison`, and return its bar for the chart."""
    title = comparison.title
    competitor = comparison.competitor
    stoker_results = []
    competitor_results = []
    with contextlib.closing(PostgresServer(*comparison.postgres_settings, durable=True)) as postgres:
        for _ in range(ROUND_COUNT):
            stoker_results.append(run_trial(comparison, "stoker", comparison.stoker_options, postgres))
            competitor_results.append(run_trial(comparison, competitor, comparison.competitor_options, postgres))

    speedup = median(map(comparison.compute_speedup, stoker_results, competitor_results, strict=True))
    stoker_text = comparison.format_result(median(stoker_results))
    competitor_text = comparison.format_result(median(competitor_results))
    print(f"  {title:34}{stoker_text:>11}  {competitor:12}{competitor_text:>11}  {speedup:5.1f}x", flush=True)
    return Bar(title, competitor, speedup)


def main():
    install_competitors()
    bars = [run_comparison(comparison) for comparison in COMPARISONS]
    CHART_PATH.write_text(render_chart(bars))
