"""The pytest plugin: the fixture `stoker_harness`, for the app that `stoker_app` gives."""

from collections.abc import Iterator

import pytest

from stoker.app import Stoker
from stoker.testing.harness import Harness


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("stoker_app", "The Stoker app for the fixture stoker_harness, as module:app.")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "stoker(now): the instant at which stoker_harness starts its clock.")


@pytest.fixture
def stoker_app(pytestconfig: pytest.Config) -> Stoker:
    """The app under test: the one that the `stoker_app` setting names, unless a conftest.py overrides this fixture."""
    from stoker.cli.target import load_app

    if not (target := pytestconfig.getini("stoker_app")):
        pytest.fail(
            'stoker_harness needs an app. Set stoker_app = "module:app" for pytest, or define that fixture.', False
        )
    return load_app(target)


@pytest.fixture
def stoker_harness(stoker_app: Stoker, request: pytest.FixtureRequest) -> Iterator[Harness]:
    """A `Harness` around the app."""
    marker = request.node.get_closest_marker("stoker")
    with Harness(stoker_app, *(marker.args if marker else ()), **(marker.kwargs if marker else {})) as harness:
        yield harness
