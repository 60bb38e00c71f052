"""Marks that restrict a test of the `url` fixture, and of the fixtures built on it, to some backends."""

import pytest

sqlite_only = pytest.mark.parametrize("url", ["sqlite"], indirect=True)
postgres_only = pytest.mark.parametrize("url", ["postgres"], indirect=True)
mysql_only = pytest.mark.parametrize("url", ["mysql"], indirect=True)
postgres_and_mysql = pytest.mark.parametrize("url", ["postgres", "mysql"], indirect=True)
