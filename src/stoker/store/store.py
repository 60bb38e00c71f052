"""One process's connections to one database."""

import copy
import weakref
from collections.abc import Callable

from stoker.errors import require_extra
from stoker.store.backend import Backend, NotificationListener
from stoker.store.backends import BACKENDS, load_backend_module
from stoker.store.enqueue_batcher import EnqueueBatcher
from stoker.store.sql.executor import read_database_time
from stoker.store.url import StoreSettings
from stoker.system import register_at_fork

_CLIENT_TIMEOUT_SECONDS = 60
_LEASE_TIMEOUT_SECONDS = 3
_ENQUEUE_TIMEOUT_SECONDS = 30


def load_backend_class(dialect: str) -> type[Backend]:
    """Return the backend's class. Only that database's driver is imported."""
    entry = BACKENDS[dialect]
    if entry.extra:
        require_extra(entry.extra, entry.display_name, *entry.driver_modules)
    backend_class: type[Backend] = load_backend_module(dialect, "backend").BACKEND_CLASS
    return backend_class


def open_backend(settings: StoreSettings) -> Backend:
    return load_backend_class(settings.url.dialect)(settings.url, settings.migrate)


class Store:
    """The handle that code outside this package passes to store functions, which own their transactions.

    Each purpose has a connection of its own, so that none can starve another. Connections open on first use.
    """

    def __init__(
        self, settings: StoreSettings, create_backend: Callable[[StoreSettings], Backend] = open_backend
    ) -> None:
        self.settings = settings
        self._create_backend = create_backend
        self._is_dedicated = False
        self._create_connections()
        _stores.add(self)

    def _create_connections(self) -> None:
        backend = self._create_backend(self.settings)
        self.backend = backend
        self.connection = backend.connect(_CLIENT_TIMEOUT_SECONDS)
        self.lease_connection = backend.connect_leases(_LEASE_TIMEOUT_SECONDS, self.settings.direct_url)
        self.enqueue_batcher = EnqueueBatcher(lambda: backend.connect(_ENQUEUE_TIMEOUT_SECONDS))

    @property
    def has_single_writer(self) -> bool:
        """Whether one write lock covers the database, so that a caller's own transaction can block Stoker."""
        return self.backend.has_single_writer

    def open_dedicated(self, timeout: float) -> Store:
        """Return a store for the same database whose calls wait for no call on this one. The caller closes it."""
        dedicated = copy.copy(self)
        dedicated._is_dedicated = True
        dedicated.connection = self.backend.connect(timeout)
        dedicated.lease_connection = self.backend.connect_lease_reader(dedicated.connection, timeout)
        dedicated.enqueue_batcher = EnqueueBatcher(lambda: self.backend.connect(timeout))
        return dedicated

    def read_time(self) -> float:
        """Return the database's clock as a Unix timestamp."""
        return read_database_time(self.connection)

    def migrate(self) -> range:
        """Bring the schema up to date, and return the versions that were applied."""
        return self.backend.migrate()

    def create_listener(self) -> NotificationListener:
        return self.backend.create_listener(self.settings.direct_url)

    def close(self) -> None:
        self.connection.close()
        self.lease_connection.close()
        self.enqueue_batcher.close()
        if not self._is_dedicated:
            self.backend.close()


_stores: weakref.WeakSet[Store] = weakref.WeakSet()
# A child keeps its parent's connections alive and unused: closing their sockets would end the parent's sessions too.
_inherited_connections: list[object] = []


def _reconnect_after_fork() -> None:
    for store in _stores:
        _inherited_connections.append(vars(store).copy())
        store._create_connections()


register_at_fork(after_in_child=_reconnect_after_fork)
