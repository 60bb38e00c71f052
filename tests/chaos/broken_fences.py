"""Deliberate defects, which show that the checker can fail."""

import re

from support.databases import execute_sql, is_sqlite


def remove_completion_fence(url):
    """Let `complete_in` commit whether or not its run still holds the job."""
    if is_sqlite(url):
        ((trigger,),) = execute_sql(url, "SELECT sql FROM sqlite_schema WHERE name = 'stoker_complete_job'")
        execute_sql(url, "DROP TRIGGER stoker_complete_job")
        execute_sql(url, replace_pattern(trigger, r"SELECT RAISE.*?;", ""))
    else:
        patch_function(url, "complete_in_transaction", r"RAISE .*?;", "NULL;")


def install_old_fence(url):
    """Fence by id and claim counter, and let a promoted replica issue both again, as release 0.1.0 did."""
    patch_function(url, "claim_from_queue", r"fencing_token = claim_token", "fencing_token = claim_number + 1")
    patch_function(url, "advance_ids", r"PERFORM setval\('stoker.ids', .*?;", "")


def use_claim_counter_as_token():
    """The worker's half of `install_old_fence`."""
    from stoker.store.backends.postgres import claiming

    receive_response = claiming._receive_response

    def receive_with_counters(*arguments):
        response = receive_response(*arguments)
        for job in response.jobs:
            job.fencing_token = job.claim_number
        return response

    claiming._receive_response = receive_with_counters


def patch_function(url, name, pattern, replacement):
    ((definition,),) = execute_sql(url, f"SELECT pg_get_functiondef('stoker.{name}'::regproc)")
    execute_sql(url, replace_pattern(definition, pattern, replacement))


def replace_pattern(definition, pattern, replacement):
    patched, match_count = re.subn(pattern, replacement, definition, flags=re.DOTALL)
    assert match_count, f"pattern {pattern!r} does not occur in: {definition}"
    return patched
