"""Everything that an application declares: jobs, schedules, services, loops and alert targets."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from stoker.jobs.definition import JobDefinition
from stoker.store.models import JobInsertParams

if TYPE_CHECKING:
    from stoker.hosting.channel import Channel
    from stoker.hosting.host import Component
    from stoker.hosting.injection.providers import Providers
    from stoker.schedules.spec import ScheduleSpec

type AlertTarget = Callable[..., Any]
# Wraps each enqueue, and yields the trace context to store with its jobs.
type EnqueueTracer = Callable[[list[JobInsertParams]], AbstractContextManager[str | None]]


class Origin(NamedTuple):
    """The file that creates an app, and the name under which it is imported."""

    path: str
    module: str


class HarnessHooks(NamedTuple):
    """What a test harness substitutes while it is open."""

    start: Callable[[], Awaitable[None]]  # `app.wrap` calls this in place of starting services and a worker.
    alert_targets: list[AlertTarget]


class Registry:
    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self.definitions: dict[str, JobDefinition] = {}  # By job name and by alias.
        self.schedules: dict[str, ScheduleSpec] = {}
        self.channels: list[Channel] = []
        self.loop_factories: list[Callable[[], Component]] = []
        self.stopping_hook_factories: list[Callable[[], Component]] = []
        self.alert_targets: list[AlertTarget] = []
        self.including_modules: list[str] = []  # The modules that call `app.include`.
        self.enqueue_tracer: EnqueueTracer | None = None
        self.harness_hooks: HarnessHooks | None = None

    @cached_property
    def providers(self) -> Providers:
        from stoker.hosting.injection.providers import Providers  # Imports asyncio, which would double the import time.

        return Providers()

    def get_alert_targets(self) -> list[AlertTarget]:
        return self.harness_hooks.alert_targets if self.harness_hooks else self.alert_targets

    @contextmanager
    def use_harness_hooks(self, hooks: HarnessHooks) -> Iterator[None]:
        self.harness_hooks = hooks
        try:
            yield
        finally:
            self.harness_hooks = None

    def validate(self) -> None:
        """Raise any error in the annotations and dependencies of the jobs, which are otherwise read at first use."""
        self.providers.sort_services(self.providers.services)
        for definition in self.definitions.values():
            self.providers.plan_with_middleware(definition.function)
            _ = definition.arguments
            if definition.keep:
                _ = definition.result_codec
        for name, spec in self.schedules.items():
            if spec.job in self.definitions:
                self.definitions[spec.job].arguments.check_required_arguments(spec.args, f'schedule "{name}"')
