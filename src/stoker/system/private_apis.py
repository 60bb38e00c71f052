"""The private names of `atexit` and `multiprocessing` that Stoker uses because they have no public equivalent.

Any Python release may change them. tests/system/test_private_apis.py checks the behaviour of each.
"""

import atexit
import contextlib
import sys
from collections.abc import Iterator


def run_exit_handlers() -> None:
    """Run and unregister the `atexit` handlers, for a process that will end with `os._exit`."""
    atexit._run_exitfuncs()


def is_importing_main_module() -> bool:
    """Return whether this process is a `multiprocessing` child that is still importing its parent's main script."""
    multiprocessing = sys.modules.get("multiprocessing")  # A child has always imported it, and the import is slow.
    if multiprocessing is None:
        return False
    return bool(getattr(multiprocessing.current_process(), "_inheriting", False))


@contextlib.contextmanager
def skip_stream_flush() -> Iterator[None]:
    """Keep `multiprocessing.Process.start` from flushing standard output and error within a `with` block.

    The flush can block, and only the "fork" start method needs it. The patch is process-wide, so callers must not enter
    this block from two threads at once.
    """
    import multiprocessing.util

    namespace = vars(multiprocessing.util)
    original = namespace.get("_flush_std_streams")
    namespace["_flush_std_streams"] = lambda: None
    try:
        yield
    finally:
        namespace["_flush_std_streams"] = original
