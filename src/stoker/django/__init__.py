"""Stoker as the backend of `django.tasks`. `app` is the project's `Stoker`, for features that Django lacks."""

from typing import TYPE_CHECKING

from stoker.django.backend import StokerBackend
from stoker.django.project import get_app
from stoker.django.task_jobs import configure

if TYPE_CHECKING:
    from stoker.app import Stoker

    app: Stoker

__all__ = ["StokerBackend", "app", "configure", "get_app"]


def __getattr__(name: str) -> object:
    if name != "app":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return get_app()  # Created lazily, because it reads the settings.
