"""Finds secret values, and long fragments of them, in time linear in the sizes of the values and of the text."""

import re
from array import array
from binascii import a2b_base64
from collections.abc import Collection, Iterable, Iterator

from stoker.jobs.redaction.text_decoding import (
    Span,
    decode_bytes,
    find_base64_spans,
    find_normalized_spans,
    normalize_text,
)

MIN_SECRET_LENGTH = 4  # Scrubbing shorter values would garble a message, and its gaps would reveal them.
MIN_FRAGMENT_LENGTH = 12
_MAX_EXACT_LENGTH = 24  # A longer value is matched only by its fragments.

# A text that shares one word with a sentence, plus the spaces and letters next to it, does not quote that sentence.
_MIN_SENTENCE_WORD_COUNT = 4
_MAX_WORD_CONTEXT_LENGTH = 4
_LONG_WORD = re.compile(r"\b[^\W\d_]{8,15}\b")

_QUOTED_KEY = re.compile(r"""(?<=['"?&])\w++(?=['"=])""")
_STANDARD_TO_URL_SAFE = str.maketrans("+/", "-_")


class SecretIndex:
    """A search index over secrets.

    `values` match anywhere. `quoted_keys` match only in quotes or as the name of a URL's query parameter.
    """

    def __init__(self, values: Iterable[str], quoted_keys: Iterable[str]) -> None:
        patterns = {pattern for value in values for pattern in _generate_patterns(value)}
        self._quoted_keys = {key for key in quoted_keys if len(key) >= MIN_SECRET_LENGTH}
        self._exact_patterns = {pattern for pattern in patterns if len(pattern) <= _MAX_EXACT_LENGTH}
        self._lengths_by_prefix: dict[str, list[int]] = {}
        for pattern in sorted(self._exact_patterns, key=len, reverse=True):
            lengths = self._lengths_by_prefix.setdefault(pattern[:MIN_SECRET_LENGTH], [])
            if len(pattern) not in lengths:
                lengths.append(len(pattern))
        self._fragments = _FragmentSet([pattern for pattern in patterns if len(pattern) >= MIN_FRAGMENT_LENGTH])
        self._sentence_words = {word for pattern in patterns for word in _find_sentence_words(pattern)}

    def is_quoted_key(self, text: str) -> bool:
        return text in self._quoted_keys

    def find_spans(self, text: str) -> list[Span]:
        """Return sorted, disjoint spans to hide. The text between them may have more, so search that again."""
        if len(text) < MIN_SECRET_LENGTH:
            return []
        # Base64 is second because it hides a whole run, which may be a URL's path that only contains a secret.
        spans = find_normalized_spans(text, self._find_literal_spans) or find_base64_spans(text, self._has_secret)
        return _merge_spans(sorted(spans))

    def _has_secret(self, text: str) -> bool:
        return bool(self._find_literal_spans(text))

    def _find_literal_spans(self, text: str) -> list[Span]:
        spans = _merge_spans(self._find_exact_spans(text))
        for start, end in _merge_spans(self._fragments.find_spans(text)):
            if not self._is_shared_word(text[start:end]):
                spans.append((start, end))
        if self._quoted_keys:
            spans += [key.span() for key in _QUOTED_KEY.finditer(text) if key[0] in self._quoted_keys]
        return spans

    def _find_exact_spans(self, text: str) -> Iterator[Span]:
        if not self._exact_patterns:
            return
        for start in range(len(text) - MIN_SECRET_LENGTH + 1):
            for length in self._lengths_by_prefix.get(text[start : start + MIN_SECRET_LENGTH], ()):
                if start + length <= len(text) and text[start : start + length] in self._exact_patterns:
                    yield start, start + length
                    break  # The lengths are in descending order.

    def _is_shared_word(self, fragment: str) -> bool:
        word = _LONG_WORD.search(fragment)
        if word is None or len(fragment) - len(word[0]) > _MAX_WORD_CONTEXT_LENGTH:
            return False
        return word[0] in self._sentence_words


class _FragmentSet:
    """The hashes of all substrings of MIN_FRAGMENT_LENGTH characters, in a table with linear probing.

    For a value of 1 MiB this takes 16 MB, where a `set` of the substrings takes 100 MB.
    """

    def __init__(self, patterns: Collection[str]) -> None:
        self._is_empty = not patterns
        slot_count = 2 * sum(map(len, patterns)) + 1
        slots = array("q", [0]) * slot_count
        for pattern in patterns:
            for start in range(len(pattern) - MIN_FRAGMENT_LENGTH + 1):
                fingerprint = hash(pattern[start : start + MIN_FRAGMENT_LENGTH]) or 1  # Zero marks an empty slot.
                index = fingerprint % slot_count
                while slots[index] and slots[index] != fingerprint:
                    index = (index + 1) % slot_count
                slots[index] = fingerprint
        self._slots = slots

    def find_spans(self, text: str) -> Iterator[Span]:
        if self._is_empty:
            return
        slots = self._slots
        slot_count = len(slots)
        for start in range(len(text) - MIN_FRAGMENT_LENGTH + 1):
            fingerprint = hash(text[start : start + MIN_FRAGMENT_LENGTH]) or 1
            index = fingerprint % slot_count
            while slots[index]:
                if slots[index] == fingerprint:
                    yield start, start + MIN_FRAGMENT_LENGTH
                    break
                index = (index + 1) % slot_count


def _generate_patterns(value: str) -> Iterator[str]:
    for variant in _get_variants(value):
        normalized = normalize_text(variant).strip()
        if len(normalized) >= MIN_SECRET_LENGTH:
            yield normalized
        # Normalizing may join an end of the value to the text around it. A short value may then have no intact
        # fragment, so it is also matched verbatim.
        if len(normalized) <= _MAX_EXACT_LENGTH and len(variant) >= MIN_SECRET_LENGTH:
            yield variant


def _get_variants(value: str) -> set[str]:
    """Return `value` and, if it is valid base64, its decoded forms, because a `bytes` argument is stored as base64."""
    try:
        data = a2b_base64(value, strict_mode=True)
    except ValueError:
        return {value}
    return {value, value.translate(_STANDARD_TO_URL_SAFE), decode_bytes(data), data.decode(errors="replace")}


def _find_sentence_words(pattern: str) -> list[str]:
    if pattern.count(" ") + 1 < _MIN_SENTENCE_WORD_COUNT:
        return []
    return [word for word in _LONG_WORD.findall(pattern) if word[1:].islower()]


def _merge_spans(spans: Iterable[Span]) -> list[Span]:
    """Merge overlapping and adjacent spans. `spans` must be sorted by start offset."""
    merged: list[Span] = []
    for start, end in spans:
        if merged:
            previous_start, previous_end = merged[-1]
            if start <= previous_end:
                merged[-1] = (previous_start, max(previous_end, end))
                continue
        merged.append((start, end))
    return merged
