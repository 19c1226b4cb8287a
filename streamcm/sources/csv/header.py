"""Finding the header of a CSV file from the names that it should hold, and its rows' layout."""

from __future__ import annotations

import re
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise

from streamcm.errors import InputError
from streamcm.sources.columns import folded, locate
from streamcm.sources.csv.margins import Row, is_number, is_units
from streamcm.sources.csv.rows import Layout, Rows
from streamcm.sources.encodings import HAS_ZERO_BYTES, NAME_THE_ENCODING
from streamcm.sources.locations import File
from streamcm.sources.pieces import Request
from streamcm.sources.streams import Stream

_SEPARATORS = (b",", b";", b"\t", b"|")
_MOST_BYTES = 4 << 20
_MOST_LINES = 200
SAMPLE_BYTES = 1 << 17


@dataclass(frozen=True)
class Header:
    layout: Layout
    newline: bytes
    names: tuple[str, ...]  # one for each field of a row
    positions: dict[str, int]  # of the requested columns
    end: int  # the offset of the first row
    lines: int  # up to that offset
    has_units: bool  # in a row that ends at `end`


@dataclass(frozen=True)
class _Candidate:
    separator: bytes
    text: bytes
    end: int
    names: tuple[str, ...]


def find_header(file: File, stream: Stream, request: Request) -> Header:
    line, newline = _header_line(file, stream, request)
    paths = locate(request.columns, [(name,) for name in line.names], file)
    head = stream.peek(line.end + SAMPLE_BYTES)
    end = min(line.end, len(head))
    body = whole_lines(head[end:], SAMPLE_BYTES, newline)
    layout = Layout(line.separator, request.dialect.multiline)
    sample = Rows(layout, lambda: body).sample()

    names = _field_names(line, sample, body, file, request)
    is_first_whole = bool(sample) and len(sample[0]) == len(names)
    sample = [row for row in sample if len(row) == len(names)]
    positions = {name: names.index(path[0]) for name, path in paths.items()}
    layout = replace(
        layout,
        width=len(names),
        ends_empty=names == (*line.names, ""),
        is_spaced=line.separator + b" " in line.text,
        repeated_header=b"" if _could_be_a_row(names, positions, sample) else line.text,
        has_blank_events=_has_blank_events(positions, sample, request),
    )
    classes = [at for name, at in positions.items() if name not in request.numbers]
    if has_units := is_first_whole and is_units(sample, classes):
        end = min(end + next(Rows(layout).leading(body))[1], len(head))
    lines = head.count(newline, 0, end)
    return Header(layout, newline, names, positions, end, lines, has_units)


def _header_line(file: File, stream: Stream, request: Request) -> tuple[_Candidate, bytes]:
    """The first line that has all the names under some separator, or else the likeliest."""
    needed = [name for name in request.columns if name not in file.optional]
    wanted = {folded(name) for name in needed if file.folder_key(name) is None}
    seen: list[_Candidate] = []
    # Spaces come last, since they would make a header of a title that mentions the columns.
    for size, separators in (1 << 16, _SEPARATORS), (_MOST_BYTES, _SEPARATORS), (1 << 16, [b" "]):
        head = stream.peek(size)
        newline = b"\r" if b"\r" in head and head.count(b"\r") > 8 * head.count(b"\n") else b"\n"
        for candidates in _candidates(whole_lines(head, size, newline), separators):
            seen += candidates
            complete = [each for each in candidates if wanted <= set(map(folded, each.names))]
            if complete:
                return max(complete, key=lambda each: len(each.names)), newline

    if head.startswith((b"PK\x03\x04", b"\xfd7zXZ")):
        raise InputError(f"{file.name} is a zip or xz archive; unpack it first")
    if b"\0" in head[:1024]:
        raise InputError(f"{file.name} {HAS_ZERO_BYTES}")
    if not seen:
        raise InputError(f"{file.name} has no header in its first {_MOST_LINES} lines or 4 MB")

    def likelihood(line: _Candidate) -> tuple[int, bool, int]:
        return len(wanted & set(map(folded, line.names))), line.separator != b" ", len(line.names)

    best = max(seen, key=likelihood)  # it lets the message list the columns that do exist
    if any("\ufffd" in name for name in best.names):
        raise InputError(f"{file.name}: {NAME_THE_ENCODING}")
    return best, newline


def whole_lines(head: bytes, asked: int, newline: bytes) -> bytes:
    return head + newline if len(head) < asked else head[: head.rfind(newline) + 1]


def _candidates(text: bytes, separators: Sequence[bytes]) -> Iterator[list[_Candidate]]:
    start = len(BOM_UTF8) if text.startswith(BOM_UTF8) else 0
    declared = re.compile(rb'"?sep=([\t -!#-~])"?[\r\n]', re.IGNORECASE).match(text, start)
    readers = {each: Rows(Layout(each)) for each in ((declared[1],) if declared else separators)}
    lines = re.compile(rb"[^\r\n]+").finditer(text, declared.end() if declared else start)
    for line in islice(lines, _MOST_LINES):
        candidates = []
        for separator, rows in readers.items():
            if row := rows.row_at(text, line.start()):
                values, end = row
                names = (value.decode(errors="replace") for value in values)
                kept = tuple(name for name in names if name or separator != b" ")
                spelled = rows.squeezed(text[line.start() : end]).rstrip(b"\r\n")
                candidates.append(_Candidate(separator, spelled, end, kept))
        yield candidates


def _field_names(
    line: _Candidate, sample: list[Row], first_rows: bytes, file: File, request: Request
) -> tuple[str, ...]:
    """The header's names, made as many as the fields that most rows have."""
    names = line.names
    if not names[-1].strip() and _most([len(row) == len(names) - 1 for row in sample]):
        return names[:-1]
    if not _most([len(row) == len(names) + 1 for row in sample]):
        return names
    if _most([not row[-1] for row in sample]) and not request.dialect.row_names:
        return (*names, "")
    # R names its rows in a first field with no heading. It quotes them, or they count upwards.
    firsts = [row[0] for row in sample]
    are_quoted = line.text[:1] == first_rows[:1] == b'"' and len({*firsts}) > 0.9 * len(firsts)
    count_up = [a.isdigit() and b.isdigit() and int(a) < int(b) for a, b in pairwise(firsts)]
    if request.dialect.row_names or are_quoted or (line.separator in b"\t " and _most(count_up)):
        return ("", *names)
    if len(sample) > 1:
        raise InputError(
            f"{file.name}: the header has {len(names)} fields, but the rows have one more. If "
            "their first is the row's name, give row_names=True (--row-names); if not, add the "
            "missing name to the header"
        )
    return names


def _could_be_a_row(names: Sequence[str], positions: dict[str, int], sample: list[Row]) -> bool:
    """Joining files repeats their header. But the header 0,1 is also a row of classes."""
    header = [name.strip().encode() for name in names]
    values = {row[at] for row in sample if row != header for at in positions.values()}
    return all(is_number(header[at]) or header[at] in values for at in positions.values())


def _has_blank_events(positions: dict[str, int], sample: list[Row], request: Request) -> bool:
    """Empty label sets make a blank row, unless events have something else, such as an id."""
    sets = {at for name, at in positions.items() if name in request.sets}
    others = [cells for at, cells in enumerate(zip(*sample, strict=True)) if at not in sets]
    return bool(sets) and not any(_most(list(map(bool, cells))) for cells in others)


def _most(flags: list[bool]) -> bool:
    return 2 * sum(flags) > len(flags)
