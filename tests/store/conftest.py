"""Fixtures that the store's tests share."""

import tarfile

import pytest

from support.upgrade_deployment import FIXTURE_DIRECTORY, Deployment


@pytest.fixture
def job(app):
    """A job named "work" that does nothing."""
    return app.job(lambda index=0: None, name="work")


@pytest.fixture(scope="session")
def old_source_directory(tmp_path_factory):
    """The directory from which release 0.1.0's `stoker` package can be imported."""
    directory = tmp_path_factory.mktemp("release-0.1.0")
    with tarfile.open(FIXTURE_DIRECTORY / "stoker-0.1.0.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return directory / "src"


@pytest.fixture
def deployment(project, old_source_directory, monkeypatch):
    return Deployment(project, old_source_directory, monkeypatch)
