"""Tests an application's jobs on the real engine, with a temporary database and a clock that the test advances."""

from stoker.testing.harness import Harness

__all__ = ["Harness"]
