"""Fixtures for the dashboard and API tests."""

from contextlib import closing

import pytest

from stoker import Stoker


@pytest.fixture
def sqlite_app(sqlite_url):
    """An app with no jobs, for behaviour that does not depend on the backend."""
    with closing(Stoker(sqlite_url)) as app:
        yield app
