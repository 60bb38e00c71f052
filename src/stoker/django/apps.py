"""The Django app, which connects Stoker to `migrate` and to the test runner."""

from typing import Any

from django.apps import AppConfig
from django.core import mail
from django.db.backends.base.base import NO_DB_ALIAS
from django.db.backends.signals import connection_created
from django.db.models.signals import post_migrate

from stoker.django import project
from stoker.jobs.states import STATES


class StokerConfig(AppConfig):
    name = "stoker.django"
    label = "stoker"

    def ready(self) -> None:
        for alias in project.list_backend_aliases():
            project.get_database(alias).configure_transaction_mode()
        post_migrate.connect(_migrate_tables, sender=self)
        connection_created.connect(_close_apps_before_maintenance)


def _migrate_tables(using: str, verbosity: int = 1, stdout: Any = None, plan: object = None, **_: object) -> None:
    # `flush` sends `post_migrate` with no plan, and only the test runner sets up a mail outbox.
    is_test_flush = plan is None and hasattr(mail, "outbox")
    for alias in project.list_backend_aliases():
        if project.get_database(alias).alias != using:
            continue
        app = project.get_app(alias)
        store_provider = app.context.store_provider
        applied_versions = store_provider.get_store().migrate()
        if applied_versions and verbosity and stdout:
            stdout.write(f"Stoker's tables are now at version {applied_versions[-1]}.")
        if is_test_flush and store_provider.framework_database:  # A flush between tests deletes the jobs too.
            for state in STATES:
                if state != "running":
                    app.jobs.delete_many(state=state)


def _close_apps_before_maintenance(connection: Any, **_: object) -> None:
    """Django connects under `NO_DB_ALIAS` to copy or drop a test database, which an open connection would prevent."""
    if connection.alias == NO_DB_ALIAS:
        for app in project.apps_by_alias.values():
            app.close()
