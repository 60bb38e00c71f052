"""`PollScheduler`, which decides when the dispatcher next polls, and from where it scans."""

import pytest

from stoker.runtime.worker.poll_scheduler import PollScheduler
from stoker.store.models import ClaimedJob, ClaimRequest, ClaimResponse, DueTimes, WorkerCapabilities

NOW = 100.0
CLAIM_LIMIT = 2
CURSOR = "cursor"
MIN_INTERVAL_SECONDS = 0.01
MAX_INTERVAL_SECONDS = 1.5


def record_poll(
    scheduler, *, now=NOW, claim_limit=CLAIM_LIMIT, job_count=0, is_head_scan=True, scan_seconds=0, next_job_in=None
):
    """Record a poll that returned `job_count` jobs, and return the seconds until the next poll."""
    request = ClaimRequest(
        worker_id=1,
        capabilities=WorkerCapabilities(app="default", names=frozenset(["report"])),
        successes=[],
        claim_limit=claim_limit,
        free_slot_count=claim_limit,
    )
    jobs = [
        ClaimedJob(id=job_id, claim_number=1, attempt=1, name="report", args="{}", due_at=0)
        for job_id in range(job_count)
    ]
    due_times = DueTimes(
        next_job=next_job_in, next_tick=None, next_alert=None, next_resolver_item=None, next_adoption=None
    )
    response = ClaimResponse(
        jobs=jobs,
        completed_count=0,
        cancelling_ids=[],
        cursor=CURSOR,
        last_queue="emails",
        scan_seconds=scan_seconds,
        now=now,
        due_times=due_times if is_head_scan else None,
    )
    return scheduler.record_poll(request, response, now) - now


@pytest.fixture
def scheduler():
    return PollScheduler()


@pytest.fixture
def idle_scheduler(scheduler):
    """A scheduler that has backed off to the maximum interval."""
    for _ in range(10):
        record_poll(scheduler)
    return scheduler


def test_interval_doubles_after_each_empty_poll_up_to_maximum(scheduler):
    delays = [record_poll(scheduler) for _ in range(10)]

    assert delays == pytest.approx([0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28, 1.5, 1.5])


def test_reset_interval_undoes_backoff(idle_scheduler):
    idle_scheduler.reset_interval()

    assert record_poll(idle_scheduler) == pytest.approx(MIN_INTERVAL_SECONDS)


@pytest.mark.parametrize(
    ("next_job_in", "expected_delay"),
    [(0.3, 0.3), (60, MAX_INTERVAL_SECONDS), (-1, MIN_INTERVAL_SECONDS)],
    ids=["within_interval", "after_interval", "overdue"],
)
def test_next_poll_is_no_later_than_next_due_job(idle_scheduler, next_job_in, expected_delay):
    assert record_poll(idle_scheduler, next_job_in=next_job_in) == pytest.approx(expected_delay)


def test_full_batch_is_followed_by_immediate_poll(idle_scheduler):
    assert record_poll(idle_scheduler, job_count=CLAIM_LIMIT) == 0


def test_poll_with_zero_claim_limit_is_not_full_batch(idle_scheduler):
    assert record_poll(idle_scheduler, claim_limit=0) == pytest.approx(MAX_INTERVAL_SECONDS)


def test_end_of_backlog_is_followed_by_one_immediate_poll(scheduler):
    record_poll(scheduler, job_count=CLAIM_LIMIT)

    delays = [record_poll(scheduler) for _ in range(2)]

    assert delays == pytest.approx([0, MIN_INTERVAL_SECONDS])


def test_flush_is_deferred_for_50_milliseconds_from_start_of_backlog(scheduler):
    record_poll(scheduler, job_count=CLAIM_LIMIT)
    record_poll(scheduler, job_count=CLAIM_LIMIT, now=NOW + 0.03)

    assert scheduler.should_delay_flush(NOW + 0.04)
    assert not scheduler.should_delay_flush(NOW + 0.06)


def test_flush_is_not_deferred_after_backlog_ends(scheduler):
    record_poll(scheduler, job_count=CLAIM_LIMIT)

    scheduler.reset_flush_delay()

    assert not scheduler.should_delay_flush(NOW)


def test_first_poll_scans_from_head(scheduler):
    assert scheduler.get_cursor(NOW) is None


def test_cursor_is_used_for_nine_times_duration_of_head_scan(scheduler):
    record_poll(scheduler, scan_seconds=1)

    assert scheduler.get_cursor(NOW + 8.9) == CURSOR
    assert scheduler.get_cursor(NOW + 9) is None


def test_due_job_waits_for_pause_between_head_scans(idle_scheduler):
    assert record_poll(idle_scheduler, scan_seconds=0.1, next_job_in=0.3) == pytest.approx(0.9)


def test_empty_scan_from_cursor_is_followed_by_earliest_permitted_head_scan(idle_scheduler):
    record_poll(idle_scheduler, scan_seconds=0.1)

    assert record_poll(idle_scheduler, is_head_scan=False) == pytest.approx(0.9)


@pytest.mark.parametrize("method_name", ["discard_cursor", "force_head_scan"])
def test_head_scan_can_be_requested_during_pause(scheduler, method_name):
    record_poll(scheduler, scan_seconds=1)

    getattr(scheduler, method_name)()

    assert scheduler.get_cursor(NOW) is None


def test_worker_without_free_slots_waits_50_milliseconds_between_polls(scheduler):
    record_poll(scheduler)

    assert scheduler.get_delay_when_full(NOW + 0.02) == pytest.approx(0.03)


def test_forced_head_scan_is_due_even_without_free_slots(scheduler):
    record_poll(scheduler)

    scheduler.force_head_scan()

    assert scheduler.get_delay_when_full(NOW) <= 0


def test_last_served_queue_is_stored_for_round_robin(scheduler):
    record_poll(scheduler)

    assert scheduler.last_queue == "emails"
