"""The SQLite backend's SQL condition for a set of ids."""

import random
import sqlite3
from contextlib import closing

from stoker.store.backends.sqlite.id_sets import build_id_condition


def test_condition_matches_exactly_the_ids_at_any_density():
    generator = random.Random(1)
    distinct_conditions = set()
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("CREATE TABLE jobs (id INTEGER PRIMARY KEY)")
        connection.executemany("INSERT INTO jobs VALUES (?)", [(job_id,) for job_id in range(400)])
        for _ in range(300):
            density = generator.choice([1, 0.98, 0.85, 0.3, 0])
            job_ids = [job_id for job_id in range(100, generator.randrange(100, 300)) if generator.random() < density]
            repeated_ids = job_ids[: generator.randrange(3)]  # A stale run and a later run can have the same job id.

            condition, parameters = build_id_condition(sorted(job_ids + repeated_ids))

            rows = connection.execute(f"SELECT id FROM jobs WHERE {condition}", parameters)
            assert [job_id for (job_id,) in rows] == job_ids
            distinct_conditions.add(condition)

    assert len(distinct_conditions) == 3, "the inputs must exercise every form of the condition"
