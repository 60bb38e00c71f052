"""The delays that a `Retry` policy computes."""

import pytest

from stoker import Retry


@pytest.mark.parametrize(("attempt", "base_delay"), [(1, 10), (2, 60), (3, 360)])
def test_default_delay_grows_exponentially_with_jitter(attempt, base_delay):
    delays = {Retry().compute_delay(attempt, ValueError()) for _ in range(50)}

    assert len(delays) > 1
    assert min(delays) >= base_delay * 0.8
    assert max(delays) <= base_delay * 1.2


def test_explicit_delay_is_constant():
    policy = Retry(3, delay=300)

    assert [policy.compute_delay(attempt, ValueError()) for attempt in (1, 2, 3)] == [300, 300, 300]


def test_backoff_is_capped_at_max_delay():
    policy = Retry(9, delay=1, backoff=2, max_delay=5)

    assert [policy.compute_delay(attempt, ValueError()) for attempt in (1, 3, 4)] == [1, 4, 5]
