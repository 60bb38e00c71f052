"""Fixtures for the tests of starting and stopping a worker."""

import pytest


@pytest.fixture(params=["stoker_run", "app_run"])
def start_app(request):
    """A function that starts the project's app: with `stoker run`, then as a script that calls `app.run`."""

    def start_app(project, *, grace):
        if request.param == "stoker_run":
            return project.start_worker("--grace", grace)
        return project.start_process("python", "shop.py", grace)

    return start_app
