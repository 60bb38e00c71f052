"""An application can write to its SQLite file while Stoker saturates the write lock."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import pytest

from stoker.store.backends.sqlite.write_throttle import WriteThrottle
from support.waiting import wait_until

APPS_DIRECTORY = Path(__file__).parent / "apps"


class Pause(NamedTuple):
    start: float
    end: float

    def measure_overlap(self, other):
        return min(self.end, other.end) - max(self.start, other.start)


@pytest.fixture
def connection(tmp_path):
    with closing(sqlite3.connect(tmp_path / "jobs.db", autocommit=True)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
        yield connection


def simulate_writes(throttle, connection, *, start, duration, write_seconds, idle_seconds, is_contended=False):
    """Write in a loop on a simulated clock, and return the pauses that `throttle` imposed."""
    now = start
    pauses = []
    while now < start + duration:
        requested_at = now
        if delay := throttle.get_delay(connection, now):
            pauses.append(Pause(now, now + delay))
            now += delay
        if is_contended:
            throttle.record_contention(now)
        now += write_seconds
        throttle.record_write(connection, requested_at, now)
        now += idle_seconds
    return pauses


@pytest.mark.parametrize(
    ("process_count", "transaction_seconds", "busy_timeout_seconds", "write_count"),
    [(1, 0.05, 5, 2), (2, 0.02, 2, 5), (2, 0.3, 2, 3), (6, 0.02, 2, 5)],
)
def test_application_acquires_write_lock_within_its_busy_timeout(
    sqlite_project, connection, process_count, transaction_seconds, busy_timeout_seconds, write_count
):
    def count_commits():
        return connection.execute("SELECT count(*) FROM commits").fetchone()[0]

    def wait_for_next_commit():
        initial_count = count_commits()
        wait_until(lambda: count_commits() > initial_count)

    sqlite_project.install_app(APPS_DIRECTORY / "saturating_writer.py")
    connection.executescript("CREATE TABLE commits (pid); CREATE TABLE orders (id)")
    connection.execute(f"PRAGMA busy_timeout = {busy_timeout_seconds * 1000}")
    for _ in range(process_count):
        sqlite_project.start_process("python", "shop.py", transaction_seconds, process_count)
    wait_until(lambda: connection.execute("SELECT count(DISTINCT pid) FROM commits").fetchone()[0] == process_count)

    for order_id in range(write_count):
        wait_for_next_commit()  # The previous pause has ended.
        connection.execute("INSERT INTO orders VALUES (?)", (order_id,))  # Raises if the busy timeout expires.


def test_single_writer_pauses_for_under_three_percent_of_time(connection):
    pauses = simulate_writes(
        WriteThrottle(), connection, start=100, duration=60, write_seconds=0.01, idle_seconds=0.001
    )

    assert 0 < sum(pause.end - pause.start for pause in pauses) < 0.03 * 60


@pytest.mark.parametrize(("idle_seconds", "is_contended"), [(0.01, False), (0.1, True), (2, True)])
def test_writer_that_does_not_saturate_lock_never_pauses(connection, idle_seconds, is_contended):
    options = {"write_seconds": 0.01, "idle_seconds": idle_seconds, "is_contended": is_contended}

    assert simulate_writes(WriteThrottle(), connection, start=100, duration=30, **options) == []


def test_writers_with_different_start_times_pause_simultaneously(connection):
    options = {"duration": 10, "write_seconds": 0.003, "idle_seconds": 0.001, "is_contended": True}

    first_pauses = simulate_writes(WriteThrottle(), connection, start=100, **options)
    second_pauses = simulate_writes(WriteThrottle(), connection, start=100.1234, **options)

    assert len(second_pauses) > 15
    for pause in second_pauses[1:-1]:
        assert max(pause.measure_overlap(other) for other in first_pauses) > 0.1


def test_write_after_end_of_burst_is_not_delayed(connection):
    for write_time in range(103, 110):
        throttle = WriteThrottle()
        pauses = simulate_writes(
            throttle, connection, start=100, duration=1, write_seconds=0.01, idle_seconds=0, is_contended=True
        )

        assert pauses
        assert throttle.get_delay(connection, write_time) == 0
