"""Log formats for the processes that Stoker owns: text for a terminal, or one JSON object per line."""

import logging
import os
import sys
from datetime import UTC, datetime
from typing import Literal

import msgspec

from stoker.formatting import escape_control_characters

type LogFormat = Literal["text", "json"]
type LogLevel = Literal["debug", "info", "warning", "error"]

_ANSI_STYLES = {"DEBUG": "2", "INFO": "32", "WARNING": "33", "ERROR": "31", "CRITICAL": "1;31"}
_STANDARD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "asctime"}


def configure_logging(level: LogLevel, log_format: LogFormat) -> None:
    """Configure the root logger unless the application has. The JSON format overrides the application's handlers."""
    if log_format == "json" or not logging.root.handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(_JsonFormatter() if log_format == "json" else _TextFormatter())
        logging.basicConfig(level=level.upper(), handlers=[handler], force=True)


class _BaseFormatter(logging.Formatter):
    def format_traceback(self, record: logging.LogRecord) -> str:
        if record.exc_text:
            return record.exc_text
        return self.formatException(record.exc_info) if record.exc_info else ""

    def get_extra_fields(self, record: logging.LogRecord) -> dict[str, object]:
        """Return the record's `extra`, plus the id and name of the job that logged it, if any."""
        from stoker.runtime.execution.run import current_run  # The command line imports this module at start-up.

        fields = {name: value for name, value in vars(record).items() if name not in _STANDARD_ATTRIBUTES}
        run = current_run.get(None)
        if run and "job_id" not in fields:
            fields |= {"job_id": run.job.id, "job": run.job.name}
        return fields


class _TextFormatter(_BaseFormatter):
    def __init__(self) -> None:
        super().__init__()
        self._use_color = sys.stderr.isatty() and not os.environ.get("NO_COLOR")

    def format(self, record: logging.LogRecord) -> str:
        level = f"{record.levelname:<7}"
        if self._use_color:
            level = f"\x1b[{_ANSI_STYLES.get(record.levelname, 0)}m{level}\x1b[0m"
        text = record.getMessage()
        if record.name != "stoker":
            job_id = self.get_extra_fields(record).get("job_id")
            text = f"{record.name} (job {job_id}): {text}" if job_id else f"{record.name}: {text}"
        text = escape_control_characters(f"{text}\n{self.format_traceback(record)}".rstrip())
        # Continuation lines are indented, so that user text cannot forge a log entry.
        text = text.replace("\n", "\n    ")
        timestamp = f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')}.{record.msecs:03.0f}"
        return f"{timestamp} {level} [{record.process}] {text}"


class _JsonFormatter(_BaseFormatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": escape_control_characters(record.getMessage()),
            **self.get_extra_fields(record),
        }
        if traceback := self.format_traceback(record):
            entry["traceback"] = escape_control_characters(traceback)
        return msgspec.json.encode(entry, enc_hook=repr).decode()
