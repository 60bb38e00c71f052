"""Prints tables and JSON. Markup and control characters in user-supplied text are displayed, never interpreted."""

import sys
from collections.abc import Iterable, Sequence
from datetime import datetime

import msgspec
from rich.console import Console
from rich.table import Table
from rich.text import Text

from stoker.admin.display import format_relative_time
from stoker.formatting import escape_control_characters

type Cell = Text | str | int | None

_PIPE_WIDTH_COLUMNS = 10_000  # Wide enough that piped output does not wrap.
_STYLES_BY_STATE = {
    **dict.fromkeys(("succeeded", "active"), "green"),
    **dict.fromkeys(("error", "failed", "disabled", "broken", "unserved", "lost", "silent"), "red"),
    **dict.fromkeys(("warning", "scheduled", "blocked", "paused", "stopping"), "yellow"),
    **dict.fromkeys(("cancelled", "retired", "ended"), "dim"),
    "running": "cyan",
}

console = Console(highlight=False, width=None if sys.stdout.isatty() else _PIPE_WIDTH_COLUMNS)


def to_text(cell: Cell) -> Text:
    if isinstance(cell, Text):
        return cell
    if cell is None:
        return Text("")
    if isinstance(cell, int):
        return Text(f"{cell:,}")
    return Text(escape_control_characters(cell))


def style_state(state: str) -> Text:
    return Text(escape_control_characters(state), _STYLES_BY_STATE.get(state, ""))


def format_instant(instant: datetime | None) -> str:
    """Format `instant` in the local time zone, followed by its distance from now."""
    if instant is None:
        return ""
    return f"{instant.astimezone():%Y-%m-%d %H:%M:%S %Z} ({format_relative_time(instant)})"


def format_compact_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def build_table(headings: Sequence[str], rows: Iterable[Sequence[Cell]]) -> Table:
    """Build a borderless table, which has no header row if all `headings` are empty."""
    table = Table(box=None, pad_edge=False, header_style="bold", show_header=any(headings))
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*map(to_text, row))
    return table


def print_blocks(*blocks: Table | Cell) -> None:
    """Print each table or text on its own lines, without trailing whitespace."""
    with console.capture() as capture:
        for block in blocks:
            if isinstance(block, Table):
                console.print(block, soft_wrap=False)
            else:
                console.print(to_text(block), soft_wrap=True)
    print("\n".join(line.rstrip() for line in capture.get().splitlines()), flush=True)


def print_table(headings: Sequence[str], rows: Sequence[Sequence[Cell]], *, empty_message: str) -> None:
    print_blocks(build_table(headings, rows) if rows else empty_message)


def print_fields(fields: dict[str, Cell]) -> None:
    """Print a row for each label and value, omitting empty values."""
    rows = [(Text(label, "bold"), value) for label, value in fields.items() if value not in (None, "")]
    print_blocks(build_table(("", ""), rows))


def print_json(value: object) -> None:
    import json

    # Unlike msgspec, the standard library escapes every character that a terminal would interpret.
    print(json.dumps(msgspec.to_builtins(value), indent=2), flush=True)


def print_error(message: str, *, label: str = "error") -> None:
    print(f"{label}: {escape_control_characters(message).rstrip()}", file=sys.stderr)
