"""Shares one claim's limit among queues."""

import math
from collections import deque
from collections.abc import Callable, Iterable

from stoker.store.models import MAX_BATCH_BYTES, ClaimedJob

# Takes a queue, a job limit and a byte budget. Returns the jobs that it claimed, and their size in bytes.
type ClaimFromQueue = Callable[[str, int, int], tuple[list[ClaimedJob], int]]


def claim_round_robin(
    queues: Iterable[str], last_queue: str, claim_limit: int, claim_from_queue: ClaimFromQueue
) -> tuple[list[ClaimedJob], str]:
    """Return the claimed jobs, and the last queue that supplied one.

    Queues take turns, starting after `last_queue`. In each round, every queue gets an equal share of the remaining
    limit. A queue that fills its share takes part in the next round.
    """
    pending_queues = deque(sorted(queues, key=lambda queue: (queue <= last_queue, queue)))
    claimed_jobs: list[ClaimedJob] = []
    byte_budget = MAX_BATCH_BYTES
    queues_left_in_round = 0
    while len(claimed_jobs) < claim_limit and pending_queues and byte_budget > 0:
        if not queues_left_in_round:
            queues_left_in_round = len(pending_queues)
        share = math.ceil((claim_limit - len(claimed_jobs)) / queues_left_in_round)
        queues_left_in_round -= 1
        queue = pending_queues.popleft()
        jobs, size_bytes = claim_from_queue(queue, share, byte_budget)
        byte_budget -= size_bytes
        if jobs:
            claimed_jobs += jobs
            last_queue = queue
        if len(jobs) == share:
            pending_queues.append(queue)
    return claimed_jobs, last_queue
