"""Enqueueing in bulk, from concurrent callers, and after a fork."""

import asyncio
from pathlib import Path

import pytest

from stoker import ArgumentError
from support.databases import create_unique_index

APPS_DIRECTORY = Path(__file__).parent / "apps"


async def test_concurrent_callers_each_get_handle_of_their_job(app):
    job = app.job(lambda index: None, name="work")
    async_calls = [job.using(priority=index % 3).aenqueue(index) for index in range(200)]
    threaded_calls = [asyncio.to_thread(job.enqueue, index) for index in range(200, 300)]

    handles = await asyncio.gather(*async_calls, *threaded_calls)

    indexes_by_id = {record.id: record.args["index"] for record in await app.jobs.alist(limit=1000)}
    assert [indexes_by_id[handle.id] for handle in handles] == list(range(300))


async def test_constraint_violation_fails_only_its_caller(app, url):
    job = app.job(lambda number: None, name="work")
    app.jobs.counts()  # Creates the schema.
    create_unique_index(url, "stoker.jobs", "args")
    numbers = [*range(49), 0]

    results = await asyncio.gather(*(job.aenqueue(number) for number in numbers), return_exceptions=True)

    assert [isinstance(result, Exception) for result in results] == [False] * 49 + [True]


def test_enqueue_many_stores_nothing_if_one_call_is_invalid(app):
    job = app.job(lambda value: value, name="echo")

    with pytest.raises(ArgumentError):
        app.enqueue_many(job.bind(value) for value in (1, object()))

    assert app.jobs.list() == []


def test_enqueue_many_accepts_empty_list(app):
    assert app.enqueue_many([]) == []


async def test_enqueue_many_returns_handles_in_call_order(app):
    immediate_job = app.job(lambda index: index, name="immediate")
    delayed_job = app.job(lambda index: index, name="delayed").using(delay=60)
    calls = [immediate_job.bind(index) if index % 7 else delayed_job.bind(index) for index in range(100)]

    handles = await app.aenqueue_many(calls)

    records_by_id = {record.id: record for record in app.jobs.list(limit=100)}
    records = [records_by_id[handle.id] for handle in handles]
    expected = [(index, "immediate", "ready") if index % 7 else (index, "delayed", "scheduled") for index in range(100)]
    assert [(record.args["index"], record.name, record.state) for record in records] == expected


def test_forked_children_enqueue_after_parent_exits(project):
    shop = project.install_app(APPS_DIRECTORY / "forking_producer.py")

    assert project.start_process("python", "shop.py").wait_for_exit() == 0
    project.set_flag("parent_exited")
    project.wait_for_events("child_finished", count=3)

    numbers = sorted(record.args["number"] for record in shop.app.jobs.list(limit=1000))
    assert numbers == [0, 1, 2, *range(100, 400)]
