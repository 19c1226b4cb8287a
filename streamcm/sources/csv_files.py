"""CSV and its relatives, read as text that keeps its spelling."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from streamcm.counting.arrow import as_one_array, values_to_arrow
from streamcm.errors import InputError
from streamcm.sources import lines
from streamcm.sources.csv_header import Header, find_header
from streamcm.sources.csv_rows import Rows, row_start
from streamcm.sources.decimals import decimal_marks, with_decimal_points
from streamcm.sources.lines import Block
from streamcm.sources.locations import File
from streamcm.sources.pieces import Batch, Piece, Request, even_ranges
from streamcm.sources.streams import Stream

Marks = dict[str, frozenset[str]]
_SAMPLE_BYTES = 1 << 17


def split(file: File, request: Request, stream: Stream, parts: int) -> list[Piece]:
    assert file.size is not None
    header, marks = _read_start(file, request, stream)
    return [
        Piece(file, request, stop - start, partial(_read_range, header, marks, start, stop))
        for start, stop in even_ranges(header.end, file.size, parts)
    ]


def read_stream(file: File, request: Request, stream: Stream) -> Iterator[Batch]:
    header, marks = _read_start(file, request, stream)
    blocks = lines.stream_blocks(file, stream, header.newline, header.lines)
    yield from _Parser(request, header, marks, use_threads=True).batches(blocks)


def _read_start(file: File, request: Request, stream: Stream) -> tuple[Header, Marks]:
    header = find_header(file, stream, request)
    stream.read(header.end)
    numbers = request.numbers & header.positions.keys()
    if not numbers:
        return header, {}
    parser = _Parser(request, header, {}, use_threads=False)
    sample = stream.peek(_SAMPLE_BYTES)
    sample = sample[: sample.rfind(header.newline) + 1]
    good = parser.rows.sort(sample, is_last=False).good
    columns = parser.parse(parser.rows.joined(sample, good), check_utf8=False)
    marks = {name: decimal_marks(columns[header.positions[name]]) for name in numbers}
    everywhere = frozenset().union(*marks.values())
    return header, {name: own or everywhere for name, own in marks.items()}


def _read_range(
    header: Header, marks: Marks, start: int, stop: int, file: File, request: Request
) -> Iterator[Batch]:
    with file.open() as handle:
        # Neighbouring pieces work out their common edge alike, so each row is read once.
        start, stop = (
            edge
            if edge == header.end
            else row_start(file, handle, edge, header.separator, header.newline)
            for edge in (start, stop)
        )
        blocks = lines.range_blocks(file, handle, start, stop, header.newline)
        yield from _Parser(request, header, marks, use_threads=False).batches(blocks)


class _Parser:
    def __init__(self, request: Request, header: Header, marks: Marks, *, use_threads: bool):
        self.request, self.header, self.marks = request, header, marks
        self.use_threads = use_threads
        self.rows = Rows(header.separator, len(header.names), header.text)
        self.positions = sorted(set(header.positions.values())) or [0]

    def batches(self, blocks: Iterable[Block]) -> Iterator[Batch]:
        unfinished: Block | None = None
        for block in blocks:
            if unfinished is not None:
                block = replace(
                    unfinished, data=unfinished.data + block.data, progress=block.progress
                )
            elif (columns := self._parse_plain(block.data)) is not None:
                yield self._batch(block, columns, [(0, len(block.data))], 0)
                continue
            batch, unfinished = self._sort_and_parse(block, is_last=False)
            yield batch
        if unfinished is not None:
            yield self._sort_and_parse(unfinished, is_last=True)[0]

    def parse(
        self, data: bytes, *, check_utf8: bool = True, use_threads: bool = False
    ) -> dict[int, pa.Array]:
        if not data:
            return {position: values_to_arrow([]) for position in self.positions}
        wanted = [str(position) for position in self.positions]
        buffer, block_size = lines.parser_input(data, use_threads=use_threads)
        table = csv.read_csv(
            buffer,
            csv.ReadOptions(
                column_names=[str(position) for position in range(len(self.header.names))],
                use_threads=use_threads,
                block_size=block_size,
            ),
            csv.ParseOptions(
                delimiter=self.header.separator.decode(), newlines_in_values=not use_threads
            ),
            csv.ConvertOptions(
                include_columns=wanted,
                column_types=dict.fromkeys(wanted, pa.string()),
                check_utf8=check_utf8 and not data.isascii(),
            ),
        )
        return {position: as_one_array(table[str(position)]) for position in self.positions}

    def _parse_plain(self, data: bytes) -> dict[int, pa.Array] | None:
        """The columns, if each line is simply a row."""
        is_quoted = b'"' in data
        if is_quoted and self.rows.may_be_padded(data):
            return None
        try:
            columns = self.parse(data, use_threads=self.use_threads and not is_quoted)
        except pa.ArrowInvalid:
            return None
        last = columns[self.positions[-1]]
        if is_quoted:
            last_line = data.rfind(self.header.newline, 0, -1) + 1
            if len(last) != lines.count(data, self.header.newline):
                return None
            if self.rows.row_at(data, last_line) is None:
                return None
        heading = values_to_arrow([self.header.names[self.positions[-1]]])[0]
        if _may_have_blank_rows(columns.values()) or pc.equal(last, heading).true_count:
            return None
        return columns

    def _sort_and_parse(self, block: Block, *, is_last: bool) -> tuple[Batch, Block | None]:
        sorting = self.rows.sort(block.data, is_last=is_last)
        if sorting.malformed and not self.request.skip_malformed:
            offset, cause = sorting.malformed[0]
            raise InputError(f"{block.place(offset)}: {cause}")
        try:
            columns = self.parse(self.rows.joined(block.data, sorting.good))
        except pa.ArrowInvalid:
            try:
                block.data.decode()
            except UnicodeDecodeError as error:
                raise lines.not_utf8(block.place(error.start)) from None
            raise
        batch = self._batch(block, columns, sorting.good, len(sorting.malformed))
        return batch, block.after(sorting.end) if sorting.end < len(block.data) else None

    def _batch(
        self, block: Block, parsed: dict[int, pa.Array], spans: list[tuple[int, int]], skipped: int
    ) -> Batch:
        place: Callable[[int], str] = partial(self._place, block, spans)
        columns = {name: parsed[position] for name, position in self.header.positions.items()}
        for name, marks in self.marks.items():
            columns[name] = with_decimal_points(
                columns[name], name, marks, self.header.separator, place
            )
        rows = len(parsed[self.positions[0]])
        return Batch(columns, rows, place, frozenset(columns), skipped, block.progress)

    def _place(self, block: Block, spans: list[tuple[int, int]], row: int) -> str:
        return block.place(next(islice(self.rows.starts(block.data, spans), row, None)))


def _may_have_blank_rows(columns: Iterable[pa.Array]) -> bool:
    """Whether, in some row, every column is empty or ends with a blank."""
    suspects = None
    for column in columns:
        _, offsets, data = column.buffers()
        bounds = np.frombuffer(offsets, np.int32, len(column) + 1)
        if bounds[-1] == 0:
            continue
        starts, ends = bounds[:-1], bounds[1:]
        if suspects is not None:
            starts, ends = starts[suspects], ends[suspects]
        last_bytes = np.frombuffer(data, np.uint8).take(ends - 1, mode="clip")
        found = np.flatnonzero((starts == ends) | (last_bytes <= ord(" ")))
        suspects = found if suspects is None else suspects[found]
        if not len(suspects):
            return False
    return True
