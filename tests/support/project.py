"""A temporary directory in which real `stoker` processes run fixture apps."""

import importlib.util
import os
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import msgspec

from stoker import Liveness
from support.app_helpers import JOURNAL_FILE_NAME, PROJECT_DIRECTORY_VARIABLE, read_journal
from support.processes import ManagedProcess
from support.programs import BIN_DIRECTORY
from support.waiting import wait_until

SHORT_LEASES = Liveness(renew_every=0.3, lease=3, unsupervised_lease=3, longest_lease=3)

_TESTS_DIRECTORY = Path(__file__).resolve().parents[1]
_CLI_TIMEOUT_SECONDS = 120
_LOG_TAIL_CHARACTERS = 4000


class Project:
    """Installs fixture apps in `directory`, starts processes there, and reads the events that they record.

    Extra keyword arguments to the methods that start a process are environment variables.
    """

    def __init__(self, directory, url):
        self.directory = directory
        self.url = url
        self.processes = []
        self.apps = []
        (directory / JOURNAL_FILE_NAME).touch()

    def install_app(self, source_path, *, module_name="shop", parameters=None, **options):
        """Copy a fixture app into the project, and import the copy so that the test can enqueue its jobs.

        Args:
            source_path: The app's module, in an `apps` directory.
            module_name: The name under which the project's processes import the app.
            parameters: JSON values that the app reads from `config.parameters`.
            **options: Keyword arguments for `Stoker`: JSON values, or a `Liveness` for `liveness`.

        Returns:
            The imported module.
        """
        module_path = self.copy_module(source_path, module_name)
        config = {"url": self.url, "options": options, "parameters": parameters or {}}
        module_path.with_suffix(".json").write_bytes(msgspec.json.encode(config))
        spec = importlib.util.spec_from_file_location(module_name, module_path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        self.apps.append(module.app)
        return module

    def copy_module(self, source_path, module_name):
        """Copy a module into the project without importing it, and return the path of the copy."""
        return shutil.copyfile(source_path, self.directory / f"{module_name}.py")

    def start_process(self, program, *arguments, machine="a", **environment):
        """Start a program from the virtual environment.

        Each `machine` has its own directory for lock files, so workers on different machines cannot see each other's.
        """
        lock_directory = self.directory / f"machine-{machine}"
        log_path = self.directory / f"{len(self.processes)}.log"
        with log_path.open("w") as log:
            process = ManagedProcess(
                [BIN_DIRECTORY / program, *map(str, arguments)],
                cwd=self.directory,
                env=self._build_environment({"STOKER_LOCK_DIR": str(lock_directory)} | environment),
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        process.log_path = log_path
        self.processes.append(process)
        return process

    def start_worker(self, *options, target="shop:app", **environment):
        """Start `stoker run`, and return its supervisor process."""
        return self.start_process("stoker", "run", target, *options, **environment)

    def run_cli(self, *arguments, check=True, **environment):
        """Run `stoker` on the project's database until it exits. With `check`, assert that the exit code is 0."""
        completed = subprocess.run(
            [BIN_DIRECTORY / "stoker", *map(str, arguments)],
            cwd=self.directory,
            env=self._build_environment({"STOKER_URL": self.url} | environment),
            capture_output=True,
            text=True,
            timeout=_CLI_TIMEOUT_SECONDS,
        )
        if check:
            assert completed.returncode == 0, completed.stderr
        return completed

    def read_events(self, name=None):
        """Return the events that the apps have passed to `record_event`: all of them, or those called `name`."""
        return [event for event in read_journal(self.directory) if name is None or event.event == name]

    def wait_for_events(self, name, count=1):
        """Wait for at least `count` events called `name`, and return all of them."""

        def read_expected_events():
            events = self.read_events(name)
            return events if len(events) >= count else None

        return wait_until(read_expected_events)

    def set_flag(self, flag):
        """Unblock the apps' `wait_for_flag(flag)` calls."""
        (self.directory / flag).touch()

    def close(self):
        """Kill the processes that are still running, and print every log for pytest's failure report."""
        for process in self.processes:
            if process.poll() is None:
                process.signal_process_tree(signal.SIGKILL)
                process.wait()
                with suppress(ProcessLookupError):  # A child that started while the tree was being listed.
                    os.killpg(process.pid, signal.SIGKILL)
            print(f"--- {process.args}\n{process.log[-_LOG_TAIL_CHARACTERS:]}")
        for app in self.apps:
            app.close()

    def _build_environment(self, overrides):
        environment = os.environ | {PROJECT_DIRECTORY_VARIABLE: str(self.directory)} | overrides
        # Fixture apps import `support`. A directory with no `__init__.py` shadows no installed package.
        import_paths = [environment.get("PYTHONPATH"), str(_TESTS_DIRECTORY)]
        environment["PYTHONPATH"] = os.pathsep.join(path for path in import_paths if path)
        return environment
