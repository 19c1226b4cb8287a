"""Finding the header and the separator of a CSV file, from the names that it should hold."""

from __future__ import annotations

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from streamcm.errors import InputError
from streamcm.sources.columns import folded, locate
from streamcm.sources.csv_rows import Rows
from streamcm.sources.lines import not_utf8
from streamcm.sources.locations import File
from streamcm.sources.pieces import Request
from streamcm.sources.streams import Stream

_SEPARATORS = (b",", b";", b"\t", b"|")
_MOST_BYTES = 4 << 20
_MOST_LINES = 200


@dataclass(frozen=True)
class Header:
    separator: bytes
    newline: bytes
    text: bytes
    names: tuple[str, ...]
    positions: dict[str, int]  # of the requested columns
    end: int  # the offset of the first row
    lines: int  # up to that offset


@dataclass(frozen=True)
class _Candidate:
    separator: bytes
    start: int
    row: bytes
    names: tuple[str, ...]


def find_header(file: File, stream: Stream, request: Request) -> Header:
    """The first line that has all the names, under some separator."""
    wanted = {folded(name) for name in request.columns if file.folder_key(name) is None}
    seen: list[_Candidate] = []
    for size in (1 << 16, _MOST_BYTES):
        head = stream.peek(size)
        is_whole = len(head) < size
        newline = b"\r" if b"\r" in head and head.count(b"\r") > 8 * head.count(b"\n") else b"\n"
        text = head + newline if is_whole else head[: head.rfind(newline) + 1]
        seen = []
        for candidates in _candidates(text):
            seen += candidates
            complete = [each for each in candidates if wanted <= set(map(folded, each.names))]
            if complete:
                best = max(complete, key=lambda each: len(each.names))
                return _header(file, request, best, head, newline)

    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{file.name} is a workbook or a zip archive; save its table as CSV")
    if b"\0" in head[:1024]:
        raise not_utf8(file.name)
    if not seen:
        raise InputError(f"{file.name} has no header in its first {_MOST_LINES} lines or 4 MB")
    # The likeliest header lets the message list the columns that do exist.
    best = max(seen, key=lambda each: (len(wanted & set(map(folded, each.names))), len(each.names)))
    if any("\ufffd" in name for name in best.names):
        raise not_utf8(file.name)
    return _header(file, request, best, head, newline)


def _candidates(text: bytes) -> Iterator[list[_Candidate]]:
    start = len(BOM_UTF8) if text.startswith(BOM_UTF8) else 0
    declared = re.compile(rb'"?sep=([\t -!#-~])"?[\r\n]', re.IGNORECASE).match(text, start)
    readers = {each: Rows(each) for each in ((declared[1],) if declared else _SEPARATORS)}
    lines = re.compile(rb"[^\r\n]+").finditer(text, declared.end() if declared else start)
    for line in islice(lines, _MOST_LINES):
        candidates = []
        for separator, rows in readers.items():
            if row := rows.row_at(text, line.start()):
                names = tuple(name.decode(errors="replace") for name in rows.values(row))
                candidates.append(_Candidate(separator, line.start(), row, names))
        yield candidates


def _header(file: File, request: Request, line: _Candidate, head: bytes, newline: bytes) -> Header:
    paths = locate(request.columns, [(name,) for name in line.names], file)
    end = min(line.start + len(line.row), len(head))
    return Header(
        line.separator,
        newline,
        line.row.rstrip(b"\r\n"),
        line.names,
        {name: line.names.index(path[0]) for name, path in paths.items()},
        end,
        head.count(newline, 0, end),
    )
