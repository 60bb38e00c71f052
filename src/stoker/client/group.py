"""Groups of jobs that are declared separately from the app, so that their modules need not import it."""

from collections.abc import Mapping
from typing import Any, Unpack
from weakref import WeakSet

from stoker.client.decorators import Decorators, Registration
from stoker.client.registration import JOB_OPTIONS
from stoker.core.context import AppContext
from stoker.errors import ConfigurationError
from stoker.jobs.definition import JobOptions, check_name, check_options


class JobGroup(Decorators):
    """Jobs, schedules and services that an app adds with `app.include(group)`.

    A process must include the group before it enqueues the group's jobs.

    Args:
        prefix: Jobs are named `prefix.function`, unless they pass their own `name`.
        **defaults: Defaults for the group's jobs: any option of `job` except `name` and `aliases`.

    Raises:
        ConfigurationError: `prefix` is invalid, or an option is unknown.
    """

    def __init__(self, prefix: str | None = None, **defaults: Unpack[JobOptions]) -> None:
        check_options(defaults, JOB_OPTIONS - {"name", "aliases"})
        self._name_prefix = f"{check_name(prefix, 'prefix')}." if prefix else ""
        self._defaults = defaults
        self._registrations: list[Registration] = []
        self._attached_contexts: WeakSet[AppContext] = WeakSet()
        self._deferred_owner = _DeferredOwner()
        super().__init__(self._deferred_owner, self._record_registration)

    def attach_to(self, context: AppContext) -> None:
        """Register the group's declarations with an app, and enqueue its jobs through that app from now on."""
        if context not in self._attached_contexts:
            for registration in self._registrations:
                registration(context)
            self._attached_contexts.add(context)
        self._deferred_owner.context = context

    def _record_registration(self, registration: Registration) -> None:
        for context in self._attached_contexts:
            registration(context)
        self._registrations.append(registration)

    def _apply_defaults(self, default_name: str, options: Mapping[str, Any]) -> dict[str, Any]:
        return {"name": self._name_prefix + default_name, **self._defaults, **options}


class _DeferredOwner:
    """The `Owner` of a group's jobs, which resolves to the app that included the group most recently."""

    context: AppContext | None = None

    def resolve_context(self) -> AppContext:
        if self.context is None:
            raise ConfigurationError(
                "this job's group is in no app yet. Import the module that calls app.include(group) before enqueueing."
            )
        return self.context
