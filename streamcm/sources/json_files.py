"""JSON Lines, read with the types that the values have.

pyarrow parses many lines at once, but only under one type a column. Lines that it refuses are
narrowed down by halves, then sorted by their types, so that each sort is a batch of its own.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice

import pyarrow as pa

from streamcm.counting.arrow import as_one_array
from streamcm.errors import InputError
from streamcm.sources import lines
from streamcm.sources.columns import column_at
from streamcm.sources.json_keys import Keys
from streamcm.sources.json_layouts import read_alike
from streamcm.sources.json_values import Types, parse_line, parse_lines, wider
from streamcm.sources.lines import Block
from streamcm.sources.locations import File
from streamcm.sources.pieces import Batch, Piece, Request, even_ranges, reading
from streamcm.sources.streams import BYTE_ORDER_MARK, Stream, open_stream

_FEW_BYTES = 1 << 15
_LINE = re.compile(rb"(?<![^\n])[^\S\n]*+\S[^\n]*\n")


def split(file: File, request: Request, stream: Stream, parts: int) -> list[Piece]:
    assert file.size is not None
    return [
        Piece(file, request, stop - start, partial(_read_range, start, stop))
        for start, stop in even_ranges(0, file.size, parts)
    ]


def read_stream(file: File, request: Request, stream: Stream) -> Iterator[Batch]:
    parser = _Parser(file, request, use_threads=True)
    yield from parser.batches(lines.stream_blocks(file, stream, b"\n"))
    if file.is_pipe and parser.keys.missing:
        raise parser.keys.error(parser.keys.missing[0])


def check_names(files: Sequence[File], names: Sequence[str]) -> None:
    """Refuse a name that no row of any file has. This reads only until all have been seen."""
    searches = []
    for file in files:
        keys = Keys(file, names)
        searches.append(keys)
        with reading(file), open_stream(file) as stream:
            keys.learn(_whole_lines(stream.peek(_FEW_BYTES)))
            for block in lines.stream_blocks(file, stream, b"\n") if keys.missing else ():
                keys.learn(block.data)
                if not keys.missing:
                    break
        if not (names := keys.missing):
            return
    raise searches[0].error(names[0])


def _read_range(start: int, stop: int, file: File, request: Request) -> Iterator[Batch]:
    with file.open() as handle:
        start, stop = (lines.line_start(file, handle, edge, b"\n") for edge in (start, stop))
        # Keys make the rows long, so it takes more bytes to fill a batch.
        blocks = lines.range_blocks(file, handle, start, stop, b"\n", scale=3)
        parser = _Parser(file, request, use_threads=False)
        # Every piece matches the names against the same first rows.
        parser.keys.learn(_whole_lines(handle.read_at(_FEW_BYTES, 0)))
        yield from parser.batches(blocks)


def _whole_lines(data: bytes) -> bytes:
    return data[: data.rfind(b"\n") + 1]


class _Parser:
    def __init__(self, file: File, request: Request, *, use_threads: bool) -> None:
        self.request, self.use_threads = request, use_threads
        self.keys = Keys(file, request.columns)
        self.types: Types = {}
        self.is_mixed = False  # whether halving is hopeless, as types change from row to row

    def batches(self, blocks: Iterable[Block]) -> Iterator[Batch]:
        for block in blocks:
            progress = block.progress
            if block.data.startswith(BYTE_ORDER_MARK):
                block = block.after(len(BYTE_ORDER_MARK))
            self.keys.learn(block.data)
            for path in self.keys.paths.values():
                self.types.setdefault(path, pa.null())
            for batch in self._alike(block) or self._halves(block, 0, len(block.data)):
                batch.progress, progress = progress, 0
                yield batch

    def _alike(self, block: Block) -> list[Batch]:
        if not (columns := read_alike(block.data, self.keys.paths)):
            return []
        rows = len(next(iter(columns.values())))
        columns |= dict.fromkeys(self.keys.missing, pa.nulls(rows))
        return [Batch(columns, rows, partial(_place_in_span, block, 0))]

    def _halves(self, block: Block, start: int, stop: int) -> Iterator[Batch]:
        try:
            table = parse_lines(block.data[start:stop], self.types, use_threads=self.use_threads)
        except pa.ArrowInvalid:
            middle = block.data.find(b"\n", (start + stop) // 2, stop - 1) + 1
            middle = middle or block.data.rfind(b"\n", start, stop - 1) + 1
            if stop - start > _FEW_BYTES * (32 if self.is_mixed else 1) and middle:
                yield from self._halves(block, start, middle)
                yield from self._halves(block, middle, stop)
            else:
                yield from self._by_type(block, start, stop)
        else:
            yield self._batch(table, partial(_place_in_span, block, start))

    def _by_type(self, block: Block, start: int, stop: int) -> Iterator[Batch]:
        sorts: dict[tuple[pa.DataType, ...], list[tuple[int, bytes]]] = {}
        skipped = 0
        for line in _LINE.finditer(block.data, start, stop):
            try:
                sort, values = parse_line(line[0], self.types)
                sorts.setdefault(sort, []).append((line.start(), values))
            except (ValueError, RecursionError) as error:
                skipped += self._refuse(block, line.start(), error)
        kinds = (set(column) - {pa.null()} for column in zip(*sorts, strict=True))
        self.is_mixed = any(len(k) > 1 and k != {pa.int64(), pa.float64()} for k in kinds)
        pending = [(dict(zip(self.types, sort, strict=True)), rows) for sort, rows in sorts.items()]
        for types, rows in pending:
            try:
                table = parse_lines(b"".join(values for _, values in rows), types)
            except pa.ArrowInvalid as error:
                if len(rows) == 1:
                    skipped += self._refuse(block, rows[0][0], error)
                else:
                    pending += [(types, [row]) for row in rows]
            else:
                self.types = {path: wider(self.types[path], new) for path, new in types.items()}
                yield self._batch(table, partial(_place_among, block, rows))
        if skipped:
            names = [*self.keys.paths, *self.keys.missing]
            yield Batch(dict.fromkeys(names, pa.nulls(0)), 0, block.place, malformed=skipped)

    def _refuse(self, block: Block, offset: int, error: Exception) -> int:
        if isinstance(error, UnicodeDecodeError):
            raise lines.not_utf8(block.place(offset)) from None
        if self.request.skip_malformed:
            return 1
        if isinstance(error, json.JSONDecodeError):
            cause = f"broken JSON at character {error.pos + 1}: {error.msg}"
        elif isinstance(error, RecursionError):
            cause = "the JSON is nested too deeply"
        else:
            cause = str(error).removesuffix(" in row 0")
        raise InputError(f"{block.place(offset)}: {cause}") from None

    def _batch(self, table: pa.Table, place: Callable[[int], str]) -> Batch:
        columns = {
            name: as_one_array(column_at(table, path)) for name, path in self.keys.paths.items()
        }
        columns |= dict.fromkeys(self.keys.missing, pa.nulls(table.num_rows))
        return Batch(columns, table.num_rows, place)


def _place_in_span(block: Block, start: int, row: int) -> str:
    return block.place(next(islice(_LINE.finditer(block.data, start), row, None)).start())


def _place_among(block: Block, rows: list[tuple[int, bytes]], row: int) -> str:
    return block.place(rows[row][0])
