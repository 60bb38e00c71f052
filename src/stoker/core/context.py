"""The parts of one application, grouped for the entry points that wire them together."""

import threading
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Self

from stoker.core.app_loader import track_app
from stoker.core.config import AppConfig
from stoker.core.registry import Registry
from stoker.core.store_provider import StoreProvider

if TYPE_CHECKING:
    from stoker.core.events import EventBus


@dataclass(frozen=True, eq=False, repr=False)
class AppContext:
    """Only wiring code takes the whole context. Every other consumer takes the parts that it uses."""

    config: AppConfig
    registry: Registry
    store_provider: StoreProvider
    stopping: threading.Event = field(default_factory=threading.Event)  # Set when a shutdown begins.

    def __post_init__(self) -> None:
        track_app(self)

    @cached_property
    def events(self) -> EventBus:
        from stoker.core.events import EventBus  # A process that only enqueues emits no events.

        return EventBus()

    def resolve_context(self) -> Self:
        """Implement the `Owner` protocol of jobs, which a group implements with a later lookup."""
        return self
