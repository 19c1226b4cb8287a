"""Lines of JSON to columns with the types that the values have. No line affects another.

A kernel reads the usual lines. The others, and all until it is compiled, go to pyarrow under the
types last seen. What that refuses is narrowed down by halves, and then read one by one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial, reduce

import numpy as np
import pyarrow as pa

from streamcm.arrays import Array
from streamcm.inputs.arrow import numbers_of
from streamcm.runtime.jit import expect_work
from streamcm.sources.columns import Path
from streamcm.sources.json.columns import columns_of, of_one_type
from streamcm.sources.json.scanning import BROKEN, READ, UNUSUAL, scan
from streamcm.sources.json.values import Columns, Types, cause_of, parse_line, parse_lines, wider

Part = tuple[Array, Columns]  # ascending lines, counted from 0, and their values
Refused = dict[int, str]  # lines, and the causes
_Sorts = dict[tuple[pa.DataType, ...], dict[int, bytes]]  # lines, by the types of their values

_FEW_LINES = 256


class JsonParser:
    def __init__(self, *, use_threads: bool, takes_lists: bool) -> None:
        self._use_threads, self._takes_lists = use_threads, takes_lists
        self._types: Types = {}
        self.were_usual = False  # the last lines, so that no key has another letter case

    def parse(self, data: bytes, paths: Iterable[Path]) -> tuple[list[Part], Refused]:
        """Each line, which ends with a newline, is either in one part or refused."""
        self._types = {path: self._types.get(path, pa.null()) for path in paths}
        text, has_lists = _Text(data), any(map(pa.types.is_list, self._types.values()))
        parts: list[Part] = []
        refused: Refused = {}
        if has_lists or (found := scan(data, list(self._types))) is None:
            verdicts = np.full(len(text), UNUSUAL)
        else:
            verdicts = found.verdicts
            for lines in of_one_type(found, np.flatnonzero(verdicts == READ)):
                try:
                    columns = columns_of(found, lines)
                    parts.append((lines, dict(zip(self._types, columns, strict=True))))
                except ValueError:
                    verdicts[lines] = UNUSUAL
        self.were_usual = not (verdicts != READ).any()
        if not self.were_usual:
            parts += self._unread(text, verdicts, refused)
        return sorted(parts, key=lambda part: part[0][0]), dict(sorted(refused.items()))

    def _unread(self, text: _Text, verdicts: Array, refused: Refused) -> Iterator[Part]:
        sorts: _Sorts = {}
        singly = partial(self._sort_singly, text, sorts, refused)
        unusual = np.flatnonzero(verdicts == UNUSUAL)
        verdicts[unusual[~text.is_braced(unusual)]] = BROKEN
        singly(np.flatnonzero(verdicts == BROKEN))

        def together(lines: Array) -> Columns:
            columns = parse_lines(text.of(lines), len(lines), self._types, self._use_threads)
            if any(map(_may_be_rounded, columns.values())):
                raise pa.ArrowInvalid("a long integer may be among the floats")
            return columns

        def refuse(one: Array, error: Exception) -> None:
            refused[one.item()] = cause_of(error)

        unusual = np.flatnonzero(verdicts == UNUSUAL)
        yield from _by_halves(unusual, together, _FEW_LINES, lambda lines, _: singly(lines))
        for sort, values in sorts.items():
            alike = partial(_alike, dict(zip(self._types, sort, strict=True)), values)
            yield from _by_halves(np.sort(list(values)), alike, 1, refuse)

    def _sort_singly(self, text: _Text, sorts: _Sorts, refused: Refused, lines: Array) -> None:
        expect_work(1e-5 * len(lines))  # the kernel would spare most of this
        seen: dict[tuple[pa.DataType, ...], None] = {}
        for line, data in zip(lines.tolist(), text.each(lines), strict=True):
            try:
                sort, values = parse_line(data, self._types, self._takes_lists)
            except (ValueError, RecursionError) as error:
                refused[line] = cause_of(error)
            else:
                sorts.setdefault(sort, {})[line], seen[sort] = values, None
        for path, kinds in zip(self._types, zip(*seen, strict=True), strict=False):
            if (kind := reduce(wider, kinds)) != pa.null():
                self._types[path] = kind


def _by_halves(
    lines: Array,
    parse: Callable[[Array], Columns],
    few: int,
    give_up: Callable[[Array, Exception], None],
) -> Iterator[Part]:
    spans = [lines] if len(lines) else []
    while spans:
        lines = spans.pop()
        try:
            yield lines, parse(lines)
        except pa.ArrowInvalid as error:
            if len(lines) > few:
                spans += reversed(np.array_split(lines, 2))
            else:
                give_up(lines, error)


def _alike(types: Types, values: dict[int, bytes], lines: Array) -> Columns:
    return parse_lines(b"".join(map(values.__getitem__, lines.tolist())), len(lines), types)


def _may_be_rounded(column: pa.Array) -> bool:
    """One float among the ids must not cost the long integers after it their last digits."""
    return column.type == pa.float64() and bool((abs(numbers_of(column)) >= 2**53).any())


class _Text:
    def __init__(self, data: bytes) -> None:
        self._data, self._bytes = data, np.frombuffer(data, np.uint8)

    @cached_property
    def _starts(self) -> Array:
        return np.append(0, np.flatnonzero(self._bytes == ord("\n")) + 1)

    def __len__(self) -> int:
        return len(self._starts) - 1

    def each(self, lines: Array) -> Iterable[bytes]:
        spans = map(slice, self._starts[lines].tolist(), self._starts[lines + 1].tolist())
        return map(self._data.__getitem__, spans)

    def of(self, lines: Array) -> bytes:
        if lines[-1] - lines[0] + 1 == len(lines):
            return self._data[self._starts[lines[0]] : self._starts[lines[-1] + 1]]
        return b"".join(self.each(lines))

    def is_braced(self, lines: Array) -> Array:
        lasts = self._starts[lines + 1] - 2
        lasts -= self._bytes[lasts] == ord("\r")
        firsts = self._bytes[self._starts[lines]]
        braced: Array = (firsts == ord("{")) & (self._bytes[lasts] == ord("}"))
        stripped = [line.strip(b" \t\r\n") for line in self.each(lines[~braced])]
        braced[~braced] = [line.startswith(b"{") and line.endswith(b"}") for line in stripped]
        return braced
