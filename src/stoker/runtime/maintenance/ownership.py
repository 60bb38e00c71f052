"""Adopts the jobs that this app declares, and that have no owner or belong to one of the app's previous names."""

from collections.abc import Callable, Collection, Mapping

from stoker.core.events import EventBus
from stoker.jobs.definition import JobDefinition
from stoker.runtime.service_thread import TimerThread
from stoker.store.jobs import ownership
from stoker.store.store import Store

_RETRY_DELAY_SECONDS = 1  # The jobs that are left are locked, or are another app's to adopt.
_ALIAS_POLL_INTERVAL_SECONDS = 1


class UnownedJobAdopter(TimerThread):
    name = "job adopter"

    def __init__(
        self,
        events: EventBus,
        *,
        store: Store,
        app_name: str,
        app_aliases: Collection[str],
        definitions: Mapping[str, JobDefinition],
        on_adopted: Callable[[], None],
    ) -> None:
        super().__init__(events)
        self._store = store
        self._app_name = app_name
        self._app_aliases = app_aliases
        self._definitions = definitions
        self._on_adopted = on_adopted

    def adopt_at_start(self) -> None:
        ownership.adopt_key_windows(self._store, self._app_name, self._definitions, self._app_aliases)
        ownership.adopt_jobs(self._store, self._app_name, self._definitions, self._app_aliases)
        ownership.adopt_spent_permits(self._store, self._app_name, set(self._definitions.values()), self._app_aliases)

    def run_iteration(self) -> float:
        delay = super().run_iteration()
        if not self._app_aliases:
            return delay
        # Producers that are not yet deployed still use a previous name, which the dispatcher does not look for.
        if ownership.has_due_jobs(self._store, self._app_aliases, self._definitions):
            ownership.adopt_jobs(self._store, self._app_name, self._definitions, self._app_aliases)
            self._on_adopted()
        return min(delay, _ALIAS_POLL_INTERVAL_SECONDS)

    def process_due_work(self) -> float:
        if not ownership.adopt_jobs(self._store, self._app_name, self._definitions):
            return _RETRY_DELAY_SECONDS
        self._on_adopted()
        return 0
