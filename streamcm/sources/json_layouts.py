"""JSON Lines whose lines differ only in their values, as a program writes them.

Matching the text between the values against the first line's is several times quicker than
parsing. Whatever does not match exactly is left to the parser, which also explains every fault.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from streamcm.counting.interning import overlapping_words
from streamcm.counting.jit import kernel
from streamcm.metrics.margins import Array
from streamcm.sources.columns import Path
from streamcm.sources.lines import count

Name = TypeVar("Name")

_NULL, _TEXT, _WHOLE, _FRACTION, _BOOLEAN, _OTHER = 0, 1, 2, 4, 8, 16
_TYPES = {
    _WHOLE: pa.int64(),
    _FRACTION: pa.float64(),
    _WHOLE | _FRACTION: pa.float64(),
    _BOOLEAN: pa.bool_(),
}
_QUOTE, _BACKSLASH, _SPACE, _PLUS, _MINUS, _DOT, _ZERO, _E, _U = b'"\\ +-.0eu'
_NULL_WORD, _TRUE_WORD, _FALSE_WORD = (
    np.uint64(int.from_bytes(word, "little")) for word in (b"null", b"true", b"false")
)
_FIRST_BYTES = np.array([(1 << 8 * length) - 1 for length in range(9)], np.uint64)
_ENDS_TEXT = np.array([byte < _SPACE or byte in b'"\\' for byte in range(256)])
_IS_ESCAPE = np.array([byte in b'"\\/bfnrt' for byte in range(256)])
_IS_HEX = np.array([byte in b"0123456789abcdefABCDEF" for byte in range(256)])
_IS_DIGIT = np.array([byte in b"0123456789" for byte in range(256)])
_TOKEN = re.compile(rb'"(?:[^"\\]|\\.)*+"(\s*+:)?|[^\s,:\[\]{}"]++')
_PADDING = 16  # zeros after the data, which end every loop and let whole words be read


def read_alike(data: bytes, paths: Mapping[Name, Path]) -> dict[Name, pa.Array] | None:
    """The columns, if all the lines are laid out as the first is and each column has one type."""
    scan = _scan.if_worthwhile(4e-9 * len(data))
    wanted = list(dict.fromkeys(paths.values()))
    if scan is None or (layout := _layout(data[: data.index(b"\n") + 1], wanted)) is None:
        return None
    rows, padded = count(data, b"\n"), np.zeros(len(data) + _PADDING, np.uint8)
    padded[: len(data)] = np.frombuffer(data, np.uint8)
    words = overlapping_words(padded)
    spans, kinds = np.empty((len(wanted), rows, 2), np.int32), np.zeros((len(wanted), rows), "u1")
    if not scan(padded, words, *layout, spans, kinds):
        return None
    columns = {}
    for path, own_spans, own_kinds in zip(wanted, spans, kinds, strict=True):
        columns[path] = _column(words, own_spans, own_kinds, is_ascii=data.isascii())
        if columns[path] is None:
            return None
    return {name: columns[path] for name, path in paths.items()}


def _layout(line: bytes, wanted: list[Path]) -> tuple[Array, Array] | None:
    """Where the text before each value, and after the last, starts and stops; each one's column."""
    try:
        record = json.loads(line.decode(), object_pairs_hook=tuple)
        nodes = list(_nodes(record, ()))
    except (ValueError, RecursionError):
        return None
    leaves, every = [path for path, is_leaf in nodes if is_leaf], {path for path, _ in nodes}
    is_plain = isinstance(record, tuple) and len(every) == len(nodes)
    if not is_plain or any(path in every and path not in leaves for path in wanted):
        return None
    edges = [edge for token in _TOKEN.finditer(line) if not token[1] for edge in token.span()]
    targets = [wanted.index(path) if path in wanted else -1 for path in leaves]
    return np.array([0, *edges, len(line)]).reshape(-1, 2), np.array(targets, np.int64)


def _nodes(value: Any, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], bool]]:
    yield path, not isinstance(value, list | tuple)
    if isinstance(value, list | tuple):
        for key, child in enumerate(value) if isinstance(value, list) else value:
            yield from _nodes(child, (*path, key))


def _column(words: Array, spans: Array, kinds: Array, *, is_ascii: bool) -> pa.Array | None:
    kind, rows = int(np.bitwise_or.reduce(kinds)), len(kinds)
    if kind == _NULL:
        return pa.nulls(rows)
    if kind != _TEXT and kind not in _TYPES:
        return None
    offsets = np.zeros(rows + 1, np.int32)
    np.cumsum(spans[:, 1], out=offsets[1:])
    text = np.empty(int(offsets[-1]) + _PADDING, np.uint8)
    _gather.choose(1e-6 * rows)(words, spans, np.ndarray(len(text) - 7, "<u8", text, strides=(1,)))
    valid = None if kinds.all() else pa.py_buffer(np.packbits(kinds, bitorder="little"))
    column = pa.StringArray.from_buffers(rows, pa.py_buffer(offsets), pa.py_buffer(text), valid)
    try:
        if kind == _TEXT and not is_ascii:
            column.validate(full=True)
        return column if kind == _TEXT else column.cast(_TYPES[kind])
    except pa.ArrowInvalid:
        return None


def _skip(data: Array, at: int, table: Array, value: bool) -> int:
    while table[data[np.uint64(at)]] == value:
        at += 1
    return at


def _text_end(data: Array, at: int) -> tuple[int, int]:
    """The closing quote's place, or -1. Text with escapes is only fit to be passed over."""
    kind = _TEXT
    while True:
        at = _skip(data, at, _ENDS_TEXT, False)
        if data[at] != _BACKSLASH:
            return at if data[at] == _QUOTE else -1, kind
        is_code = data[at + 1] == _U and _skip(data, at + 2, _IS_HEX, True) >= at + 6
        if not (is_code or _IS_ESCAPE[data[at + 1]]):
            return -1, kind
        at, kind = at + 2, _OTHER


def _number_end(data: Array, at: int) -> tuple[int, int]:
    first = at + 1 if data[at] == _MINUS else at
    end, kind = _skip(data, first, _IS_DIGIT, True), _WHOLE
    is_valid = end > first and (data[first] != _ZERO or end == first + 1)
    if data[end] == _DOT:
        first = end + 1
        end, kind = _skip(data, first, _IS_DIGIT, True), _FRACTION
        is_valid &= end > first
    if data[end] | _SPACE == _E:
        first = end + 2 if data[end + 1] == _PLUS or data[end + 1] == _MINUS else end + 1
        end, kind = _skip(data, first, _IS_DIGIT, True), _FRACTION
        is_valid &= end > first
    return end if is_valid else -1, kind


@kernel(_skip, _text_end, _number_end)
def _scan(
    data: Array, words: Array, between: Array, targets: Array, spans: Array, kinds: Array
) -> bool:
    """Note each wanted value's start, length and kind. False at the first unlike line."""
    at = 0
    for row in range(kinds.shape[1]):
        for slot in range(len(between)):
            model, stop = between[slot, 0], between[slot, 1]
            while model < stop:
                size = min(stop - model, 8)
                differs = words[np.uint64(at)] ^ words[np.uint64(model)]
                if differs & _FIRST_BYTES[np.uint64(size)]:
                    return False
                at, model = at + size, model + size
            if slot == len(targets):
                break
            start, word = at, words[np.uint64(at)]
            if data[np.uint64(at)] == _QUOTE:
                start += 1
                end, kind = _text_end(data, start)
                at = end + 1
            else:
                if word & _FIRST_BYTES[4] == _NULL_WORD:
                    end, kind = at + 4, _NULL
                elif word & _FIRST_BYTES[4] == _TRUE_WORD:
                    end, kind = at + 4, _BOOLEAN
                elif word & _FIRST_BYTES[5] == _FALSE_WORD:
                    end, kind = at + 5, _BOOLEAN
                else:
                    end, kind = _number_end(data, at)
                at = end
            if end < 0:
                return False
            if targets[slot] >= 0:
                column = np.uint64(targets[slot])
                spans[column, row, 0], spans[column, row, 1] = start, end - start
                kinds[column, row] = kind
    return True


@kernel()
def _gather(words: Array, spans: Array, out: Array) -> None:
    """Copy the spans end to end, a word at a time."""
    at = np.int64(0)
    for row in range(len(spans)):
        start, length = np.int64(spans[row, 0]), np.int64(spans[row, 1])
        out[np.uint64(at)] = words[np.uint64(start)]
        for done in range(8, length, 8):
            out[np.uint64(at + done)] = words[np.uint64(start + done)]
        at += length
