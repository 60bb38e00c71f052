"""Hides secret arguments, and scrubs their values from errors and results.

The stored JSON of a job with secret arguments starts with a marker, the key `$redact`, which lists their paths. A
process that does not have the job's code can therefore redact them too.
"""

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

if TYPE_CHECKING:
    from stoker.jobs.redaction.secret_index import SecretIndex

REDACTED = "[redacted]"
WILDCARD = "*"  # A path segment that matches every key.
_MARKER_KEY = "$redact"
_MARKER_PREFIX = f'{{"{_MARKER_KEY}"'
_MARKER_PATTERN = rf'^{re.escape(_MARKER_PREFIX)}:\[.*?"\],'

# JSON does not distinguish a dataclass from a dict, so the keys decide: a few short words in snake or camel case.
_FIELD_NAME_PATTERN = r"_?[A-Za-z][a-z]{0,13}(?:[_A-Z][a-z]{2,13}|_[a-z]){0,4}(?:(?<=line)\d|_\d)?"
_MAX_FIELD_COUNT = 50


class Secrets:
    """An immutable set of redacted values. Its repr shows none of them.

    `values` are scrubbed wherever they occur. `field_names` are the keys of redacted records, which are often ordinary
    words, so they are scrubbed only where they are quoted.
    """

    __slots__ = ("_field_names", "_index", "_values")

    def __init__(self, values: Iterable[str] = (), field_names: Iterable[str] = ()) -> None:
        self._values = frozenset(values)
        self._field_names = frozenset(field_names)
        self._index: SecretIndex | None = None

    @classmethod
    def union(cls, operands: Iterable[Secrets]) -> Secrets:
        distinct = {operand for operand in operands if operand}
        if len(distinct) == 1:
            return distinct.pop()  # Reuses the index that this operand may have built.
        return cls(
            (value for operand in distinct for value in operand._values),
            (name for operand in distinct for name in operand._field_names),
        )

    def __or__(self, other: Secrets) -> Secrets:
        return Secrets.union((self, other))

    def __bool__(self) -> bool:
        return bool(self._values or self._field_names)

    def __reduce__(self) -> tuple[Any, ...]:
        # The index holds string hashes, which differ between processes.
        return Secrets, (self._values, self._field_names)

    def _get_index(self) -> SecretIndex:
        if self._index is None:
            # Imported here so that `import stoker` does not compile its patterns.
            from stoker.jobs.redaction.secret_index import SecretIndex

            # `scrub_text` never searches across a placeholder.
            values = (part for value in self._values for part in value.split(REDACTED))
            self._index = SecretIndex(values, self._field_names)
        return self._index


NO_SECRETS = Secrets()


class RedactedArguments(NamedTuple):
    arguments: Any  # In JSON types, with `REDACTED` instead of each secret.
    secrets: Secrets  # The values that were removed.


def add_marker(args_json: str, paths: Sequence[str]) -> str:
    """Insert a marker that lists `paths` as the first key of the JSON object `args_json`."""
    if not paths or args_json == "{}":
        return args_json
    paths_json = msgspec.json.encode(paths).decode()
    return f"{_MARKER_PREFIX}:{paths_json},{args_json[1:]}"


def has_marker(args_json: str) -> bool:
    return args_json.startswith(_MARKER_PREFIX)


def remove_marker(args_json: str) -> str:
    return re.sub(_MARKER_PATTERN, "{", args_json)


def redact_arguments(args_json: str | None, paths: Sequence[str]) -> RedactedArguments:
    """Decode stored arguments, and remove the values at `paths` and at the paths that their marker lists."""
    try:
        arguments = msgspec.json.decode(args_json or "null")
    except msgspec.DecodeError:  # One corrupt row must not prevent the others from being listed.
        if args_json and (paths or _MARKER_KEY in args_json):
            return RedactedArguments(REDACTED, Secrets([args_json]))
        return RedactedArguments(args_json, NO_SECRETS)
    removed_values: list[object] = []
    if isinstance(arguments, dict):
        marker_paths = arguments.pop(_MARKER_KEY, ())
        # In sorted order a path precedes the paths below it, so the result does not depend on string hashes.
        for path in sorted({*paths, *marker_paths}):
            _redact_path(arguments, path.split("."), removed_values)
    secrets = _collect_secrets(removed_values) if removed_values else NO_SECRETS
    return RedactedArguments(arguments, secrets)


def _redact_path(value: object, segments: list[str], removed_values: list[object]) -> None:
    """Replace each value at the path `segments` with `REDACTED`, and append it to `removed_values`."""
    if isinstance(value, list):
        for item in value:
            _redact_path(item, segments, removed_values)
    elif isinstance(value, dict):
        segment, *remaining_segments = segments
        matching_keys = [key for key in value if segment in (key, WILDCARD)]
        for key in matching_keys:
            if remaining_segments:
                _redact_path(value[key], remaining_segments, removed_values)
            elif value[key] != REDACTED:
                removed_values.append(value[key])
                value[key] = REDACTED


def _collect_secrets(removed_values: list[object]) -> Secrets:
    """Return the strings, numbers and keys in `removed_values`, at any depth."""
    values: set[str] = set()
    field_names: set[str] = set()
    pending = list(removed_values)
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending += value
        elif isinstance(value, dict):
            pending += value.values()
            if _has_only_field_names(value):
                field_names.update(value)
            else:
                values.update(value)
        elif value is not None and not isinstance(value, bool):
            values.add(str(value))
    return Secrets(values, field_names)


def _has_only_field_names(mapping: dict[str, object]) -> bool:
    return len(mapping) <= _MAX_FIELD_COUNT and all(re.fullmatch(_FIELD_NAME_PATTERN, key) for key in mapping)


def scrub_text(text: str, secrets: Secrets) -> str:
    """Replace each secret in `text`, and each long fragment of one, with a placeholder. This is idempotent."""
    if not secrets:
        return text
    index = secrets._get_index()
    # The segments between placeholders, last first. Each is searched until it has no match, as a second call would.
    pending = list(reversed(text.split(REDACTED)))
    scrubbed = []
    while pending:
        segment = pending.pop()
        spans = index.find_spans(segment)
        if not spans:
            scrubbed.append(segment)
            continue
        segment_end = len(segment)
        for start, end in reversed(spans):
            pending.append(segment[end:segment_end])
            segment_end = start
        pending.append(segment[:segment_end])
    return REDACTED.join(scrubbed)


def scrub_value(value: Any, secrets: Secrets) -> Any:
    """Apply `scrub_text` to the strings, numbers and keys of a JSON value."""
    if not secrets or value is None or isinstance(value, bool):
        return value
    if isinstance(value, list):
        return [scrub_value(item, secrets) for item in value]
    if isinstance(value, dict):
        return _scrub_dict(value, secrets)
    if isinstance(value, str):
        return REDACTED if secrets._get_index().is_quoted_key(value) else scrub_text(value, secrets)
    text = str(value)
    return value if scrub_text(text, secrets) == text else REDACTED


def _scrub_dict(mapping: dict[str, Any], secrets: Secrets) -> dict[str, Any]:
    scrubbed: dict[str, Any] = {}
    duplicate_count = 0
    for key, item in mapping.items():
        scrubbed_key = scrub_value(key, secrets)
        unique_key = scrubbed_key
        while unique_key in scrubbed:  # Keys that differ only in a secret must not overwrite each other.
            duplicate_count += 1
            # The thousands separator keeps the counter from matching a secret number.
            unique_key = f"{scrubbed_key} #{duplicate_count + 1:,}"
        scrubbed[unique_key] = scrub_value(item, secrets)
    return scrubbed
