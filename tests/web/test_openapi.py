"""The OpenAPI document of the HTTP API."""

import pytest
from openapi_spec_validator import validate

from support.web import open_dashboard


@pytest.fixture
def document(sqlite_app):
    return open_dashboard(sqlite_app).get("/api/openapi.json").json()


def test_document_is_valid_openapi(document):
    validate(document)


def test_new_job_schema_requires_only_job_name(document):
    assert document["components"]["schemas"]["NewJob"]["required"] == ["job"]
