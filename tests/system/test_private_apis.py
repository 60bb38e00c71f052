"""Contract tests that fail if Python removes or changes a private name in `stoker.system.private_apis`."""

import os
import subprocess
import sys
import textwrap

import pytest

SCRIPT_TIMEOUT_SECONDS = 60


@pytest.fixture
def run_script(tmp_path):
    """Return a function that runs source code as the main script of a new interpreter, and returns its output lines."""

    def run_script(source):
        script_path = tmp_path / "script.py"
        script_path.write_text(textwrap.dedent(source))
        result = subprocess.run(
            [sys.executable, script_path],
            env=os.environ | {"PYTHONUNBUFFERED": "1"},
            capture_output=True,
            text=True,
            timeout=SCRIPT_TIMEOUT_SECONDS,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout.splitlines()

    return run_script


def test_run_exit_handlers_runs_each_handler_once_in_reverse_order(run_script):
    output_lines = run_script("""
        import atexit
        from stoker.system.private_apis import run_exit_handlers

        atexit.register(print, "first")
        atexit.register(print, "second")
        run_exit_handlers()
        print("returned")
    """)

    assert output_lines == ["second", "first", "returned"]


def test_run_exit_handlers_continues_after_handler_raises(run_script):
    output_lines = run_script("""
        import atexit
        from stoker.system.private_apis import run_exit_handlers

        atexit.register(print, "handler")
        atexit.register(int, "not a number")
        run_exit_handlers()
        print("returned")
    """)

    assert output_lines == ["handler", "returned"]


def test_is_importing_main_module_is_true_only_while_child_imports_script(run_script):
    output_lines = run_script("""
        import multiprocessing
        from stoker.system.private_apis import is_importing_main_module

        def print_state(label):
            print(label, multiprocessing.current_process().name, is_importing_main_module())

        print_state("import")
        if __name__ == "__main__":
            child = multiprocessing.get_context("spawn").Process(target=print_state, args=["target"], name="child")
            child.start()
            child.join()
    """)

    assert output_lines == ["import MainProcess False", "import child True", "target child False"]


def test_is_importing_main_module_does_not_import_multiprocessing(run_script):
    output_lines = run_script("""
        import sys
        from stoker.system.private_apis import is_importing_main_module

        print(is_importing_main_module(), "multiprocessing" in sys.modules)
    """)

    assert output_lines == ["False False"]


@pytest.mark.skipif(sys.platform == "win32", reason="Process.start does not flush on Windows")
def test_process_start_flushes_streams_only_outside_skip_stream_flush(run_script):
    output_lines = run_script("""
        import contextlib
        import io
        import multiprocessing
        from stoker.system.private_apis import skip_stream_flush

        class RecordingStream(io.StringIO):
            was_flushed = False

            def flush(self):
                self.was_flushed = True

        def does_start_flush():
            stream = RecordingStream()
            child = multiprocessing.get_context("spawn").Process()
            with contextlib.redirect_stdout(stream), contextlib.redirect_stderr(stream):
                child.start()
            child.join()
            return stream.was_flushed

        if __name__ == "__main__":
            print("before", does_start_flush())
            with skip_stream_flush():
                print("inside", does_start_flush())
            print("after", does_start_flush())
    """)

    assert output_lines == ["before True", "inside False", "after True"]
