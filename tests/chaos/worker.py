"""One `stoker run` supervisor, restarted as often as faults end it."""

import contextlib
import os
import signal
import time
from pathlib import Path

import psutil

from chaos.journal import get_uptime_path
from chaos.log_pipe import LogPipe
from support.processes import ManagedProcess
from support.programs import BIN_DIRECTORY


class Worker:
    def __init__(self, index, app_name, machine, directory, url, environment):
        self.index = index
        self.app_name = app_name
        self.version = 1
        self.log_pipe = LogPipe(directory / f"worker-{index}.log")
        self.supervisor = None
        self._directory = directory
        import_paths = [str(Path(__file__).parents[1]), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
        self._environment = {
            **os.environ,
            **environment,
            "PYTHONPATH": os.pathsep.join(os.path.realpath(path) for path in import_paths if path),
            # Without cached bytecode, restarts would take most of the CPU.
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": str(Path(__file__).parent / "__pycache__" / "workers"),
            "STOKER_LOCK_DIR": str(directory / f"machine-{machine}"),
            "CHAOS_URL": url,
            "CHAOS_APP": app_name,
            "CHAOS_DIRECTORY": str(directory),
            "CHAOS_WORKER_INDEX": str(index),
        }

    def ensure_running(self):
        """A supervisor also exits by itself if the database is unavailable when it starts."""
        if self.supervisor and self.supervisor.poll() is None:
            return
        options = ["--grace", "2", "--concurrency", "20", "--log-level", "warning"]
        self.supervisor = ManagedProcess(
            [BIN_DIRECTORY / "stoker", "run", "chaos.worker_app:app", *options],
            cwd=self._directory,
            env=self._environment | {"CHAOS_VERSION": str(self.version)},
            stdout=self.log_pipe.worker_descriptor,
            stderr=self.log_pipe.worker_descriptor,
            start_new_session=True,
        )

    def get_worker_processes(self):
        with contextlib.suppress(psutil.Error):
            return [child for child in self.supervisor.children() if "spawn_main" in " ".join(child.cmdline())]
        return []

    def wait_until_started(self, timeout):
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline and self.supervisor.poll() is None:
            paths = [get_uptime_path(self._directory, self.index, child.pid) for child in self.get_worker_processes()]
            if any(path.exists() for path in paths):
                return
            time.sleep(0.2)

    def stop(self):
        send_signal([self.supervisor], signal.SIGTERM)
        self.supervisor.wait_for_exit()

    def kill_machine(self):
        self.supervisor.signal_process_tree(signal.SIGKILL)
        self.supervisor.wait_for_exit()

    def deploy_version(self, version):
        self.stop()
        self.version = version
        self.ensure_running()

    def close(self):
        if self.supervisor and self.supervisor.poll() is None:
            self.kill_machine()
        self.log_pipe.close()


def send_signal(processes, signal_number):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(signal_number)
