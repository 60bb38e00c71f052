"""The extra connection on which PostgreSQL records a large batch of successes during a claim."""

from support.backend_marks import postgres_only
from support.databases import execute_sql
from support.store_driver import build_success
from support.waiting import wait_until


def count_connections(url):
    query = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'stoker' AND datname = current_database()"
    return execute_sql(url, query)[0][0]


@postgres_only
def test_large_complete_and_claim_uses_temporary_second_connection(app, url, driver, job):
    dependant = job.using(after=app.enqueue_many([job.bind()] * 100)).enqueue()
    successes = [build_success(claimed_job) for claimed_job in driver.resolve_and_claim()]
    # The second connection must open even if a newer release has migrated the schema during a deploy.
    execute_sql(url, "INSERT INTO stoker.migrations (version) VALUES (99)")
    initial_count = count_connections(url)

    response = driver.complete_and_claim(100, successes=successes)

    assert response.completed_count == 100
    assert response.due_times.next_resolver_item == 0
    assert count_connections(url) == initial_count + 1
    assert [claimed_job.id for claimed_job in driver.resolve_and_claim()] == [dependant.id]
    wait_until(lambda: driver.resolve_and_claim() == [] and count_connections(url) == initial_count)
