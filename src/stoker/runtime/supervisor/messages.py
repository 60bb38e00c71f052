"""What a supervisor and its worker processes send each other. All of it must be picklable."""

from collections.abc import Callable
from typing import NamedTuple

from stoker.core.app_loader import AppLoader
from stoker.core.context import AppContext
from stoker.core.liveness import Liveness
from stoker.runtime.leases.shared_state import SharedWorkerState
from stoker.runtime.worker.options import WorkerOptions
from stoker.store.cluster.leases import WorkerInfo
from stoker.store.jobs.outcomes import RunResult
from stoker.store.url import StoreSettings

# Called in each worker process with its app and its index: the lowest number that no other live worker has.
type WorkerInitializer = Callable[[AppContext, int], object]


class WorkerConfig(NamedTuple):
    """From the supervisor to a worker that it starts."""

    load_app: AppLoader
    options: WorkerOptions
    grace: float
    is_replacement: bool  # An earlier worker has started, so the configuration is known to be valid.
    worker_index: int
    initialize: WorkerInitializer | None


class AppLoaded(NamedTuple):
    """From a worker that has imported the application, which the supervisor never does."""

    liveness: Liveness


class LeaseRequest(NamedTuple):
    """From a worker that is ready for the supervisor to create and renew its lease."""

    settings: StoreSettings
    worker_info: WorkerInfo


class UnrecordedResults(NamedTuple):
    """From a worker that is about to be killed. The supervisor records them once it has exited."""

    results: list[RunResult]


type WorkerMessage = AppLoaded | LeaseRequest | UnrecordedResults


class SupervisorLink(NamedTuple):
    """A worker's side of the connection to its supervisor."""

    send: Callable[[WorkerMessage], None]
    worker_state: SharedWorkerState
    lock_name: str
    is_replacement: bool
    load_app: AppLoader
