"""The database URL that `Stoker` takes: its default, its accepted forms and its errors."""

import pytest
import sqlalchemy

from stoker import ConfigurationError, DatabaseError, Stoker
from stoker.store.url import parse_url

SQLALCHEMY_URL = sqlalchemy.make_url("postgresql+asyncpg://me:p%40ss@host:5/shop?ssl=require")


def test_default_is_lazily_created_file_in_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    app = Stoker()

    assert f"sqlite:///{tmp_path}/stoker.db" in repr(app)
    assert not (tmp_path / "stoker.db").exists()


def test_environment_variable_overrides_default(monkeypatch):
    monkeypatch.setenv("STOKER_URL", "postgres://host/shop")

    assert "postgresql://host/shop" in repr(Stoker())


@pytest.mark.parametrize(
    "sqlalchemy_url", [SQLALCHEMY_URL, SQLALCHEMY_URL.render_as_string(hide_password=False)], ids=["object", "string"]
)
def test_sqlalchemy_postgres_url_is_converted(sqlalchemy_url):
    parsed_url = parse_url(sqlalchemy_url)

    assert str(parsed_url) == "postgresql://me@host:5/shop?sslmode=require"
    assert parsed_url.secrets == {"password": "p@ss"}


def test_sqlalchemy_sqlite_url_is_converted():
    assert parse_url("sqlite+aiosqlite:////a/b.db").location == "/a/b.db"


def test_at_sign_in_query_does_not_end_password():
    parsed_url = parse_url("postgresql://me:p@host/shop?application_name=a@b")

    assert str(parsed_url).startswith("postgresql://me@host/shop?")


def test_password_may_contain_unescaped_slash_and_question_mark():
    assert parse_url("postgresql://me:a/b?c@host/shop").secrets == {"password": "a/b?c"}


@pytest.mark.parametrize(
    ("invalid_url", "message"),
    [
        ("jobs.db", "does not start with a scheme"),
        ("", "does not start with a scheme"),
        ("oracle://host/shop", 'no store for "oracle"'),
        ("sqlite://jobs.db", "three slashes"),
        ("sqlite:///:memory:", "would lose its jobs"),
        ("postgresql://host:port/shop", "port"),
    ],
)
def test_invalid_url_is_rejected_with_reason(invalid_url, message):
    with pytest.raises(ConfigurationError, match=message):
        Stoker(invalid_url)


def test_missing_sqlite_directory_is_reported(tmp_path):
    with pytest.raises(DatabaseError, match="directory exists"):
        Stoker(f"sqlite:///{tmp_path}/missing/jobs.db").jobs.counts()


def test_non_sqlite_file_is_rejected_without_modification(tmp_path):
    path = tmp_path / "notes.txt"
    content = "not a database, " * 100
    path.write_text(content)

    with pytest.raises(DatabaseError, match="not an SQLite database"):
        Stoker(f"sqlite:///{path}").jobs.counts()

    assert path.read_text() == content
