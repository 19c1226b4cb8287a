"""Where the rows of a CSV file start and end.

pyarrow parses the values, but it lets an unclosed quote swallow the rows after it. So a quoted
field may span lines only if a separator or a line's end follows its closing quote, within
LONGEST_QUOTE bytes. That rule also lets a file be cut without reading it from its start.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from streamcm.sources.lines import line_start
from streamcm.sources.locations import File

LONGEST_QUOTE = 4 << 20

_END = rb"(?:\r?\r?\n|\r)"
_INSIDE_QUOTES = rb'[^"]*+(?:""[^"]*+)*+'
_TO_LONE_QUOTE = re.compile(_INSIDE_QUOTES + b'".', re.DOTALL)
_LINE = re.compile(rb"[^\r\n]*+" + _END)


@dataclass
class Sorting:
    """A block's rows, as offsets into it."""

    good: list[tuple[int, int]] = field(default_factory=list)
    malformed: list[tuple[int, str]] = field(default_factory=list)
    end: int = 0  # where a row starts that goes on in the next block


class Rows:
    def __init__(self, separator: bytes, width: int = 1, header: bytes = b"") -> None:
        self.width = width
        sep = re.escape(separator)
        plain, spanning = rb"[^%b\r\n]*+" % sep, rb'"%b"(?=[%b\r\n])' % (_INSIDE_QUOTES, sep)
        on_one_line = rb'"[^"\r\n]*+(?:""[^"\r\n]*+)*+"' + plain
        value = rb'(?>(?! *")%b| *+(?:%b|%b))' % (plain, spanning, on_one_line)
        blank = rb'(?:[ \t]*+(?:"")?%b)*+[ \t\x1a]*+(?:"")?' % sep
        if separator == b"\t":
            blank = rb'(?:[ \t\x1a]|(?<!")""(?!"))*+'
        # Joining files repeats their header.
        ignored = rb"(?:%b|(?:\xef\xbb\xbf)?%b)%b" % (blank, re.escape(header), _END)
        good = rb"(?!%b)%b(?:%b%b){%d}%b" % (ignored, value, sep, value, width - 1, _END)
        self._value = re.compile(rb"(%b)(?:%b|%b)" % (value, sep, _END))
        self._any = re.compile(rb"%b(?:%b%b)*+%b" % (value, sep, value, _END))
        self._unfinished = re.compile(rb'(?:%b%b)*+ *"%b\Z' % (value, sep, _INSIDE_QUOTES))
        self._padding = re.compile(rb'(?<![^%b\r\n]) +"' % sep)
        self._quoted = re.compile(rb'(?<![^%b\r\n]) *+("%b")' % (sep, _INSIDE_QUOTES))
        self._ignored = re.compile(ignored)
        self._good = re.compile(good)
        self._good_run = re.compile(rb"(?:%b)++" % good)

    def row_at(self, data: bytes, offset: int) -> bytes | None:
        row = self._any.match(data, offset)
        return row[0] if row else None

    def values(self, row: bytes) -> list[bytes]:
        return [
            value[1:-1].replace(b'""', b'"') if value[:1] == value[-1:] == b'"' else value
            for value in self._value.findall(self.unpadded(row))
        ]

    def may_be_padded(self, data: bytes) -> bool:
        """Whether spaces may come before an opening quote, which pyarrow would then keep."""
        text = np.frombuffer(data, np.uint8)
        has_pair = ((text[:-1] == ord(" ")) & (text[1:] == ord('"'))).any()
        return bool(has_pair and self._padding.search(data))

    def unpadded(self, rows: bytes) -> bytes:
        return self._quoted.sub(rb"\1", rows) if self.may_be_padded(rows) else rows

    def joined(self, data: bytes, spans: list[tuple[int, int]]) -> bytes:
        return self.unpadded(b"".join(data[start:stop] for start, stop in spans))

    def starts(self, data: bytes, spans: list[tuple[int, int]]) -> Iterator[int]:
        for start, stop in spans:
            yield from (row.start() for row in self._any.finditer(data, start, stop))

    def sort(self, data: bytes, *, is_last: bool) -> Sorting:
        sorting = Sorting()
        at = 0
        while at < len(data):
            if run := self._good_run.match(data, at):
                sorting.good.append(run.span())
                at = run.end()
            elif ignored := self._ignored.match(data, at):
                at = ignored.end()
            elif (
                not is_last and len(data) - at < LONGEST_QUOTE and self._unfinished.match(data, at)
            ):
                break
            else:
                cause, end = self._fault(data, at)
                sorting.malformed.append((at, cause))
                at = end
        sorting.end = at
        return sorting

    def _fault(self, data: bytes, at: int) -> tuple[str, int]:
        row, line = self._any.match(data, at), _LINE.match(data, at)
        assert line is not None
        # A stray quote that happens to be closed later must not take good rows with it.
        if row is None or (row.end() > line.end() and self._good.match(data, line.end())):
            return "a quote is opened and never closed", line.end()
        return f"the header has {self.width} fields, this row {len(self.values(row[0]))}", row.end()


def row_start(
    file: File, handle: pa.NativeFile, offset: int, separator: bytes, newline: bytes
) -> int:
    """The first start of a line, from `offset` on, that cannot be inside a quoted field."""
    closing = re.compile(rb'%b"(?:[%b\r\n]|\Z)' % (_INSIDE_QUOTES, re.escape(separator)))
    while (offset := line_start(file, handle, offset, newline)) != file.size:
        for size in (1 << 12, 1 << 16, LONGEST_QUOTE):
            ahead = handle.read_at(size, offset)
            quote = ahead.find(b'"')
            if quote >= 0 and _TO_LONE_QUOTE.match(ahead, quote):
                break
        closed = closing.match(ahead, quote) if quote >= 0 else None
        if closed is None:
            break
        offset += closed.end()
    return offset
