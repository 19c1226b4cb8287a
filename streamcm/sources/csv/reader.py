"""CSV and its relatives, read as text that keeps its spelling."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from streamcm.arrays import Array
from streamcm.errors import InputError
from streamcm.inputs.arrow import as_one_array, nulls_of, values_to_arrow
from streamcm.sources import lines
from streamcm.sources.csv import splitting
from streamcm.sources.csv.decimals import decimal_marks, with_decimal_points
from streamcm.sources.csv.header import SAMPLE_BYTES, Header, find_header, whole_lines
from streamcm.sources.csv.margins import is_totals
from streamcm.sources.csv.rows import Rows, Run, row_start
from streamcm.sources.encodings import NAME_THE_ENCODING
from streamcm.sources.lines import Block
from streamcm.sources.locations import File
from streamcm.sources.pieces import Batch, Piece, Request, even_ranges
from streamcm.sources.streams import Stream

Marks = dict[str, frozenset[str]]
_NO_EVENT = "this looks like a row of {}; remove it, or give bad_rows='skip' (--skip-bad-rows)"


def split(file: File, request: Request, stream: Stream, parts: int) -> list[Piece] | None:
    """None where bare quotes would make the search for a safe cut run to the file's end."""
    assert file.size is not None
    header, rows, marks = _read_start(file, request, stream)
    may_join = parts > 1 and header.layout.multiline is not False and b'"' in rows.first_rows
    if may_join and rows.sort(rows.first_rows, is_last=False).has_bare_quotes:
        return None
    return [
        Piece(file, request, stop - start, partial(_read_range, header, marks, start, stop, not at))
        for at, (start, stop) in enumerate(even_ranges(header.end, file.size, parts))
    ]


def read_stream(file: File, request: Request, stream: Stream) -> Iterator[Batch]:
    header, rows, marks = _read_start(file, request, stream)
    blocks = lines.stream_blocks(file, stream, header.newline, header.lines)
    yield from _Parser(request, header, rows, marks).batches(blocks, is_first=True, is_last=True)


def _read_start(file: File, request: Request, stream: Stream) -> tuple[Header, Rows, Marks]:
    header = find_header(file, stream, request)
    if header.has_units:
        request.skip(lambda: f"{file.name}, row {header.lines}", _NO_EVENT.format("units"))
    stream.read(header.end)
    first_rows = whole_lines(stream.peek(SAMPLE_BYTES), SAMPLE_BYTES, header.newline)
    rows = Rows(header.layout, lambda: first_rows)
    numbers = request.numbers & header.positions.keys()
    if not numbers:
        return header, rows, {}
    parser = _Parser(request, header, rows, {})
    columns = parser.parse(rows.joined(rows.sort(rows.first_rows, is_last=False).good))
    marks = {name: decimal_marks(columns[header.positions[name]]) for name in numbers}
    everywhere = frozenset().union(*marks.values())
    return header, rows, {name: own or everywhere for name, own in marks.items()}


def _read_range(
    header: Header,
    marks: Marks,
    start: int,
    stop: int,
    is_first: bool,
    file: File,
    request: Request,
) -> Iterator[Batch]:
    with file.open() as handle:
        # Neighbouring pieces work out their common edge alike, so each row is read once.
        start, stop = (
            edge
            if edge == header.end
            else row_start(file, handle, edge, header.layout, header.newline)
            for edge in (start, stop)
        )
        blocks = lines.range_blocks(file, handle, start, stop, header.newline)

        def first_rows() -> bytes:
            """Read again, as a plan of many files could not hold them all."""
            return whole_lines(
                handle.read_at(SAMPLE_BYTES, header.end), SAMPLE_BYTES, header.newline
            )

        parser = _Parser(request, header, Rows(header.layout, first_rows), marks)
        yield from parser.batches(blocks, is_first=is_first, is_last=stop == file.size)


class _Parser:
    def __init__(self, request: Request, header: Header, rows: Rows, marks: Marks) -> None:
        self.request, self.header, self.marks = request, header, marks
        self.layout, self.rows = header.layout, rows
        self.positions = sorted(set(header.positions.values())) or [0]
        self._last_heading = values_to_arrow([header.names[self.positions[-1]]])[0]
        self._skipped = 0  # malformed rows that no batch has reported yet

    def batches(self, blocks: Iterable[Block], *, is_first: bool, is_last: bool) -> Iterator[Batch]:
        self._skipped = int(is_first and self.header.has_units)
        blocks = (replace(block, data=self.rows.squeezed(block.data)) for block in blocks)
        unfinished: Block | None = None
        for block in self._without_totals(blocks) if is_last else blocks:
            if unfinished is not None:
                block = replace(
                    unfinished, data=unfinished.data + block.data, progress=block.progress
                )
            elif (columns := self._parse_plain(block.data)) is not None:
                yield self._batch(block, columns, [Run(0, block.data)])
                continue
            batch, unfinished = self._sort_and_parse(block, is_last=False)
            yield batch
        if unfinished is not None:
            yield self._sort_and_parse(unfinished, is_last=True)[0]

    def parse(self, data: bytes) -> dict[int, pa.Array]:
        """The needed columns: as text, or as bytes if any is not UTF-8."""
        if not data:
            return {position: values_to_arrow([]) for position in self.positions}
        layout = self.layout
        wanted = sorted({*self.positions, *[layout.width - 1] * layout.ends_empty})
        columns = splitting.split(data, layout.separator, layout.width, wanted)
        columns = columns or self._parse_any(data, list(map(str, wanted)))
        if layout.ends_empty and pc.max(pc.binary_length(columns[-1])).as_py():
            raise pa.ArrowInvalid("a row does not end with a separator")
        try:
            for column in () if data.isascii() else columns:
                column.validate(full=True)
        except pa.ArrowInvalid:
            columns = [column.view(pa.binary()) for column in columns]
        return dict(zip(self.positions, columns, strict=False))

    def _parse_any(self, data: bytes, wanted: list[str]) -> list[pa.Array]:
        names, separator = list(map(str, range(self.layout.width))), self.layout.separator.decode()
        types = dict.fromkeys(wanted, pa.string())
        table = csv.read_csv(
            pa.py_buffer(data),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            csv.ParseOptions(delimiter=separator, newlines_in_values=True),
            csv.ConvertOptions(include_columns=wanted, column_types=types, check_utf8=False),
        )
        return list(map(as_one_array, table.columns))

    def _without_totals(self, blocks: Iterable[Block]) -> Iterator[Block]:
        for block, following in pairwise(chain(blocks, [None])):
            assert block is not None
            if following is None:
                data, newline = block.data, self.header.newline
                blanks = b' \t\r\n\x1a"' + self.layout.separator
                start = data.rfind(newline, 0, len(data.rstrip(blanks))) + 1
                values, _ = self.rows.row_at(data, start) or ([], 0)
                cells = [value.strip() for value in values]
                if len(cells) == self.layout.width and is_totals(cells, self.rows.sample):
                    self._skip(partial(block.place, start), _NO_EVENT.format("totals"))
                    block = replace(block, data=data[:start])
            yield block

    def _parse_plain(self, data: bytes) -> dict[int, pa.Array] | None:
        """The columns, if each line is simply a row."""
        is_quoted = b'"' in data
        if is_quoted and self.rows.misleads_pyarrow(data):
            return None
        try:
            columns = self.parse(data)
        except pa.ArrowInvalid:
            return None
        last = columns[self.positions[-1]]
        if is_quoted:
            last_line = data.rfind(self.header.newline, 0, -1) + 1
            if len(last) != lines.count(data, self.header.newline):
                return None
            if self.rows.row_at(data, last_line) is None:
                return None
        if not self.layout.has_blank_events and _may_have_blank_rows(columns.values()):
            return None
        return None if self._may_repeat_header(data, last) else columns

    def _may_repeat_header(self, data: bytes, last: pa.Array) -> bool:
        text, heading = self.layout.repeated_header, self.header.names[self.positions[-1]]
        if not text or heading.encode() not in text:  # it is escaped, or not UTF-8
            return bool(text) and text in data
        return bool(pc.equal(last, self._last_heading).true_count)

    def _sort_and_parse(self, block: Block, *, is_last: bool) -> tuple[Batch, Block | None]:
        sorting = self.rows.sort(block.data, is_last=is_last)
        for offset, cause in sorting.malformed:
            self._skip(partial(block.place, offset), cause)
        if sorting.unclear:
            offset, cause = sorting.unclear
            raise InputError(f"{block.place(offset)}: {cause}")
        batch = self._batch(block, self.parse(self.rows.joined(sorting.good)), sorting.good)
        return batch, block.after(sorting.end) if sorting.end < len(block.data) else None

    def _batch(self, block: Block, parsed: dict[int, pa.Array], runs: list[Run]) -> Batch:
        place: Callable[[int], str] = partial(self._place, block, runs)
        if parsed[self.positions[0]].type == pa.binary():
            parsed, place = self._decoded(parsed, place)
        columns = {name: parsed[position] for name, position in self.header.positions.items()}
        for name, marks in self.marks.items():
            columns[name] = with_decimal_points(
                columns[name], name, marks, self.layout.separator, place
            )
        rows, skipped, self._skipped = len(parsed[self.positions[0]]), self._skipped, 0
        return Batch(columns, rows, place, frozenset(columns), skipped, block.progress)

    def _decoded(
        self, parsed: dict[int, pa.Array], place: Callable[[int], str]
    ) -> tuple[dict[int, pa.Array], Callable[[int], str]]:
        """The columns in UTF-8, without the rows that cannot be, and the places of the others."""
        parsed = {position: _as_utf8(column) for position, column in parsed.items()}
        if not (faults := [nulls for nulls in map(nulls_of, parsed.values()) if nulls is not None]):
            return parsed, place
        is_bad = np.logical_or.reduce(faults)
        for row in np.flatnonzero(is_bad).tolist():
            self._skip(partial(place, row), NAME_THE_ENCODING)
        kept = np.flatnonzero(~is_bad)
        return {at: each.take(kept) for at, each in parsed.items()}, lambda row: place(kept[row])

    def _skip(self, place: Callable[[], str], cause: str) -> None:
        self._skipped += self.request.skip(place, cause)

    def _place(self, block: Block, runs: list[Run], row: int) -> str:
        return block.place(next(islice(self.rows.starts(runs), row, None)))


def _as_utf8(column: pa.Array) -> pa.Array:
    """Null where a value cannot be decoded."""
    coded = column.dictionary_encode()
    texts = [value.decode(errors="replace") for value in coded.dictionary.to_pylist()]
    return values_to_arrow([None if "\ufffd" in t else t for t in texts]).take(coded.indices)


def _may_have_blank_rows(columns: Iterable[pa.Array]) -> bool:
    """Whether, in some row, every column is empty or ends with a blank."""
    suspects: Array | bool = True
    for column in columns:
        _, offsets, data = column.buffers()
        bounds = np.frombuffer(offsets, np.int32, len(column) + 1)
        if bounds[-1]:
            last_bytes = np.frombuffer(data, np.uint8).take(bounds[1:] - 1, mode="clip")
            suspects &= (bounds[:-1] == bounds[1:]) | (last_bytes <= ord(" "))
            if not np.any(suspects):
                return False
    return True
