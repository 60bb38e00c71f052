"""Fixtures that every test directory shares: databases, apps, projects and network proxies."""

import os
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from stoker import Stoker
from support.mysql import EXISTING_SERVER_URL, ExistingMysqlServer, MysqlServer
from support.mysql_selection import should_run_test
from support.postgres import PgBouncer, PostgresServer
from support.project import Project
from support.proxy import Proxy
from support.required_programs import describe_missing_program, list_missing_programs, require_program
from support.reused_database import ReusedDatabase
from support.store_driver import StoreDriver


def pytest_addoption(parser):
    parser.addoption("--all-mysql", action="store_true", help="run every test of the `url` fixture on MySQL too")


def pytest_configure(config):
    config.addinivalue_line("markers", "empty_database: `url` must have no Stoker tables, even on MySQL")


def pytest_collection_modifyitems(config, items):
    all_mysql = config.getoption("--all-mysql")
    selected_items = []
    deselected_items = []
    for item in items:
        if should_run_test(item, Path(__file__).parent, all_mysql=all_mysql):
            selected_items.append(item)
        else:
            deselected_items.append(item)
    config.hook.pytest_deselected(items=deselected_items)
    items[:] = selected_items


def pytest_terminal_summary(terminalreporter):
    for program in list_missing_programs():
        terminalreporter.write_sep("!", describe_missing_program(program), red=True, bold=True)


@pytest.fixture(autouse=True)
def isolated_environment(tmp_path, monkeypatch):
    """Remove the developer's `STOKER_*` variables, and give the test its own directory for lock files."""
    for name in [name for name in os.environ if name.startswith("STOKER_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("STOKER_LOCK_DIR", str(tmp_path / "machine-a"))


@pytest.fixture(scope="session")
def postgres():
    """A PostgreSQL server that the tests of one pytest process share."""
    require_program("initdb")
    with closing(PostgresServer()) as server:
        yield server


@pytest.fixture
def dedicated_postgres():
    """A PostgreSQL server for one test, which may stop or reconfigure it."""
    require_program("initdb")
    with closing(PostgresServer()) as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    """The URL of an empty database on the shared server."""
    url = postgres.create_database()
    yield url
    database_name = url.rpartition("/")[2]
    postgres.execute(f"DROP DATABASE {database_name} WITH (FORCE)")


@pytest.fixture(scope="session")
def mysql_server():
    """A MariaDB server that the tests of one pytest process share, or the server at `STOKER_TEST_MYSQL_URL`."""
    if EXISTING_SERVER_URL:
        yield ExistingMysqlServer(EXISTING_SERVER_URL)
        return
    require_program("mariadbd")
    with closing(MysqlServer()) as server:
        yield server


@pytest.fixture
def create_mysql_server():
    """A factory that takes the arguments of `MysqlServer`. The servers are removed after the test."""
    if EXISTING_SERVER_URL:
        pytest.skip("the test needs its own server, and STOKER_TEST_MYSQL_URL is set")
    require_program("mariadbd")
    with ExitStack() as stack:
        yield lambda *options, **keywords: stack.enter_context(closing(MysqlServer(*options, **keywords)))


@pytest.fixture
def own_mysql_server(create_mysql_server):
    """A MariaDB server for one test, which may stop or reconfigure it."""
    return create_mysql_server()


@pytest.fixture
def mysql_url(mysql_server):
    """The URL of an empty database on the shared server."""
    url = mysql_server.create_database()
    yield url
    mysql_server.drop_database(url)


@pytest.fixture(scope="session")
def reused_mysql_database(mysql_server):
    with closing(ReusedDatabase(mysql_server)) as database:
        yield database


@pytest.fixture
def migrated_mysql_url(reused_mysql_database):
    """The URL of a database on the shared server in which Stoker's tables exist and hold no data."""
    yield reused_mysql_database.acquire()
    reused_mysql_database.release()


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/jobs.db"


@pytest.fixture(params=["sqlite", "postgres", "mysql"])
def url(request):
    """The URL of an empty database. The test runs once for each backend, subject to `support.mysql_selection`.

    On MySQL, Stoker's tables already exist unless the test has the mark `empty_database`.
    """
    if request.param == "mysql" and not request.node.get_closest_marker("empty_database"):
        return request.getfixturevalue("migrated_mysql_url")
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def app(url):
    """An app with no jobs, on each backend."""
    with closing(Stoker(url)) as app:
        yield app


@pytest.fixture
def driver(app, url):
    """A `StoreDriver` for `app`, with the database clock stopped at `START_TIME`."""
    return StoreDriver(app, url)


@pytest.fixture
def create_project(tmp_path):
    """A factory that takes a database URL. The projects' processes are killed after the test."""
    projects = []

    def create_project(url):
        project = Project(tmp_path, url)
        projects.append(project)
        return project

    yield create_project
    for project in projects:
        project.close()


@pytest.fixture
def project(url, create_project):
    """A project on each backend."""
    return create_project(url)


@pytest.fixture
def sqlite_project(sqlite_url, create_project):
    """A project on SQLite only, also for behaviour that does not depend on the backend."""
    return create_project(sqlite_url)


@pytest.fixture
def postgres_project(postgres_url, create_project):
    return create_project(postgres_url)


@pytest.fixture
def mysql_project(mysql_url, create_project):
    return create_project(mysql_url)


@pytest.fixture
def proxy(postgres, postgres_url):
    """A proxy in front of PostgreSQL. `proxy.url` reaches the database of `postgres_url` through it."""
    with closing(Proxy(lambda: postgres.port)) as proxy:
        proxy.url = postgres_url.replace(str(postgres.port), str(proxy.port), 1)
        yield proxy


@pytest.fixture
def pgbouncer(postgres):
    require_program("pgbouncer")
    with closing(PgBouncer(postgres)) as server:
        yield server
