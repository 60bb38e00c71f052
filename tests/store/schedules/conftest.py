"""The driver for schedule tests."""

from datetime import UTC, datetime

import pytest

from support.store_driver import StoreDriver


@pytest.fixture
def driver(app, url):
    """A driver whose schedule methods express times in minutes since 2030-01-01 00:00 UTC."""
    start_time = datetime(2030, 1, 1, tzinfo=UTC).timestamp()
    return StoreDriver(app, url, start_time=start_time, job_names=["report"])
