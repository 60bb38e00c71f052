"""Fixtures for the command-line tests."""

from pathlib import Path

import pytest

SHIPPING_APP_PATH = Path(__file__).parent / "apps" / "shipping.py"


@pytest.fixture
def shop(project):
    """The shipping app, installed in `project`."""
    return project.install_app(SHIPPING_APP_PATH)


@pytest.fixture
def sqlite_shop(sqlite_project):
    """The shipping app, installed in `sqlite_project`."""
    return sqlite_project.install_app(SHIPPING_APP_PATH)
