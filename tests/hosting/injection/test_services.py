"""`app.service`: providers that live as long as the process."""

import asyncio
import threading
from typing import Annotated

import pytest

from stoker import Depends, StokerError


async def test_services_run_in_dependency_order_then_declaration_order(app):
    events = []

    @app.service
    async def cache(connection: Annotated[str, Depends(database)]):
        events.append(f"cache started with {connection}")
        yield
        events.append("cache stopped")

    @app.service
    def database():
        events.append("database started")
        yield "connection"
        events.append("database stopped")

    @app.service
    async def settings():
        events.append("settings loaded")

    async with app.running():
        events.append(f"running with {database.get()}")

    assert events == [
        "database started",
        "cache started with connection",
        "settings loaded",
        "running with connection",
        "cache stopped",
        "database stopped",
    ]


async def test_sync_service_is_confined_to_one_background_thread(app):
    threads = []

    @app.service
    def database():
        threads.append(threading.current_thread())
        yield
        threads.append(threading.current_thread())

    async with app.running():
        pass

    start_thread, stop_thread = threads
    assert start_thread is stop_thread
    assert start_thread is not threading.main_thread()


async def test_app_with_only_services_creates_no_database(app, tmp_path):
    @app.service
    async def cache():
        yield

    async with app.running():
        pass

    assert list(tmp_path.iterdir()) == []


async def test_service_that_raises_cancelled_error_fails_startup(app):
    @app.service
    async def cache():
        raise asyncio.CancelledError

    with pytest.raises(StokerError, match="CancelledError"):
        async with app.running():
            pass
