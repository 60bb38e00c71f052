"""The driver for tests that insert jobs by name, without declaring them."""

import pytest

from support.store_driver import StoreDriver


@pytest.fixture
def driver(app, url):
    return StoreDriver(app, url, job_names=["a", "b", "c", "work"])
