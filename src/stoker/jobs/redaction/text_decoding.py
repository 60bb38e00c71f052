"""Reverses the encodings that an error applies to a value, so that one search finds the value in any of them."""

import re
from binascii import a2b_base64
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

type Span = tuple[int, int]

_SURROGATES_TO_LATIN_1 = {0xDC00 + byte: byte for byte in range(0x80, 0x100)}
_CONTROL_CHARACTERS = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f"}
_URL_SAFE_TO_STANDARD = str.maketrans("-_", "+/")
_BASE64_RUN = re.compile(r"([A-Za-z0-9+/_-]{6,})={0,2}")


def decode_bytes(data: bytes) -> str:
    """Decode as UTF-8, and each invalid byte as Latin-1, which is what `\\xe9` means in the repr of a str."""
    return data.decode(errors="surrogateescape").translate(_SURROGATES_TO_LATIN_1)


def _build_utf8_pattern(prefix: str, continuation_prefix: str) -> str:
    """Return a pattern for one escaped UTF-8 sequence, or else one escaped byte."""
    sequence = rf"[c-fC-F][0-9a-fA-F](?:{continuation_prefix}[89abAB][0-9a-fA-F]){{1,3}}"
    return rf"{prefix}(?:{sequence}|[0-9a-fA-F]{{2}})"


def _decode_percent_escape(match: re.Match[str]) -> str:
    return decode_bytes(bytes(int(digits[-2:], 16) for digits in match[0].split("%")[1:]))


def _decode_backslash_escape(match: re.Match[str]) -> str:
    escape = match[0].replace("\\", "")
    if escape.startswith("x"):
        return decode_bytes(bytes.fromhex(escape.replace("x", "")))
    if escape.startswith("u"):
        return bytes.fromhex(escape.replace("u", "")).decode("utf-16-be", errors="surrogatepass")
    if escape.startswith("U"):
        return chr(int(escape[1:], 16))
    return _CONTROL_CHARACTERS.get(escape, "")


class _DecodingRule(NamedTuple):
    pattern: re.Pattern[str]
    decode: Callable[[re.Match[str]], str]


# Encoding twice turns `%` into `%25` and doubles each backslash, so these prefixes match any depth in one pass.
_PERCENT_ESCAPES = _DecodingRule(re.compile(_build_utf8_pattern("%(?:25)*", "%(?:25)*")), _decode_percent_escape)
_BACKSLASH_ESCAPES = _DecodingRule(
    re.compile(
        # A count that is not a power of two includes a literal backslash, which ends the UTF-8 sequence.
        _build_utf8_pattern(r"\\++x", r"(?:\\{1,2}|\\{4}|\\{8})x")
        + r"|\\++u[dD][89abAB][0-9a-fA-F]{2}\\++u[dD][c-fC-F][0-9a-fA-F]{2}"
        + r"|\\++(?:u[0-9a-fA-F]{4}|U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4}|[nrtbf])?"
    ),
    _decode_backslash_escape,
)
# `quote_plus` writes a space as `+`, and an exception group's traceback puts `|` before each line.
_SEPARATORS = _DecodingRule(re.compile(r"[\s+|]{2,}|[^\S ]|[+|]"), lambda match: " ")

_ESCAPE_RULES = (_PERCENT_ESCAPES, _BACKSLASH_ESCAPES)
_ALL_RULES = (*_ESCAPE_RULES, _SEPARATORS)


def normalize_text(text: str) -> str:
    """Decode percent and backslash escapes, and replace each run of separators with one space."""
    return _apply_rules(text, _ALL_RULES)


def find_normalized_spans(text: str, find_spans: Callable[[str], list[Span]]) -> list[Span]:
    """Call `find_spans` on the normalized `text`, and return its result as offsets into `text`."""
    normalized = normalize_text(text)
    spans = find_spans(normalized)
    if normalized == text:
        return spans
    # A backslash or `%` next to a value can form an escape with its first or last characters.
    return _map_to_source(spans, text, _ALL_RULES) + find_spans(text)


def find_base64_spans(text: str, is_match: Callable[[str], bool]) -> list[Span]:
    """Return the runs of base64 in `text` for whose decoded and normalized content `is_match` is true."""
    spans = [
        run.span()
        for run in _BASE64_RUN.finditer(_apply_rules(text, _ESCAPE_RULES))
        if is_match(normalize_text(decode_bytes(b"\0".join(_decode_each_alignment(run[1])))))
    ]
    return _map_to_source(spans, text, _ESCAPE_RULES)


def _decode_each_alignment(run: str) -> Iterator[bytes]:
    """Decode `run` from each of its first four offsets, as it may be truncated or start with unrelated characters."""
    standard = run.translate(_URL_SAFE_TO_STANDARD)
    for offset in range(4):
        digits = standard[offset:]
        if len(digits) % 4 == 1:  # One digit is less than a byte.
            digits = digits[:-1]
        yield a2b_base64(digits + "=" * (-len(digits) % 4))


def _apply_rules(text: str, rules: Iterable[_DecodingRule]) -> str:
    for rule in rules:
        text = rule.pattern.sub(rule.decode, text)
    return text


def _map_to_source(spans: list[Span], source: str, rules: tuple[_DecodingRule, ...]) -> list[Span]:
    """Convert offsets into the result of applying `rules` to `source` to offsets into `source`."""
    if not spans or not rules:
        return spans
    rule = rules[0]
    spans = _map_to_source(spans, _apply_rules(source, [rule]), rules[1:])
    offsets = _OffsetMap(source, rule)
    source_spans = []
    for start, end in spans:
        source_start, _ = offsets.get_source_span(start)
        _, source_end = offsets.get_source_span(end - 1)
        source_spans.append((source_start, source_end))
    return source_spans


class _OffsetMap:
    """Locates each character of one rule's output in its input."""

    def __init__(self, source: str, rule: _DecodingRule) -> None:
        self._output_starts = [0]
        self._output_ends = [0]
        self._source_starts = [0]
        self._source_ends = [0]
        for match in rule.pattern.finditer(source):
            output_start = self._output_ends[-1] + match.start() - self._source_ends[-1]
            self._output_starts.append(output_start)
            self._output_ends.append(output_start + len(rule.decode(match)))
            self._source_starts.append(match.start())
            self._source_ends.append(match.end())

    def get_source_span(self, offset: int) -> Span:
        index = bisect_right(self._output_starts, offset) - 1
        if offset < self._output_ends[index]:
            return self._source_starts[index], self._source_ends[index]
        source_offset = self._source_ends[index] + offset - self._output_ends[index]
        return source_offset, source_offset + 1
