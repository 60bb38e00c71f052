"""`PrefetchController`, which decides how many jobs to claim beyond the free slots."""

import pytest

from stoker.runtime.worker.prefetch import PrefetchController

RELEASE_TIMEOUT_SECONDS = 0.1


def create_controller(prefetch_count):
    controller = PrefetchController()
    controller.prefetch_count = prefetch_count
    return controller


def test_new_controller_claims_only_for_free_slots():
    assert PrefetchController().compute_claim_limit(slot_count=10, assigned_count=3) == 7


@pytest.mark.parametrize(("finished_count", "expected_count"), [(0, 0), (99, 0), (100, 1), (5000, 50)])
def test_prefetch_count_is_number_of_jobs_that_finish_in_ten_milliseconds(finished_count, expected_count):
    controller = create_controller(prefetch_count=20)

    controller.record_throughput(finished_count, elapsed_seconds=1)

    assert controller.prefetch_count == expected_count


def test_prefetch_count_grows_at_most_eightfold_per_batch():
    controller = PrefetchController()

    prefetch_counts = []
    for _ in range(3):
        controller.record_throughput(finished_count=1, elapsed_seconds=0)
        prefetch_counts.append(controller.prefetch_count)

    assert prefetch_counts == [8, 64, 512]


def test_prefetch_count_is_capped_at_maximum():
    controller = PrefetchController(max_prefetch_count=30)

    controller.record_throughput(finished_count=1000, elapsed_seconds=0.001)

    assert controller.prefetch_count == 30


def test_reset_stops_prefetching():
    controller = create_controller(prefetch_count=20)

    controller.reset()

    assert controller.compute_claim_limit(slot_count=10, assigned_count=10) == 0


@pytest.mark.parametrize(
    ("assigned_count", "expected_limit"), [(0, 15), (4, 11), (10, 5), (15, 5), (18, 2), (20, 0), (25, 0)]
)
def test_claim_limit_allows_at_most_two_prefetched_batches(assigned_count, expected_limit):
    controller = create_controller(prefetch_count=5)

    assert controller.compute_claim_limit(slot_count=10, assigned_count=assigned_count) == expected_limit


@pytest.mark.parametrize(
    ("waiting_count", "oldest_claim_at"),
    [(0, 102), (5, 101), (6, 100)],
    ids=["no_job_waits", "previous_batch_waits", "older_batch_waits"],
)
def test_release_timeout_counts_from_claim_of_oldest_waiting_job(waiting_count, oldest_claim_at):
    controller = create_controller(prefetch_count=5)
    controller.record_delivery(waiting_count=0, previous_claim_at=0, now=100)

    controller.record_delivery(waiting_count=waiting_count, previous_claim_at=101, now=102)

    assert controller.release_at == pytest.approx(oldest_claim_at + RELEASE_TIMEOUT_SECONDS)
