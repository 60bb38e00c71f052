"""The alert that applications receive, and its delivery by Apprise URL: mail, Slack, webhooks and others."""

from msgspec import Struct

from stoker.errors import ConfigurationError, StokerError, require_extra
from stoker.store.cluster.alerts import AlertKind

_MAX_SCHEME_LENGTH = 20


class Alert(Struct, frozen=True):
    """One or more events of the same kind, passed to each `@app.on_alert` function.

    Attributes:
        kind: What happened, such as "job_failed" or "worker_lost".
        message: A description for people, with one line for each subject.
        count: The number of events that this alert stands for.
        subjects: The names of the jobs, schedules or machines that the events are about.
        app: The name of the app that raised the alert.
    """

    kind: AlertKind
    message: str
    count: int
    subjects: list[str]
    app: str


class AppriseTarget:
    """An alert target for one Apprise URL. The URL holds secrets, so only its scheme is ever shown."""

    def __init__(self, url: str) -> None:
        require_extra("alerts", "an alert URL", "apprise")
        import apprise

        scheme, separator, _ = str(url).partition("://")
        self.__name__ = f"{scheme[:_MAX_SCHEME_LENGTH] if separator else ''}://…"
        self._apprise = apprise.Apprise()
        if not self._apprise.add(url):
            raise ConfigurationError(f"the alert URL {self.__name__} cannot be used. See apprise's list of services.")

    def __call__(self, alert: Alert) -> None:
        title = f"Stoker ({alert.app}): {alert.kind.replace('_', ' ')}"
        # Declared as text, so that markup in an error is escaped for the services that would render it.
        if not self._apprise.notify(alert.message, title, notify_type="failure", body_format="text"):
            raise StokerError("the service did not accept it")
