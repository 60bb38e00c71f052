"""Opens an application's store on first use, and follows changes of its database."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Protocol

from stoker.core.app_loader import reject_main_reimport
from stoker.store.url import DatabaseUrl, StoreSettings

if TYPE_CHECKING:
    from stoker.store.store import Store

_open_lock = threading.Lock()


class FrameworkDatabase(Protocol):
    """A database whose connections a framework such as Django owns."""

    def get_url(self) -> DatabaseUrl:
        """Return the current URL, which changes when a test runner creates its own database."""

    def get_open_transaction(self) -> object:
        """Return the driver connection on which this thread has a transaction open, or None."""


class StoreProvider:
    def __init__(self, settings: StoreSettings) -> None:
        self.settings = settings
        self.framework_database: FrameworkDatabase | None = None
        self._store: Store | None = None

    def get_store(self) -> Store:
        if self.framework_database is not None:
            url = self.framework_database.get_url()
            if url != self.settings.url:
                self.switch_database(StoreSettings(url, self.settings.migrate))
        if self._store is None:
            from stoker.store.store import Store  # Declaring jobs does not need the drivers.

            reject_main_reimport()
            with _open_lock:
                self._store = self._store or Store(self.settings)
        return self._store

    def get_open_transaction(self) -> object:
        """Return the framework's open transaction on this thread, which enqueues join, or None."""
        if self.framework_database is None:
            return None
        return self.framework_database.get_open_transaction()

    def switch_database(self, settings: StoreSettings) -> None:
        self.close()
        self.settings = settings
        self._store = None

    def disable_migration(self) -> None:
        """Make a missing or outdated schema an error, for commands that must change nothing."""
        self.switch_database(self.settings._replace(migrate=False))

    @contextmanager
    def override(self, store: Store) -> Iterator[None]:
        """Provide `store` within the block, whatever the settings and the framework say."""
        previous_settings = self.settings
        previous_framework_database = self.framework_database
        self.switch_database(store.settings)
        self.framework_database = None
        self._store = store
        try:
            yield
        finally:
            self.switch_database(previous_settings)
            self.framework_database = previous_framework_database

    def close(self) -> None:
        if self._store is not None:
            self._store.close()
