"""Fixtures for the hosting tests."""

import logging
from contextlib import closing

import pytest

from stoker import Stoker


@pytest.fixture
def app(sqlite_url):
    """An app on SQLite only, because hosting does not depend on the backend."""
    with closing(Stoker(sqlite_url)) as app:
        yield app


@pytest.fixture
def list_logged_warnings(caplog):
    """A function that returns the messages that have been logged at level WARNING or higher."""

    def list_logged_warnings():
        return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]

    return list_logged_warnings
