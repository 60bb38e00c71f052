"""Observes and signals the subprocesses that a test starts."""

import contextlib
import signal

import psutil

from support.waiting import wait_until


class ManagedProcess(psutil.Popen):
    """A subprocess with its descendants. `log_path` is the file that receives its output, if there is one."""

    log_path = None

    @property
    def log(self):
        return self.log_path.read_text()

    def list_process_tree(self):
        """Return this process and all its descendants, or an empty list if it no longer exists."""
        try:
            return [self, *self.children(recursive=True)]
        except psutil.NoSuchProcess:
            return []

    def signal_process_tree(self, signal_number):
        for process in self.list_process_tree():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(signal_number)

    def wait_until_started(self, count=1):
        """Wait until `count` workers have logged their start, and return `self`. Fail if the process exits."""
        wait_until(lambda: self.log.count("worker started") >= count or self.poll() is not None)
        assert self.poll() is None, self.log
        return self

    def wait_for_exit(self):
        """Return the exit code."""
        wait_until(lambda: self.poll() is not None)
        return self.returncode

    def stop(self, signal_number=signal.SIGTERM):
        """Signal this process only, wait for it to exit, and return the exit code."""
        self.send_signal(signal_number)
        return self.wait_for_exit()


def has_exited(pid):
    """Return whether the process has exited. A zombie counts as exited."""
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
