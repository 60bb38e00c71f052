"""Completes the settings that the Django page shows, so that the rest of the page can run."""

import django
from django.conf import settings
from django.core.management import call_command


def set_up_django(installed_apps, tasks):
    databases = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "site.db"}}
    settings.configure(INSTALLED_APPS=installed_apps, TASKS=tasks, DATABASES=databases)
    django.setup()
    call_command("migrate")
