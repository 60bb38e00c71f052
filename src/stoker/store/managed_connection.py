"""The life cycle of one driver connection, which every backend shares."""

import selectors
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Protocol

from stoker.errors import DatabaseError, DatabaseUnavailable
from stoker.store.url import DatabaseUrl

# A thread waits this many timeouts for another thread to finish with the connection.
_LOCK_TIMEOUT_FACTOR = 2

_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class ManagedConnection[DriverT](ABC):
    """A driver connection behind a lock, which opens on demand and is closed whenever its state is uncertain.

    `on_connect` runs on each new connection, which is closed again if it raises.
    """

    def __init__(self, on_connect: Callable[[DriverT], object] | None) -> None:
        self._on_connect = on_connect
        self._lock = threading.RLock()
        self._driver: DriverT | None = None

    def close(self) -> None:
        with self._lock:
            driver = self._driver
            self._driver = None
            if driver is not None:
                self._close_driver(driver)

    def _open(self) -> DriverT:
        """Open the connection. The caller holds `self._lock`."""
        driver = self._connect_driver()
        self._driver = driver
        try:
            self._configure_driver(driver)
            if self._on_connect is not None:
                self._on_connect(driver)
        except BaseException:
            self.close()
            raise
        return driver

    @abstractmethod
    def _connect_driver(self) -> DriverT: ...

    @abstractmethod
    def _configure_driver(self, driver: DriverT) -> None: ...

    @abstractmethod
    def _close_driver(self, driver: DriverT) -> None:
        """Close `driver`, which rolls back its open transaction."""

    @abstractmethod
    def _translate_error(self, error: Any) -> DatabaseError:
        """Return Stoker's error for an error of the driver."""


class _ServerDriver(Protocol):
    timeout_seconds: float

    @property
    def closed(self) -> bool: ...

    def fileno(self) -> int: ...

    def close(self) -> None: ...


class ManagedServerConnection[DriverT: _ServerDriver](ManagedConnection[DriverT]):
    """`with managed_connection as driver` locks a connection to a server, opens it if needed, and translates errors."""

    _driver_error_class: type[Exception]

    def __init__(self, url: DatabaseUrl, timeout: float, on_connect: Callable[[DriverT], object] | None = None) -> None:
        super().__init__(on_connect)
        self.url = url
        self._timeout = timeout

    def __enter__(self) -> DriverT:
        lock_timeout = self._timeout * _LOCK_TIMEOUT_FACTOR
        if not self._lock.acquire(timeout=lock_timeout):
            raise DatabaseUnavailable(
                f"{self.url} is not responding: other calls have occupied the connection for {lock_timeout:g} s."
            )
        try:
            if self._driver is not None and self._is_disconnected(self._driver):
                self.close()
            driver = self._driver or self._open()
        except BaseException as error:
            self.__exit__(None, error, None)
            raise
        driver.timeout_seconds = self._timeout
        return driver

    def __exit__(self, _error_type: object, error: BaseException | None, _traceback: object) -> None:
        try:
            if error is None:
                return
            translated_error = self._translate_error(error) if isinstance(error, self._driver_error_class) else None
            if self._driver is not None and not self._try_recover(self._driver, error):
                self.close()
            if translated_error is not None:
                raise translated_error from None
        finally:
            self._lock.release()

    def _configure_driver(self, driver: DriverT) -> None:
        driver.timeout_seconds = self._timeout
        self._selector = _Selector()
        self._selector.register(driver.fileno(), selectors.EVENT_READ)

    def _close_driver(self, driver: DriverT) -> None:
        driver.close()

    def _is_disconnected(self, driver: DriverT) -> bool:
        """Return whether the server has closed the connection.

        A server that shuts down sends an error to its idle connections or closes them, which makes their sockets
        readable. Detecting that before a statement is sent spares an enqueue an unknown outcome.
        """
        return driver.closed or bool(self._selector.select(0))

    @abstractmethod
    def _try_recover(self, driver: DriverT, error: BaseException) -> bool:
        """Return whether `driver` is usable and outside a transaction after `error`. If not, it is closed."""
