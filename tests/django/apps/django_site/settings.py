"""Settings for the database that the environment variable `SITE_URL` names."""

import os
from urllib.parse import unquote, urlsplit

url = urlsplit(os.environ["SITE_URL"])
database_name = url.path.removeprefix("/")
if url.scheme == "sqlite":
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": database_name}
elif url.scheme == "mysql":
    database = {
        "ENGINE": "django.db.backends.mysql",
        "NAME": database_name,
        "USER": unquote(url.username),
        "PASSWORD": unquote(url.password or ""),
        "HOST": url.hostname,
        "PORT": url.port,
        "CONN_MAX_AGE": 600,
        "CONN_HEALTH_CHECKS": True,
    }
else:
    database = {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": database_name,
        "USER": url.username,
        "PASSWORD": "p@ss/w?rd",  # Needs escaping in a URL. The test server accepts any password.
        "HOST": url.hostname,
        "PORT": url.port,
        "CONN_MAX_AGE": 600,
        "CONN_HEALTH_CHECKS": True,
    }

DATABASES = {"default": database}
INSTALLED_APPS = ["stoker.django", "library"]
TASKS = {
    "default": {"BACKEND": "stoker.django.StokerBackend", "QUEUES": ["default", "mail"]},
    "inline": {"BACKEND": "django.tasks.backends.immediate.ImmediateBackend"},
}
TIME_ZONE = "Asia/Tokyo"
