"""A pool of child processes. Each runs one job at a time, and is reused until it is killed or has idled too long."""

import contextlib
import threading
import time
from typing import TYPE_CHECKING, NamedTuple

from stoker.core.app_loader import JOB_PROCESS_NAME, AppLoader, create_module_loader
from stoker.core.context import AppContext
from stoker.errors import StokerError
from stoker.jobs.definition import JobDefinition
from stoker.jobs.failure import Failure
from stoker.jobs.outcome import RELEASED, Outcome
from stoker.runtime.execution.pool_child import ChildEvent, SharedStopFlag, run_pool_child
from stoker.runtime.execution.run import Run
from stoker.runtime.execution.working_directory import get_working_directory, repair_working_directory
from stoker.store.models import Progress
from stoker.system import clock, describe_exit, is_stop_signal_exit

if TYPE_CHECKING:
    from stoker.runtime.child_process import ChildProcess

_IDLE_TIMEOUT_SECONDS = 300
_SERVICE_START_TIMEOUT_SECONDS = 60
_SERVICE_STOP_TIMEOUT_SECONDS = 60
_KILL_TIMEOUT_SECONDS = 10
_EXIT_POLL_INTERVAL_SECONDS = 0.005


class ProcessCrashed(StokerError):
    """The process of a job exited before the job had ended."""


class _IdleProcess(NamedTuple):
    process: ChildProcess
    idle_since: float


class ProcessPool:
    def __init__(self, app: AppContext, lock_name: str, load_app: AppLoader | None) -> None:
        """With no `load_app`, a child finds the app by importing the modules of its jobs."""
        self._app = app
        self._lock_name = lock_name
        self._load_app = load_app
        self._lock = threading.Lock()
        self._idle_processes: list[_IdleProcess] = []
        self._exit_deadlines: dict[ChildProcess, float] = {}
        self._exhausted_processes: set[ChildProcess] = set()
        self._stop_flag: SharedStopFlag | None = None  # Allocated with the first child.
        self._is_stopping = False
        self.working_directory = get_working_directory()  # The worker's, before any job could change it.

    def can_run(self, definition: JobDefinition) -> bool:
        """A command has a process already, and a child may not find a job that was declared inside a function."""
        is_local = "<locals>" in getattr(definition.function, "__qualname__", "")
        return not definition.is_command and (self._load_app is not None or not is_local)

    def execute(self, run: Run) -> Outcome:
        """Run the job in a child process, and block until it has ended."""
        process = None
        try:
            process = self._acquire_process()
            run.interrupt = process.kill
            outcome = RELEASED if run.stop_reason else self._execute_in_process(process, run)
            if outcome.kind == "released":  # Whatever the unfinished job has started ends with the process.
                self._stop_process(process, run)
        except Exception as error:
            outcome = run.build_error_outcome(error)
            if process is not None:
                process.kill()
        run.interrupt = None
        if process is not None:
            self._release_process(process, run)
        return outcome

    def poll(self, *, is_stopping: bool) -> bool:
        """Pass on the worker's shutdown, and end unneeded children. Returns whether any is idle or still exiting."""
        with self._lock:
            self._is_stopping = is_stopping
            if self._stop_flag is not None:
                self._stop_flag.is_stopping = is_stopping
            idle_processes = self._idle_processes
            while idle_processes and (is_stopping or clock() - idle_processes[0].idle_since > _IDLE_TIMEOUT_SECONDS):
                self._request_exit(idle_processes.pop(0).process)
            for process, deadline in list(self._exit_deadlines.items()):
                if process.get_exit_code() is not None or clock() > deadline:
                    del self._exit_deadlines[process]
                    process.kill_and_wait()
            return bool(idle_processes or self._exit_deadlines)

    def kill(self) -> None:
        """Kill the children that run no job."""
        with self._lock:
            for process in [*self._exit_deadlines, *(idle.process for idle in self._idle_processes)]:
                process.kill_and_wait()
            self._exit_deadlines.clear()
            self._idle_processes.clear()

    def _acquire_process(self) -> ChildProcess:
        from stoker.runtime.child_process import ChildProcess, allocate_shared  # Most workers never start a child.

        with self._lock:
            while self._idle_processes:
                process = self._idle_processes.pop().process
                if process.get_exit_code() is None:
                    return process
                process.kill_and_wait()
            if self._stop_flag is None:
                self._stop_flag = allocate_shared(SharedStopFlag)
                self._stop_flag.is_stopping = self._is_stopping
        load_app = self._load_app or create_module_loader(self._app.config.name, self._app.registry)
        repair_working_directory(self.working_directory)
        arguments = (load_app, self._app.store_provider.settings, self._stop_flag, self.working_directory)
        return ChildProcess(JOB_PROCESS_NAME, self._lock_name, run_pool_child, *arguments)

    def _release_process(self, process: ChildProcess, run: Run) -> None:
        with self._lock:
            is_exhausted = process in self._exhausted_processes
            self._exhausted_processes.discard(process)
            if not (run.stop_reason or process.was_killed):
                if is_exhausted:
                    self._request_exit(process)
                else:
                    self._idle_processes.append(_IdleProcess(process, clock()))
                return
        process.kill_and_wait()
        process.kill_descendants(_KILL_TIMEOUT_SECONDS)

    def _execute_in_process(self, process: ChildProcess, run: Run) -> Outcome:
        with contextlib.suppress(OSError):
            process.pipe.send(run.job)
        run.start_timeout(_SERVICE_START_TIMEOUT_SECONDS)
        while (message := process.receive_message()) is not None:
            match message:
                case Outcome():
                    return message
                case Failure():
                    raise StokerError(f"the job's process could not start: {message}\n{message.traceback}")
                case Progress():
                    run.progress = message
                case ChildEvent.JOB_STARTED:
                    run.started_at = clock()
                    run.is_process_starting = False
                    run.start_timeout()
                case ChildEvent.COMPLETE_IN_CALLED:
                    run.mark_complete_in_called()
                case ChildEvent.DESCRIPTORS_EXHAUSTED:
                    self._exhausted_processes.add(process)
        exit_code = process.kill_and_wait()
        if run.is_process_starting and is_stop_signal_exit(exit_code):
            return RELEASED  # A signal to the whole process group arrived before the child was ready to ignore it.
        raise ProcessCrashed(f"its process {describe_exit(exit_code)}")

    def _request_exit(self, process: ChildProcess) -> None:
        self._exit_deadlines[process] = clock() + _SERVICE_STOP_TIMEOUT_SECONDS
        with contextlib.suppress(OSError):
            process.pipe.send(None)

    def _stop_process(self, process: ChildProcess, run: Run) -> None:
        """Let the child stop its services, and then kill what is left of its process tree."""
        with contextlib.suppress(OSError):
            process.pipe.send(None)
        deadline = clock() + _SERVICE_STOP_TIMEOUT_SECONDS
        while process.get_exit_code() is None and not run.stop_reason and clock() < deadline:
            time.sleep(_EXIT_POLL_INTERVAL_SECONDS)
        process.kill()
