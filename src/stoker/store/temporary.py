"""Creates the throwaway store of the test harness."""

from collections.abc import Callable

from stoker.store.store import Store, load_backend_class
from stoker.store.url import StoreSettings, parse_url


def create_temporary_store(url: str, read_clock: Callable[[], float]) -> Store:
    """Return a migrated store whose clock is `read_clock`, and whose commits are not synced to disk."""
    settings = StoreSettings(parse_url(url))
    backend = load_backend_class(settings.url.dialect).create_temporary(settings.url, read_clock)
    store = Store(settings, lambda _: backend)
    store.migrate()
    return store
