"""Checking JSON lines and finding their wanted values in one pass, building nothing on the way."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.codes.interning import FIRST_BYTES, overlapping_words
from streamcm.runtime.jit import kernel
from streamcm.sources.columns import Path
from streamcm.sources.lines import count

# The kinds of value. ESCAPED is text too, and LONG is a whole number that a float may not hold.
NULL, TEXT, ESCAPED, WHOLE, LONG, FRACTION, BOOLEAN = 0, 1, 2, 4, 8, 16, 32
# The verdicts on a line. An UNUSUAL one has a list for a wanted value, say, or an escape in a key.
READ, BROKEN, UNUSUAL = range(3)
PADDING = 16  # bytes after the data, which let whole words be read

_OTHER_CASE = -2
_CASE_BITS = np.uint64(0x2020202020202020)
_MOST_BITS = 62  # each wanted key, and each level of nesting, takes one
_PARENT, _START, _LENGTH, _COLUMN = range(4)
_QUOTE, _BACKSLASH, _SPACE, _PLUS, _MINUS, _DOT, _ZERO, _E, _U = b'"\\ +-.0eu'
_OBJECT, _OBJECT_END, _LIST, _LIST_END, _COMMA, _COLON, _NEWLINE = b"{}[],:\n"
_NULL_WORD, _NAN_WORD, _TRUE_WORD, _FALSE_WORD = (
    np.uint64(int.from_bytes(word, "little")) for word in (b"null", b"NaN", b"true", b"false")
)
_ENDS_TEXT = np.array([byte < _SPACE or byte in b'"\\' for byte in range(256)])
_IS_ESCAPE, _IS_HEX, _IS_DIGIT, _IS_SPACE, _IS_NEWLINE = (
    np.array([byte in members for byte in range(256)])
    for members in (b'"\\/bfnrt', b"0123456789abcdefABCDEF", b"0123456789", b" \t\r", b"\n")
)


class Scan(NamedTuple):
    verdicts: Array  # of each line
    kinds: Array  # by path and line
    spans: Array  # the same, with the value's start and length
    words: Array  # which the spans point into


def scan(data: bytes, paths: Sequence[Path]) -> Scan | None:
    """None until compiling is worthwhile. Each line of `data` ends with a newline."""
    nodes = sorted({(), *(path[:end] for path in paths for end in range(1, len(path) + 1))})
    run = _scan.if_worthwhile(4e-9 * len(data))
    if run is None or len(nodes) > _MOST_BITS or len(data) >= 1 << 30:
        return None
    # The keys form a tree, whose root is the line. Their text goes after the data.
    names = [b"", *(node[-1].encode(errors="surrogatepass") for node in nodes[1:])]
    starts = np.cumsum([len(data), *map(len, names)])
    keys = [
        (nodes.index(node[:-1]), start, len(name), paths.index(node) if node in paths else -1)
        for node, start, name in zip(nodes, starts, names, strict=False)
    ]
    text = np.empty(starts[-1] + PADDING, np.uint8)
    text[: len(data)] = np.frombuffer(data, np.uint8)
    text[len(data) :] = np.frombuffer(b"".join([*names, bytes(PADDING)]), np.uint8)
    shape = len(paths), count(data, b"\n")
    found = Scan(
        np.empty(shape[1], np.uint8),
        np.zeros(shape, np.uint8),
        np.zeros((*shape, 2), np.int32),
        overlapping_words(text),
    )
    run(text, np.array(keys, np.int64), all(map(bytes.isascii, names)), *found)
    return found


def _byte(data: Array, at: int) -> int:
    return data[np.uint64(at)]  # type: ignore[no-any-return]  # unsigned, so never from the end


def _skip(data: Array, at: int, table: Array, value: bool) -> int:
    while table[_byte(data, at)] == value:
        at += 1
    return at


def _after_space(data: Array, at: int) -> int:
    return at if _byte(data, at) > _SPACE else _skip(data, at, _IS_SPACE, True)


def _text_end(data: Array, at: int) -> tuple[int, int]:
    """The closing quote's place, or -1."""
    kind = TEXT
    while True:
        at = _skip(data, at, _ENDS_TEXT, False)
        if _byte(data, at) != _BACKSLASH:
            return at if _byte(data, at) == _QUOTE else -1, kind
        is_code = data[at + 1] == _U and _skip(data, at + 2, _IS_HEX, True) >= at + 6
        if not (is_code or _IS_ESCAPE[data[at + 1]]):
            return -1, kind
        at, kind = at + 2, ESCAPED


def _number_end(data: Array, at: int) -> tuple[int, int]:
    first = at + 1 if _byte(data, at) == _MINUS else at
    end = _skip(data, first, _IS_DIGIT, True)
    kind = WHOLE if end - first <= 15 else LONG
    is_valid = end > first and (_byte(data, first) != _ZERO or end == first + 1)
    if _byte(data, end) == _DOT:
        first = end + 1
        end, kind = _skip(data, first, _IS_DIGIT, True), FRACTION
        is_valid &= end > first
    if _byte(data, end) | _SPACE == _E:
        first = end + 2 if data[end + 1] == _PLUS or data[end + 1] == _MINUS else end + 1
        end, kind = _skip(data, first, _IS_DIGIT, True), FRACTION
        is_valid &= end > first
    return end if is_valid else -1, kind


def _bare_end(data: Array, words: Array, at: int) -> tuple[int, int]:
    """The end of a value that has no quotes, or -1. NaN, which Python writes, is null."""
    word = words[np.uint64(at)]
    if word & FIRST_BYTES[4] == _NULL_WORD:
        return at + 4, NULL
    if word & FIRST_BYTES[3] == _NAN_WORD:
        return at + 3, NULL
    if word & FIRST_BYTES[4] == _TRUE_WORD:
        return at + 4, BOOLEAN
    if word & FIRST_BYTES[5] == _FALSE_WORD:
        return at + 5, BOOLEAN
    return _number_end(data, at)


def _escapes_past_ascii(data: Array, at: int) -> bool:
    """Whether the first escape from here on is one from \\u0080 up."""
    at = _skip(data, at, _ENDS_TEXT, False)
    is_low = data[at + 2] == _ZERO and data[at + 3] == _ZERO and data[at + 4] < _ZERO + 8
    return data[at + 1] == _U and not is_low


def _child(words: Array, keys: Array, parent: int, start: int, length: int) -> int:
    """The key under `parent` that is spelled so, or else _OTHER_CASE or -1."""
    found = -1
    for key in range(parent + 1, len(keys)):
        if keys[key, _LENGTH] == length and keys[key, _PARENT] == parent:
            done, differs = 0, np.uint64(0)
            while done < length and not differs & ~_CASE_BITS:
                word = words[np.uint64(start + done)] ^ words[np.uint64(keys[key, _START] + done)]
                differs |= word & FIRST_BYTES[np.uint64(min(length - done, 8))]
                done += 8
            if not differs:
                return key
            if not differs & ~_CASE_BITS:
                found = _OTHER_CASE
    return found


def _line(
    data: Array,
    words: Array,
    keys: Array,
    are_ascii: bool,
    at: int,
    kinds: Array,
    spans: Array,
    row: int,
) -> tuple[int, int]:
    """A place in the line, which is its end if it is READ, and the verdict."""
    at = _after_space(data, at)
    if _byte(data, at) != _OBJECT:
        return at, BROKEN
    depth = lists = seen = 0  # `lists` has a bit for each open level, and `seen` for each key
    key = parent = parent_depth = 0  # `parent` is the innermost open object that is wanted
    while True:  # `at` is on a value, which belongs to `key`, or to none if that is -1
        first, column = _byte(data, at), keys[np.uint64(key), _COLUMN] if key >= 0 else -1
        if first in (_OBJECT, _LIST):
            if column >= 0 or depth == _MOST_BITS:
                return at, UNUSUAL
            depth, lists = depth + 1, 2 * lists + (1 if first == _LIST else 0)
            if key >= 0 and first == _OBJECT:
                parent, parent_depth = key, depth
            at = _after_space(data, at + 1)
            has_ended = _byte(data, at) == (_LIST_END if lists & 1 else _OBJECT_END)
        else:
            start = at + 1 if first == _QUOTE else at
            end, kind = _text_end(data, start) if first == _QUOTE else _bare_end(data, words, at)
            if end < 0:
                return at, BROKEN
            if column >= 0:
                place = np.uint64(column), np.uint64(row)
                kinds[place], spans[place][0], spans[place][1] = kind, start, end - start
            at, has_ended = _after_space(data, end + start - at), True
        if has_ended:
            while _byte(data, at) != _COMMA:
                if _byte(data, at) != (_LIST_END if lists & 1 else _OBJECT_END):
                    return at, BROKEN
                if depth == parent_depth:
                    parent, parent_depth = keys[np.uint64(parent), _PARENT], depth - 1
                at, depth, lists = _after_space(data, at + 1), depth - 1, lists >> 1
                if depth == 0:
                    return at, READ if _byte(data, at) == _NEWLINE else BROKEN
            at = _after_space(data, at + 1)
        key = -1
        if lists & 1:
            continue
        end, kind = _text_end(data, at + 1) if _byte(data, at) == _QUOTE else (-1, NULL)
        if end < 0:
            return at, BROKEN
        if depth == parent_depth:
            if kind == ESCAPED and not (are_ascii and _escapes_past_ascii(data, at + 1)):
                return at, UNUSUAL
            key = _child(words, keys, parent, at + 1, end - at - 1) if kind == TEXT else -1
            if key == _OTHER_CASE:
                return at, UNUSUAL
            if key >= 0:
                if seen >> key & 1:
                    return at, BROKEN
                seen |= 1 << key
        at = _after_space(data, end + 1)
        if _byte(data, at) != _COLON:
            return at, BROKEN
        at = _after_space(data, at + 1)


@kernel(
    _byte,
    _skip,
    _after_space,
    _text_end,
    _number_end,
    _bare_end,
    _escapes_past_ascii,
    _child,
    _line,
)
def _scan(
    data: Array,
    keys: Array,
    are_ascii: bool,
    verdicts: Array,
    kinds: Array,
    spans: Array,
    words: Array,
) -> None:
    """No loop passes a newline, so none leaves the data."""
    at = 0
    for row in range(len(verdicts)):
        at, verdicts[row] = _line(data, words, keys, are_ascii, at, kinds, spans, row)
        at = _skip(data, at, _IS_NEWLINE, False) + 1
