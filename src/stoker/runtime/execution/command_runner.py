"""Runs a command job. Its process tree dies with the worker, and its captured output is bounded."""

import contextlib
import os
import subprocess
import threading
import time
from collections.abc import Callable
from io import BufferedReader
from pathlib import Path
from typing import IO

from stoker import system
from stoker.durations import to_datetime
from stoker.errors import StokerError
from stoker.jobs.command import Command, CommandStep
from stoker.jobs.failure import to_storable_text
from stoker.jobs.retry import Snooze
from stoker.runtime.execution.run import Run, current_run
from stoker.runtime.leases import lock_file

_OUTPUT_HEAD_BYTES = 16 * 1024
_OUTPUT_TAIL_BYTES = 48 * 1024
_MAX_LAST_LINE_LENGTH = 200
_OUTPUT_TIMEOUT_SECONDS = 0.5  # A process that the command has left running may hold the pipe open.
_SIGNAL_DELAY_SECONDS = 0.3


class CommandFailed(StokerError):
    """A command could not start, or ended with an exit code that is not accepted."""


def run_command(command: Command) -> None:
    """Run each step of `command`, as part of the current run if there is one."""
    from stoker.runtime.execution.tracking import attribute_to  # Imports psutil, which a producer does not need.

    run = current_run.get(None)
    output = _OutputBuffer()
    first_failure = None
    try:
        for step in command.steps:
            try:
                with attribute_to(None):  # A command's process tree has a guard process of its own.
                    _run_step(command, step, run, output)
            except CommandFailed as error:
                first_failure = first_failure or error
                if not command.keep_going or _is_stop_requested(run):
                    break
    finally:
        if run:
            run.output = str(output) or None
    if first_failure:
        raise first_failure


def _is_stop_requested(run: Run | None) -> bool:
    return run is not None and run.stop_reason is not None


def _run_step(command: Command, step: CommandStep, run: Run | None, output: _OutputBuffer) -> None:
    exited_or_interrupted = threading.Event()
    lock_descriptor = lock_file.acquire_shared(run.context.lock_name) if run else None
    with system.ProcessTree(lock_descriptor) as tree:
        process = _start_process(command, step, run, tree)
        output_thread = _start_thread(output.read_from, process.stdout)
        _start_thread(_write_input, process.stdin, command.stdin)
        _start_thread(_set_on_exit, process, exited_or_interrupted)
        if run:
            run.interrupt = exited_or_interrupted.set
        if not _is_stop_requested(run):
            exited_or_interrupted.wait()
        if run and run.stop_reason:
            tree.terminate(run.termination_timeout)
        elif run and _was_stopped_with_worker(process.wait(), run):
            raise Snooze  # A deploy costs no attempt.
        else:
            tree.detach()  # As under cron, a process that the command left running on purpose stays.
    exit_code = process.wait()
    output_thread.join(_OUTPUT_TIMEOUT_SECONDS)
    if exit_code in command.exit_codes and not _is_stop_requested(run):
        return
    message = f"it {system.describe_exit(exit_code)}"
    if last_line := str(output).strip().rpartition("\n")[2][-_MAX_LAST_LINE_LENGTH:]:
        message += f": {last_line}"
    raise CommandFailed(message)


def _was_stopped_with_worker(exit_code: int, run: Run) -> bool:
    """systemd signals every process, and the worker may receive the signal slightly later than the command."""
    if not system.is_stop_signal_exit(exit_code):
        return False
    time.sleep(_SIGNAL_DELAY_SECONDS)
    return run.context.stop_flag.is_stopping


def _start_process(
    command: Command, step: CommandStep, run: Run | None, tree: system.ProcessTree
) -> subprocess.Popen[bytes]:
    try:
        user_options, environment = system.resolve_user(command.user)
        environment |= {name: str(value) for name, value in command.env.items()}
        if run:
            environment |= {
                "STOKER_JOB_ID": str(run.job.id),
                "STOKER_ATTEMPT": str(run.job.attempt),
                "STOKER_SCHEDULED_FOR": to_datetime(run.job.scheduled_for).isoformat(),
            }
        shell = command.shell if isinstance(step.line, str) else False
        if not isinstance(step.line, str):
            arguments: str | list[str] = [str(argument) for argument in step.line]
        else:
            arguments = step.line if shell else system.split_command_line(step.line)
        return tree.start(
            arguments,
            shell=bool(shell),
            executable=shell if isinstance(shell, str) else None,
            cwd=_expand_directory(step.cwd or command.cwd, command.user),
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            **user_options,
        )
    except (OSError, ValueError, RuntimeError) as error:
        raise CommandFailed(f"it could not start: {error}") from None


def _expand_directory(directory: str | os.PathLike[str] | None, user: str | None) -> str | None:
    """Expand environment variables, and a leading `~` to the home directory of `user`."""
    if directory is None:
        return None
    parts = Path(directory).parts
    if parts[:1] == ("~",):
        directory = Path(f"~{user or ''}", *parts[1:]).expanduser()
    return os.path.expandvars(directory)


def _set_on_exit(process: subprocess.Popen[bytes], event: threading.Event) -> None:
    process.wait()
    event.set()


def _write_input(pipe: IO[bytes], data: str | bytes | None) -> None:
    with contextlib.suppress(OSError), pipe:
        pipe.write(data.encode() if isinstance(data, str) else data or b"")


def _start_thread(function: Callable[..., object], *args: object) -> threading.Thread:
    thread = threading.Thread(target=function, args=args, name="stoker-command", daemon=True)
    thread.start()
    return thread


class _OutputBuffer:
    """Keeps the head and the tail of a command's output."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._dropped_bytes = 0

    def read_from(self, pipe: BufferedReader) -> None:
        with pipe:
            while chunk := pipe.read1():
                self._data += chunk
                excess_bytes = len(self._data) - _OUTPUT_HEAD_BYTES - _OUTPUT_TAIL_BYTES
                if excess_bytes > 0:
                    del self._data[_OUTPUT_HEAD_BYTES : _OUTPUT_HEAD_BYTES + excess_bytes]
                    self._dropped_bytes += excess_bytes

    def __str__(self) -> str:
        data = bytes(self._data)
        if self._dropped_bytes:
            marker = f"\n[… {self._dropped_bytes:,} bytes cut …]\n".encode()
            data = data[:_OUTPUT_HEAD_BYTES] + marker + data[_OUTPUT_HEAD_BYTES:]
        return to_storable_text(data.decode(errors="replace"), len(data))
