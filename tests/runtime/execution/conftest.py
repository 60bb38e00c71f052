"""Fixtures that run a test once with a supervisor and once without."""

import pytest


@pytest.fixture(params=[True, False], ids=["supervised", "unsupervised"])
def is_supervised(request):
    return request.param


@pytest.fixture
def worker_command(is_supervised):
    """Arguments for `Project.start_process`. Without a supervisor, the app's main block sets the same `grace`."""
    if is_supervised:
        return ("stoker", "run", "shop", "--grace", 3)
    return ("python", "shop.py")
