"""The result type that all importers share."""

import re
from typing import Any, NamedTuple

DEFAULT_COMMAND_NAME = "command"
_MAX_COMMAND_NAME_LENGTH = 50


class ImportedCommand(NamedTuple):
    name: str
    table: dict[str, Any] | None  # The `[commands.NAME]` table, or None if the entry has nothing to run.
    notes: list[str]  # Warnings about behaviour that could not be imported.


def build_command_name(text: str) -> str:
    """Return `text` as a lower-case, hyphenated slug."""
    slug = "-".join(re.findall(r"\w+", text.lower()))
    return slug[:_MAX_COMMAND_NAME_LENGTH].strip("-") or DEFAULT_COMMAND_NAME
