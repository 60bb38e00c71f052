"""The hot path: enqueue jobs, claim them, and record plain successes."""

from collections.abc import Awaitable
from typing import TYPE_CHECKING

from stoker.store.models import ClaimedJob, ClaimRequest, ClaimResponse, InsertResult, JobInsertParams
from stoker.store.transaction_adapters import adapt_transaction

if TYPE_CHECKING:  # `import stoker` loads this module, and must not load the drivers.
    from stoker.store.store import Store


def insert_jobs(store: Store, params: list[JobInsertParams], tx: object) -> list[InsertResult]:
    """Insert the jobs atomically, in the caller's transaction `tx` unless that is None. Return one result per job."""
    if tx is None:
        return store.enqueue_batcher.insert_jobs(params)
    return store.backend.insert_in_transaction(adapt_transaction(tx, store.settings.url), params)


def ainsert_jobs(store: Store, params: list[JobInsertParams], tx: object) -> Awaitable[list[InsertResult]]:
    if tx is None:
        return store.enqueue_batcher.ainsert_jobs(params)
    return store.backend.ainsert_in_transaction(adapt_transaction(tx, store.settings.url), params)


def complete_and_claim(store: Store, request: ClaimRequest) -> ClaimResponse:
    """Record successes and claim jobs in one transaction. Raises `RowLocked` rather than wait for a row."""
    return store.connection.complete_and_claim(request)


def complete_in_transaction(store: Store, tx: object, job: ClaimedJob, *, keep: bool, result: str | None) -> None:
    """Record a success in the caller's transaction `tx`. Raises `RunSuperseded` if the claim is no longer valid."""
    store.backend.complete_in_transaction(adapt_transaction(tx, store.settings.url), job, keep, result)


async def acomplete_in_transaction(
    store: Store, tx: object, job: ClaimedJob, *, keep: bool, result: str | None
) -> None:
    await store.backend.acomplete_in_transaction(adapt_transaction(tx, store.settings.url), job, keep, result)


def repair_ids(store: Store, live_ids: list[int]) -> None:
    """Advance an id sequence that is behind, and renumber the finished jobs that have one of `live_ids`."""
    store.connection.repair_ids(live_ids)
