"""Invalid keys, prerequisites, limits, rates and bulk filters raise a `ConfigurationError` that names the problem."""

import pytest

from stoker import ConfigurationError, Limit, Rate
from support.backend_marks import sqlite_only

pytestmark = sqlite_only


def test_after_rejects_job_without_history(app, job):
    unrecorded = app.job(print, keep=False).enqueue()

    with pytest.raises(ConfigurationError, match="keep=False"):
        job.using(after=unrecorded)


def test_after_rejects_job_definition(job):
    with pytest.raises(ConfigurationError, match="handles or ids"):
        job.using(after=job)


def test_key_window_rejects_job_without_history(app):
    unrecorded_job = app.job(print, keep=False)

    with pytest.raises(ConfigurationError, match="keep=False"):
        unrecorded_job.using(key="k", key_window=1)


def test_on_duplicate_requires_key(job):
    with pytest.raises(ConfigurationError, match="need a key"):
        job.using(on_duplicate="replace").enqueue()


def test_on_duplicate_rejects_unknown_value(job):
    with pytest.raises(ConfigurationError, match="unknown"):
        job.using(on_duplicate="merge")


def test_limits_with_same_name_must_have_same_count(app):
    app.job(lambda: None, name="first", limit=Limit(1, name="shared"))

    with pytest.raises(ConfigurationError, match="other numbers"):
        app.job(lambda: None, name="second", limit=Limit(2, name="shared"))


def test_per_must_name_parameter_of_job(app):
    with pytest.raises(ConfigurationError, match="not one of its arguments"):
        app.job(lambda tenant: None, name="sync", limit=Limit(1, per="missing")).enqueue(1)


def test_limit_option_rejects_integer(app):
    with pytest.raises(ConfigurationError, match="not a Limit"):
        app.job(lambda: None, name="sync", limit=3)


def test_rate_count_must_be_positive(app):
    with pytest.raises(ConfigurationError, match="1 or more"):
        app.job(lambda: None, name="sync", rate=Rate(0, 1))


def test_delete_many_requires_filter(app):
    with pytest.raises(ConfigurationError, match="every job"):
        app.jobs.delete_many(name=None)


def test_retry_many_rejects_running_state(app):
    with pytest.raises(ConfigurationError, match="does not apply"):
        app.jobs.retry_many(state="running")
