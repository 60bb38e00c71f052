"""Skips the tests that need a program which is not installed."""

import os

import pytest

from support.programs import find_program

_DEBIAN_PACKAGES = {
    "initdb": "postgresql",
    "pgbouncer": "pgbouncer",
    "chromium": "chromium",
    "node": "nodejs",
    "openssl": "openssl",
    "mariadbd": "mariadb-server-core",
}


def list_missing_programs():
    return [program for program in _DEBIAN_PACKAGES if not find_program(program)]


def describe_missing_program(program):
    package = _DEBIAN_PACKAGES[program]
    return f"{program} is not installed, so the tests that need it were SKIPPED. Run: apt-get install {package}"


def require_program(program):
    """Skip the current test if `program` is missing. In CI, fail it instead."""
    if find_program(program):
        return
    if os.environ.get("CI"):
        pytest.fail(describe_missing_program(program))
    pytest.skip(describe_missing_program(program))
