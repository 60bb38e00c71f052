"""Decides which tests of the `url` fixture run on MySQL, as running all of them would take too long in CI."""

# Prefixes of `path::name`, relative to `tests/`.
_DEFAULT_PREFIXES = (
    "admin/",
    "client/",
    "core/",
    "django/",
    "jobs/",
    "store/",
    "web/",
    "cli/test_jobs_command.py",
    "cli/test_queues_command.py",
    "runtime/execution/test_cancellation.py",
    "runtime/execution/test_checkpoints.py",
    "runtime/execution/test_complete_in.py",
    "runtime/leases/test_fencing.py",
    "runtime/leases/test_heartbeat.py::test_clock_skew",
    "runtime/leases/test_recovery.py",
    "runtime/maintenance/",
    "runtime/worker/test_crash_isolation.py",
    "runtime/worker/test_dispatcher.py",
)
_INAPPLICABLE_PREFIXES = (
    # No MySQL database has format 1.
    "store/test_reason_code_migration.py",
    "store/test_upgrade",
    # The example's own models have string columns with no length, which MySQL rejects.
    "project/test_examples.py",
)


def should_run_test(item, tests_directory, *, all_mysql):
    """Return whether to run the collected test `item`. With `all_mysql`, every test that applies to MySQL runs."""
    if not hasattr(item, "callspec") or item.callspec.params.get("url") != "mysql":
        return True
    test_id = f"{item.path.relative_to(tests_directory).as_posix()}::{item.name}"
    if test_id.startswith(_INAPPLICABLE_PREFIXES):
        return False
    lists_its_backends = any("url" in mark.args[0] for mark in item.iter_markers("parametrize"))
    return all_mysql or lists_its_backends or test_id.startswith(_DEFAULT_PREFIXES)
