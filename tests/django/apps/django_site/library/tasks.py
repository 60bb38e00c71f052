"""Django tasks, and one native Stoker job, for `scenario.py` and `tests.py`."""

import contextlib
import functools
import os

from django.db import DatabaseError, connection
from django.tasks import task

from library.models import Book
from stoker import Limit, Retry
from stoker.django import app, configure


class OutOfPrintError(Exception):
    pass


@task
def echo(first, /, second=2, *args, **kwargs):
    return first, second, args, kwargs


@task(priority=5, queue_name="mail")
async def count_books():
    return await Book.objects.acount()


@task
def fail(use_custom_error):
    if use_custom_error:
        raise OutOfPrintError("no copies left")
    raise KeyError("isbn")


@task(takes_context=True)
@configure(retries=Retry(1, delay=0), limit=Limit(1, per="shelf"), redact=["pin"])
def succeed_on_retry(context, shelf, pin=None):
    if context.attempt == 1:
        raise ValueError(f"{pin} is not accepted yet")
    return [context.task_result.id, context.attempt, pin]


@task
@configure(run_in="process")
def add_book(title):
    Book.objects.create(title=title)
    return os.getpid()


@task
@configure(cron="0 2 * * *")
def count_books_nightly():
    return Book.objects.count()


@app.job(retries=0)
def query_database(close_connection: bool) -> int:
    """With `close_connection`, leave Django a broken server connection for the next job."""
    book_count = Book.objects.count()
    if close_connection and connection.vendor == "postgresql":
        connection.connection.close()
    elif close_connection and connection.vendor == "mysql":
        # Closing a mysqlclient connection twice is an error, so the server ends this one.
        with contextlib.suppress(DatabaseError), connection.cursor() as cursor:
            cursor.execute("KILL connection_id()")
    return book_count


def inject_client(function):
    """Supply the first argument, so that the wrapper's parameters differ from the signature that it reports."""

    @functools.wraps(function)
    def call_with_client(*args):
        return function("client", *args)

    return call_with_client


@task(backend="inline")
@inject_client
def map_number_to_client(client, number):
    return {number: client}
