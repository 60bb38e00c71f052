"""With no supervisor, enforces the shutdown deadline against a blocked event loop or a thread that does not stop.

The shutdown sequence itself is in `stoker.hosting.host`.
"""

import contextlib
import logging
import os
import pickle
import sys
import threading
from typing import NamedTuple, NoReturn

from stoker import system
from stoker.core.events import log_later, log_writer
from stoker.core.store_provider import StoreProvider
from stoker.errors import StokerError
from stoker.hosting.host import Component, Host
from stoker.runtime.execution.tracking import kill_tracked_processes
from stoker.runtime.leases import lock_file
from stoker.runtime.leases.heartbeat import release_lease
from stoker.runtime.leases.lease_manager import LeaseManager
from stoker.store.store import Store
from stoker.store.url import StoreSettings

_LEASE_VARIABLE = "STOKER_LEASE_TO_RELEASE"
_LOG_FLUSH_TIMEOUT_SECONDS = 0.2
_CHILD_EXIT_TIMEOUT_SECONDS = 0.5
_RELEASE_TIMEOUT_SECONDS = 1


class _LeaseToRelease(NamedTuple):
    settings: StoreSettings
    app: str
    worker_id: int
    lock_name: str
    exit_code: int


class ShutdownWatchdog(Component):
    def __init__(self, store_provider: StoreProvider, lease_manager: LeaseManager | None, timeout: float) -> None:
        self._store_provider = store_provider
        self._lease_manager = lease_manager
        self._host: Host | None = None
        self._timer = threading.Timer(timeout, self._handle_timeout)
        self._timer.daemon = True

    async def start(self, host: Host) -> None:
        self._host = host

    def on_stop_signal(self) -> None:
        self._timer.start()

    def cancel_timer(self) -> None:
        self._timer.cancel()

    def _handle_timeout(self) -> None:
        log_later(logging.WARNING, "the grace period is over, and some code has not stopped; ending the process")
        self.terminate_process()

    def terminate_process(self) -> NoReturn:
        """Replace the process with a new interpreter. That ends its threads, so their jobs can be released safely."""
        exit_code = 1 if self._host and self._host.error else 0
        with contextlib.suppress(OSError):
            kill_tracked_processes()
        log_writer.flush(_LOG_FLUSH_TIMEOUT_SECONDS)
        manager = self._lease_manager
        if manager is None or not manager.worker_state.lease.worker_id:
            system.exit_now(exit_code)
        lease = _LeaseToRelease(
            settings=self._store_provider.settings,
            app=manager.worker_info.capabilities.app,
            worker_id=manager.worker_state.lease.worker_id,
            lock_name=manager.worker_info.lock_name,
            exit_code=exit_code,
        )
        program = f"from {__name__} import release_inherited_lease; release_inherited_lease()"
        environment = os.environ | {_LEASE_VARIABLE: pickle.dumps(lease).hex()}
        system.replace_process([sys.executable, "-c", program], environment)


def release_inherited_lease() -> NoReturn:
    """The main function of the interpreter that `terminate_process` starts."""
    lease: _LeaseToRelease = pickle.loads(bytes.fromhex(os.environ[_LEASE_VARIABLE]))
    # During a database outage, the lease is left to expire.
    threading.Timer(_RELEASE_TIMEOUT_SECONDS, system.exit_now, (lease.exit_code,)).start()
    # Pool children and commands share the lock until their guard processes have killed them.
    lock_file.wait_until_released(lease.lock_name, _CHILD_EXIT_TIMEOUT_SECONDS)
    with contextlib.suppress(StokerError):
        release_lease(Store(lease.settings), lease.app, lease.worker_id, graceful=True)
        lock_file.remove(lease.lock_name)
    system.exit_now(lease.exit_code)
