"""A Django project in one module, with one task, on the database that `STOKER_URL` names."""

import importlib
import os
from urllib.parse import urlsplit

import django.conf
import django.tasks

url = urlsplit(os.environ["STOKER_URL"])
database = {
    "ENGINE": "django.db.backends." + url.scheme.replace("sqlite", "sqlite3"),
    "NAME": url.path[1:],
    "USER": url.username,
    "HOST": url.hostname,
    "PORT": url.port,
}
tasks = {"default": {"BACKEND": "stoker.django.StokerBackend"}}
django.conf.settings.configure(DATABASES={"default": database}, TASKS=tasks, INSTALLED_APPS=["stoker.django"])
django.setup()


@django.tasks.task
def noop(value): ...


# Importing this module reads the settings, so it must come last.
app = importlib.import_module("stoker.django.worker").app
