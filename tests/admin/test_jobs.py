"""Bulk actions on jobs: retrying a failure group, and deleting prerequisites."""

from stoker.admin.admin import Admin
from support.embedded_worker import run_worker
from support.waiting import wait_until, wait_until_finished


def test_retry_by_cause_retries_only_that_failure_group(app):
    admin = Admin(app.context)
    active_faults = {"gateway", "address"}

    @app.job(retries=0)
    def ship(order: int):
        if order % 2 == 1 and "gateway" in active_faults:
            raise ValueError(f"the gateway refused order {order}")
        if "address" in active_faults:
            raise ValueError(f"order {order} has no address")

    with run_worker(app):
        handles = app.enqueue_many(ship.bind(order) for order in range(7))
        jobs = [wait_until_finished(app, handle) for handle in handles]
        assert sorted(group.jobs for group in app.jobs.failures()) == [3, 4]

        active_faults.clear()
        with app.acting_as("ops"):
            assert app.jobs.retry_many(cause=jobs[1].cause) == 3
        wait_until(lambda: app.jobs.counts()["succeeded"] == 3)

    (remaining_group,) = app.jobs.failures()
    assert remaining_group.jobs == 4
    assert remaining_group.message == "order 6 has no address"

    (audit_entry,) = admin.list_audit_entries()
    assert audit_entry.actor == "ops"
    assert audit_entry.action == "retry"
    assert audit_entry.detail == "3 jobs"

    periods = admin.get_activity()
    assert len(periods) == 60
    assert sum(period.succeeded for period in periods) == 3
    assert sum(period.failed for period in periods) == 7


def test_prerequisite_is_deleted_only_together_with_its_dependents(app):
    work = app.job(lambda: None, name="work")
    first = work.using(delay=60).enqueue()
    second = work.using(after=first).enqueue()
    third = work.using(after=second).enqueue()
    job_ids = [first.id, second.id, third.id]

    assert app.jobs.apply_to_ids("delete", [first.id, second.id]) == 0
    assert [app.jobs.get(job_id).state for job_id in job_ids] == ["scheduled", "blocked", "blocked"]

    assert app.jobs.apply_to_ids("delete", job_ids) == 3
