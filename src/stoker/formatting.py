"""Formats durations, counts and untrusted text for messages and logs."""

import re
from functools import cache

_MAX_MILLISECOND_FORMAT_SECONDS = 0.9995  # A longer duration would round to "1000ms".
_MAX_FRACTIONAL_MILLISECOND_FORMAT_SECONDS = 0.01


def format_duration(seconds: float) -> str:
    """Return `seconds` rounded to its two largest units, such as `250ms`, `1.5s` or `2h 5m`."""
    if seconds < _MAX_MILLISECOND_FORMAT_SECONDS:
        decimal_count = 1 if seconds < _MAX_FRACTIONAL_MILLISECOND_FORMAT_SECONDS else 0
        return f"{seconds * 1000:.{decimal_count}f}ms"
    if seconds < 60:
        return f"{seconds:.3g}s"
    minutes, whole_seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    terms = [(days, "d"), (hours, "h"), (minutes, "m"), (whole_seconds, "s")]
    largest_index = next(index for index, (count, _) in enumerate(terms) if count)
    return " ".join(f"{count}{unit}" for count, unit in terms[largest_index : largest_index + 2] if count)


def pluralize(count: int, noun: str) -> str:
    """Return `count` and `noun`, such as `1 job` or `1,200 jobs`. The plural of `noun` must be formed with `s`."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def escape_control_characters(text: str) -> str:
    """Replace the characters that a terminal would interpret with backslash escapes. Tabs and newlines are kept."""
    return _compile_control_pattern().sub(lambda match: ascii(match[0])[1:-1], text)


@cache
def _compile_control_pattern() -> re.Pattern[str]:
    """Match C0 and C1 controls, bidirectional controls and surrogates. Compiled lazily to keep `import stoker` fast."""
    return re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
