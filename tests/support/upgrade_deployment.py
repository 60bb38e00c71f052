"""Runs the apps of `fixtures/format_1` on one database, under release 0.1.0 and under the current code."""

import importlib.util
import json
import re
import shutil
import time
from pathlib import Path

from support.databases import execute_sql, is_sqlite, open_connection
from support.waiting import wait_until

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "format_1"

_FIXTURE_AGE_SECONDS = 3600
_TIMESTAMP_PATTERN = re.compile(r"(?<![\w.])\d{10}(?!\w)")


def execute_script(url, script):
    with open_connection(url, autocommit=True) as connection:
        if is_sqlite(url):
            connection.executescript(f"PRAGMA journal_mode = WAL; {script}")
        else:
            connection.execute(script)


class Deployment:
    """The apps `shop` and `billing`, with processes of either release.

    Attributes:
        module: The imported `applications` module, whose attributes are the jobs.
        job_ids: The id of each job in the loaded fixture, by label.
        old_environment: The environment variables that make a process run release 0.1.0.
    """

    def __init__(self, project, old_source_directory, monkeypatch):
        self.project = project
        self.url = project.url
        self.old_environment = {"PYTHONPATH": str(old_source_directory), "TEST_OLD_RELEASE": "1"}
        self.job_ids = {}
        self._monkeypatch = monkeypatch
        self._module_path = shutil.copy(FIXTURE_DIRECTORY / "applications.py", project.directory)
        self.import_apps(self.url)

    def import_apps(self, url):
        """Create new app objects that connect to `url`. Workers that start later use `url` too."""
        self._monkeypatch.setenv("STOKER_URL", url)
        spec = importlib.util.spec_from_file_location("applications", self._module_path)
        self.module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(self.module)
        self.shop = self.module.shop
        self.billing = self.module.billing
        self.project.apps += [self.shop, self.billing]

    def load_fixture(self):
        """Load 0.1.0's dump, shifting every timestamp by one offset so that no test depends on today's date."""
        backend = "sqlite" if is_sqlite(self.url) else "postgres"
        manifest = json.loads((FIXTURE_DIRECTORY / f"{backend}.json").read_text())
        offset_seconds = int(time.time()) - _FIXTURE_AGE_SECONDS - manifest["created_at"]
        suffixes = ["", "-leases"] if backend == "sqlite" else [""]
        for suffix in suffixes:
            dump = (FIXTURE_DIRECTORY / f"{backend}{suffix}.sql").read_text()
            shifted_dump = _TIMESTAMP_PATTERN.sub(lambda match: str(int(match[0]) + offset_seconds), dump)
            execute_script(self.url + suffix, shifted_dump)
        self.job_ids = manifest["ids"]

    def read_schema_version(self):
        return execute_sql(self.url, "SELECT max(version) FROM stoker.migrations")[0][0]

    def migrate_schema(self):
        """Apply the pending migrations, and return the range of their versions."""
        return self.shop.context.store_provider.get_store().migrate()

    def get_job(self, label):
        return self.shop.jobs.get(self.job_ids[label])

    def wait_for_success(self, labels):
        wait_until(lambda: all(self.get_job(label).state == "succeeded" for label in labels))

    def start_worker(self, app_name):
        return self.project.start_worker(target=f"applications:{app_name}").wait_until_started()

    def start_old_worker(self, **environment):
        command = ("python", "-m", "stoker", "run", "applications:shop")
        worker = self.project.start_process(*command, machine="old", **self.old_environment, **environment)
        return worker.wait_until_started()

    def list_run_events(self, job_id):
        """Return `(release, event name)` for each start and end of the job's runs, in order."""
        events = [event for event in self.project.read_events() if event.id == job_id and event.event != "blocked"]
        return [("old" if event.is_old_release else "new", event.event) for event in events]
