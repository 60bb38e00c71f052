"""Providers: validation at startup, overrides, and sharing with FastAPI."""

from typing import Annotated

import fastapi
import pytest

from stoker import ConfigurationError, Depends


async def assert_startup_fails(app, expected_message):
    with pytest.raises(ConfigurationError, match=expected_message):
        async with app.running():
            pass


def build_cyclic_provider():
    def get_user(team: Annotated[None, Depends(get_team)]): ...

    def get_team(user: Annotated[None, Depends(get_user)]): ...

    return get_user


async def test_service_with_scoped_dependency_fails_startup(app):
    def open_session(): ...

    @app.service
    def cache(session=Depends(open_session)): ...

    await assert_startup_fails(app, 'service "cache" .* depends on "open_session"')


async def test_dependency_cycle_in_job_fails_startup(app):
    get_user = build_cyclic_provider()

    @app.job
    async def send_report(user=Depends(get_user)): ...

    await assert_startup_fails(app, "get_user -> get_team -> get_user")


async def test_dependency_cycle_in_periodic_loop_fails_startup(app):
    app.periodic(1)(build_cyclic_provider())

    await assert_startup_fails(app, "get_team -> get_user -> get_team")


async def test_provider_with_unresolvable_parameter_fails_startup(app):
    def get_user(request): ...

    @app.job
    async def send_report(user=Depends(get_user)): ...

    await assert_startup_fails(app, '"request" of "get_user"')


async def test_provider_is_shared_between_fastapi_route_and_job(app):
    api = fastapi.FastAPI()
    created_engines = []
    sent_messages = []

    @app.service
    async def database():
        created_engines.append("engine")
        yield "engine"

    async def open_session(engine=fastapi.Depends(database)):
        yield f"session of {engine}"

    type DatabaseSession = Annotated[str, fastapi.Depends(open_session)]

    @api.get("/")
    @app.job
    async def get_session(session: DatabaseSession) -> str:
        return session

    async def send(message):
        sent_messages.append(message)

    async with app.running():
        handle = await get_session.aenqueue()
        job_result = await handle.aresult(60)
        await api({"type": "http", "method": "GET", "path": "/", "query_string": b"", "headers": []}, None, send)

    assert job_result == "session of engine"
    assert sent_messages[-1]["body"] == b'"session of engine"'
    assert created_engines == ["engine"]


async def test_override_applies_only_inside_its_block(app):
    @app.service
    def mailer():
        raise AssertionError("the overridden service must not start")

    def get_sender():
        return "real"

    def build_message(transport=Depends(mailer), sender=Depends(get_sender)):
        return f"{transport} {sender}"

    @app.job
    async def send_message(message=Depends(build_message)):
        return message

    with app.override(mailer, lambda: "outbox"):
        async with app.running():
            with app.override(get_sender, lambda: "fake"):
                handle = await send_message.aenqueue()
                assert await handle.aresult(60) == "outbox fake"

            async with app.scope() as scope:
                assert await scope.get(build_message) == "outbox real"


async def test_explicit_scope_caches_provider_value(app):
    def open_session():
        return object()

    async with app.running(), app.scope() as scope:
        assert await scope.get(open_session) is await scope.get(open_session)
