"""`Failure.compute_cause`, the stored hash that groups failed jobs."""

from pathlib import Path

import pytest

import stoker
from stoker import ConfigurationError, Stoker
from stoker.jobs.failure import Failure, describe_error

PACKAGE_DIRECTORY = Path(stoker.__file__).parent


def format_frame(path, function_name, source_line):
    return f'  File "{path}", line 10, in {function_name}\n    {source_line}\n'


def compute_cause(*frames):
    """Return the cause of a `ValueError` whose traceback has `frames`, outermost first."""
    traceback = f"Traceback (most recent call last):\n{''.join(frames)}ValueError: invalid amount\n"
    return Failure("ValueError", "invalid amount", traceback).compute_cause("charge")


JOB_FRAME = format_frame("/srv/shop/jobs.py", "charge", "send_receipt(order)")
USER_FRAME = format_frame("/srv/shop/receipts.py", "send_receipt", "send_email.enqueue(order)")
STOKER_FRAME = format_frame(PACKAGE_DIRECTORY / "client" / "job.py", "enqueue", "call = self.bind(*args)")
NESTED_STOKER_FRAME = format_frame(PACKAGE_DIRECTORY / "jobs" / "arguments.py", "dump", "raise error")


@pytest.mark.parametrize(
    "frames",
    [
        pytest.param([JOB_FRAME, USER_FRAME, STOKER_FRAME], id="innermost"),
        pytest.param([JOB_FRAME, USER_FRAME, STOKER_FRAME, NESTED_STOKER_FRAME], id="several-innermost"),
        pytest.param([STOKER_FRAME, JOB_FRAME, NESTED_STOKER_FRAME, USER_FRAME], id="outer"),
    ],
)
def test_stoker_frames_do_not_affect_cause(frames):
    assert compute_cause(*frames) == compute_cause(JOB_FRAME, USER_FRAME)


def test_traceback_with_only_stoker_frames_has_same_cause_as_empty_traceback():
    assert compute_cause(STOKER_FRAME, NESTED_STOKER_FRAME) == compute_cause()


@pytest.mark.parametrize(
    "other_user_frame",
    [
        pytest.param(format_frame("/srv/shop/receipts.py", "send_refund", "send_email.enqueue(order)"), id="function"),
        pytest.param(format_frame("/srv/shop/receipts.py", "send_receipt", "send_sms.enqueue(order)"), id="source"),
    ],
)
def test_innermost_user_frame_affects_cause(other_user_frame):
    cause = compute_cause(JOB_FRAME, USER_FRAME, STOKER_FRAME)

    assert compute_cause(JOB_FRAME, other_user_frame, STOKER_FRAME) != cause


def test_outer_user_frames_do_not_affect_cause():
    assert compute_cause(JOB_FRAME, USER_FRAME, STOKER_FRAME) == compute_cause(USER_FRAME, STOKER_FRAME)


def test_package_whose_name_starts_with_stoker_counts_as_user_code():
    plugin_frame = format_frame(PACKAGE_DIRECTORY.with_name("stoker_plugin") / "hooks.py", "run_hook", "raise error")

    assert compute_cause(USER_FRAME, plugin_frame) != compute_cause(USER_FRAME)


def test_errors_raised_inside_stoker_are_grouped_by_calling_function():
    def create_app(url):
        return Stoker(url)

    def create_other_app(url):
        return Stoker(url)

    def capture_cause(function, invalid_url):
        with pytest.raises(ConfigurationError) as raised:
            function(invalid_url)
        failure = describe_error(raised.value)
        assert str(PACKAGE_DIRECTORY) in failure.traceback
        return failure.compute_cause("charge")

    cause = capture_cause(create_app, "jobs.db")

    assert capture_cause(create_app, "sqlite:///:memory:") == cause
    assert capture_cause(create_other_app, "jobs.db") != cause


def test_generated_dataclass_constructor_does_not_affect_cause():
    generated_frame = '  File "<string>", line 9, in __init__\n'

    assert compute_cause(USER_FRAME, generated_frame, STOKER_FRAME) == compute_cause(USER_FRAME)
