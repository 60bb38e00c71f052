"""The options of an application, fixed when its `Stoker` is created."""

from dataclasses import dataclass

from stoker.core.liveness import Liveness


@dataclass(frozen=True, kw_only=True)
class AppConfig:
    name: str
    is_named: bool  # The `name` argument was passed, as opposed to defaulting to "default".
    aliases: tuple[str, ...]  # Previous names of the app, whose jobs it adopts.
    timezone: str
    liveness: Liveness
    keep_succeeded_seconds: float
    keep_failed_seconds: float
    alert_window_seconds: float
