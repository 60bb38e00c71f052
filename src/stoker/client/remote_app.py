"""Determines which app runs a job whose code is not in this app."""

from stoker.core.config import AppConfig
from stoker.core.store_provider import StoreProvider
from stoker.errors import ConfigurationError


class RemoteApp:
    """The app that runs a remote job. If `name` is None, it is looked up in the catalog and then cached."""

    def __init__(self, name: str | None) -> None:
        self.name = name

    def resolve_name(self, config: AppConfig, store_provider: StoreProvider, job_name: str) -> str:
        """Return an empty name if no worker has declared the job yet. The first app that declares it adopts the job."""
        if self.name is None:
            from stoker.store.jobs import catalog

            app_names = catalog.find_apps(store_provider.get_store(), job_name)
            self.name = choose_app(config, job_name, app_names)
        return self.name or ""


def choose_app(config: AppConfig, job_name: str, app_names: list[str]) -> str | None:
    """Choose among the apps that declare a job, preferring the caller's. Raises `ConfigurationError` if ambiguous."""
    if config.is_named and config.name in app_names:
        return config.name
    if len(app_names) > 1:
        raise ConfigurationError(
            f'several apps declare a job "{job_name}": {", ".join(app_names)}. Select one with the option app.'
        )
    return app_names[0] if app_names else None
