"""Checking JSON lines and finding their wanted values in one pass, building nothing on the way."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.codes.interning import FIRST_BYTES, load
from streamcm.runtime.jit import kernel
from streamcm.sources.columns import Path
from streamcm.sources.lines import ONES, count, keep, plain_end, room_for, word_at

# The kinds of value. ESCAPED is text too, and LONG is a whole number that a float may not hold.
NULL, TEXT, ESCAPED, WHOLE, LONG, FRACTION, BOOLEAN = 0, 1, 2, 4, 8, 16, 32
# The verdicts on a line. An UNUSUAL one has a list for a wanted value, say, or an escape in a key.
READ, BROKEN, UNUSUAL = range(3)

_OTHER_CASE = -2
_CASE_BITS, _BACKSLASHES = (ONES * np.uint64(byte) for byte in b" \\")
_MOST_BITS = 62  # each wanted key, and each level of nesting, takes one
_PARENT, _COLUMN, _LENGTH, _NAME = range(4)  # of a key; the name takes the rest of its row
_QUOTE, _BACKSLASH, _SPACE, _PLUS, _MINUS, _DOT, _ZERO, _E, _U = b'"\\ +-.0eu'
_OBJECT, _OBJECT_END, _LIST, _LIST_END, _COMMA, _COLON, _NEWLINE = b"{}[],:\n"
_NULL_WORD, _NAN_WORD, _TRUE_WORD, _FALSE_WORD = (
    np.uint64(int.from_bytes(word, "little")) for word in (b"null", b"NaN", b"true", b"false")
)
_IS_ESCAPE, _IS_HEX, _IS_DIGIT, _IS_SPACE, _IS_NEWLINE = (
    np.array([byte in members for byte in range(256)])
    for members in (b'"\\/bfnrt', b"0123456789abcdefABCDEF", b"0123456789", b" \t\r", b"\n")
)


class Scan(NamedTuple):
    verdicts: Array  # of each line
    kinds: Array  # by path and line
    offsets: Array  # the same: where each value starts in its path's text, and the last ends
    texts: Array  # by path: the values end to end, without their quotes


def scan(data: bytes, paths: Sequence[Path]) -> Scan | None:
    """None until compiling is worthwhile. Each line of `data` ends with a newline."""
    run, keys = _scan.if_worthwhile(4e-9 * len(data)), _keys(tuple(paths))
    if run is None or keys is None or len(data) * len(paths) >= 1 << 31:
        return None
    text, lines = np.frombuffer(data.ljust(8), np.uint8), count(data, b"\n")
    found = Scan(
        np.empty(lines, np.uint8),
        np.zeros((len(paths), lines), np.uint8),
        np.zeros((len(paths), lines + 1), np.int32),
        room_for(len(paths), data),
    )
    run(text, *keys, found)
    return found


@lru_cache(maxsize=64)
def _keys(paths: tuple[Path, ...]) -> tuple[Array, Array, bool] | None:
    """The tree of keys, whose root is the line; each one's first child by initial; all ASCII?"""
    nodes = sorted({(), *(path[:end] for path in paths for end in range(1, len(path) + 1))})
    if len(nodes) > _MOST_BITS:
        return None
    names = ["".join(node[-1:]).encode(errors="surrogatepass") + b'"' for node in nodes]
    keys = np.zeros((len(nodes), _NAME + max(map(len, names)) // 8 + 1), np.int64)
    firsts = np.full(256 * len(nodes), len(nodes), np.uint8)
    for key, (node, name) in enumerate(zip(nodes, names, strict=True)):
        parent = nodes.index(node[:-1])
        keys[key, :_NAME] = parent, paths.index(node) if node in paths else -1, len(name)
        keys[key, _NAME:].view(np.uint8)[: len(name)] = list(name)
        if not node or re.search(rb'["\\\0-\x1f]', name[:-1]):  # never spelled as it is
            keys[key, _PARENT] = -1
        place = 256 * parent + (name[0] | _SPACE)
        firsts[place] = min(firsts[place], key)
    return keys, firsts, all(map(bytes.isascii, names))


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
        at = plain_end(data, at, _BACKSLASHES)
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


def _bare_end(data: Array, at: int) -> tuple[int, int]:
    """The end of a value that has no quotes, or -1. NaN, which Python writes, is null."""
    word = word_at(data, at)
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
    at = plain_end(data, at, _BACKSLASHES)
    is_low = data[at + 2] == _ZERO and data[at + 3] == _ZERO and data[at + 4] < _ZERO + 8
    return data[at + 1] == _U and not is_low


def _child(data: Array, keys: Array, firsts: Array, parent: int, start: int) -> int:
    """The key under `parent` whose name starts here, or else _OTHER_CASE or -1."""
    found, first = -1, word_at(data, start)
    for key in range(
        firsts[np.uint64(256 * parent + (int(_byte(data, start)) | _SPACE))], len(keys)
    ):
        row = keys[np.uint64(key)]
        differs = (first ^ np.uint64(row[_NAME])) & FIRST_BYTES[np.uint64(min(row[_LENGTH], 8))]
        if differs & ~_CASE_BITS or row[_PARENT] != parent or start + row[_LENGTH] > len(data):
            continue
        done = 8
        while done < row[_LENGTH] and not differs & ~_CASE_BITS:
            word = word_at(data, start + done) ^ np.uint64(row[np.uint64(_NAME + (done >> 3))])
            differs |= word & FIRST_BYTES[np.uint64(min(row[_LENGTH] - done, 8))]
            done += 8
        if not differs:
            return key
        if not differs & ~_CASE_BITS:
            found = _OTHER_CASE
    return found


def _line(
    data: Array, keys: Array, firsts: Array, are_ascii: bool, at: int, found: Scan, row: int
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
            end, kind = _text_end(data, start) if first == _QUOTE else _bare_end(data, at)
            if end < 0:
                return at, BROKEN
            if column >= 0:
                own = np.uint64(column)
                found.kinds[own, np.uint64(row)] = kind
                keep(data, start, end, found.offsets[own], found.texts[own], row)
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
        if _byte(data, at) != _QUOTE:
            return at, BROKEN
        if depth == parent_depth:
            key = _child(data, keys, firsts, parent, at + 1)
        if key >= 0:
            if seen >> key & 1:
                return at, BROKEN
            seen, end = seen | 1 << key, at + keys[np.uint64(key), _LENGTH]
        else:
            end, kind = _text_end(data, at + 1)
            if end < 0:
                return at, BROKEN
            may_be_wanted = kind == ESCAPED and depth == parent_depth
            if key == _OTHER_CASE or (
                may_be_wanted and not (are_ascii and _escapes_past_ascii(data, at + 1))
            ):
                return at, UNUSUAL
        at = _after_space(data, end + 1)
        if _byte(data, at) != _COLON:
            return at, BROKEN
        at = _after_space(data, at + 1)


@kernel(
    *(load, word_at, _byte, _skip, _after_space, plain_end, _text_end, _number_end, _bare_end),
    *(_escapes_past_ascii, _child, keep, _line),
)
def _scan(data: Array, keys: Array, firsts: Array, are_ascii: bool, found: Scan) -> None:
    """No loop passes a newline, so none leaves the data."""
    at = 0
    for row in range(len(found.verdicts)):
        for column in range(len(found.offsets)):
            found.offsets[column, row + 1] = found.offsets[column, row]
        at, found.verdicts[row] = _line(data, keys, firsts, are_ascii, at, found, row)
        at = _skip(data, at, _IS_NEWLINE, False) + 1
