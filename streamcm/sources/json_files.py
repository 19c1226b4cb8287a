"""JSON Lines, read with the types that the values have.

pyarrow parses many lines at once, but only under one type a column. Lines that it refuses are
narrowed down by halves, then sorted by their types, so that each sort is a batch of its own.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from streamcm.errors import InputError, shown
from streamcm.sources import lines
from streamcm.sources.columns import Path, column_at
from streamcm.sources.json_keys import Keys
from streamcm.sources.lines import Block
from streamcm.sources.locations import File
from streamcm.sources.pieces import Batch, Piece, Request, even_ranges, reading, whole
from streamcm.sources.streams import BYTE_ORDER_MARK, Stream, open_stream

Types = dict[Path, pa.DataType]
_FEW_BYTES = 1 << 15
_THREAD_BYTES = 1 << 19
_LINE = re.compile(rb"[^\S\n]*\S[^\n]*\n")
_NULL = pa.null()
_SCALARS = {type(None): _NULL, bool: pa.bool_(), float: pa.float64(), str: pa.string()}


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
            keys.learn(stream.peek(_FEW_BYTES).rpartition(b"\n")[0] + b"\n")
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
        blocks = lines.range_blocks(file, handle, start, stop, b"\n")
        yield from _Parser(file, request, use_threads=False).batches(blocks)


class _Parser:
    def __init__(self, file: File, request: Request, *, use_threads: bool) -> None:
        self.request, self.use_threads = request, use_threads
        self.keys = Keys(file, request.columns)
        self.types: Types = {}

    def batches(self, blocks: Iterable[Block]) -> Iterator[Batch]:
        for block in blocks:
            if block.data.startswith(BYTE_ORDER_MARK):
                progress, block = block.progress, block.after(len(BYTE_ORDER_MARK))
            else:
                progress = block.progress
            self.keys.learn(block.data)
            for path in self.keys.paths.values():
                self.types.setdefault(path, _NULL)
            for batch in self._halves(block, 0, len(block.data)):
                batch.progress, progress = progress, 0
                yield batch

    def _halves(self, block: Block, start: int, stop: int) -> Iterator[Batch]:
        try:
            table = self._parse(memoryview(block.data)[start:stop], self.types)
        except pa.ArrowInvalid:
            middle = block.data.find(b"\n", (start + stop) // 2, stop - 1) + 1
            middle = middle or block.data.rfind(b"\n", start, stop - 1) + 1
            if stop - start > _FEW_BYTES and middle:
                yield from self._halves(block, start, middle)
                yield from self._halves(block, middle, stop)
            else:
                yield from self._by_type(block, start, stop)
        else:
            yield self._batch(table, partial(_place_in_span, block, start))

    def _by_type(self, block: Block, start: int, stop: int) -> Iterator[Batch]:
        sorts: dict[tuple[pa.DataType, ...], list[re.Match[bytes]]] = {}
        skipped = 0
        for line in _LINE.finditer(block.data, start, stop):
            try:
                sorts.setdefault(_types_in(line[0], self.types), []).append(line)
            except (ValueError, RecursionError) as error:
                skipped += self._refuse(block, line, error)
        pending = [(dict(zip(self.types, sort, strict=True)), rows) for sort, rows in sorts.items()]
        for types, rows in pending:
            try:
                table = self._parse(b"".join(row[0] for row in rows), types)
            except pa.ArrowInvalid as error:
                if len(rows) == 1:
                    skipped += self._refuse(block, rows[0], error)
                else:
                    pending += [(types, [row]) for row in rows]
            else:
                self.types = {path: _wider(self.types[path], new) for path, new in types.items()}
                yield self._batch(table, partial(_place_among, block, rows))
        if skipped:
            names = [*self.keys.paths, *self.keys.missing]
            yield Batch(dict.fromkeys(names, pa.nulls(0)), 0, block.place, malformed=skipped)

    def _refuse(self, block: Block, line: re.Match[bytes], error: Exception) -> int:
        if isinstance(error, UnicodeDecodeError):
            raise lines.not_utf8(block.place(line.start())) from None
        if self.request.skip_malformed:
            return 1
        if isinstance(error, json.JSONDecodeError):
            cause = f"broken JSON at character {error.pos + 1}: {error.msg}"
        elif isinstance(error, RecursionError):
            cause = "the JSON is nested too deeply"
        else:
            cause = str(error).removesuffix(" in row 0")
        raise InputError(f"{block.place(line.start())}: {cause}") from None

    def _parse(self, data: bytes | memoryview, types: Types) -> pa.Table:
        rows = _count_objects(data)
        use_threads = self.use_threads and len(data) > _THREAD_BYTES
        table = pyarrow.json.read_json(
            pa.py_buffer(data),
            pyarrow.json.ReadOptions(use_threads, _THREAD_BYTES if use_threads else len(data) + 1),
            pyarrow.json.ParseOptions(
                explicit_schema=pa.schema(_fields(types)), unexpected_field_behavior="ignore"
            ),
        )
        if table.num_rows != rows:
            raise pa.ArrowInvalid("each line must hold one JSON object")
        table.validate(full=True)  # the parser does not check for UTF-8
        return table

    def _batch(self, table: pa.Table, place: Any) -> Batch:
        columns = {name: whole(column_at(table, path)) for name, path in self.keys.paths.items()}
        columns |= dict.fromkeys(self.keys.missing, pa.nulls(table.num_rows))
        return Batch(columns, table.num_rows, place)


def _count_objects(data: bytes | memoryview) -> int:
    """The lines that are not blank. pyarrow ignores where lines end, and takes null for a row."""
    text = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(text == ord("\n"))
    starts = np.concatenate(([0], ends[:-1] + 1))[: len(ends)]
    others = np.flatnonzero(text[starts] != ord("{"))
    rows = len(ends)
    for start, end in zip(starts[others].tolist(), ends[others].tolist(), strict=True):
        line = bytes(data[start:end]).strip()
        if not line:
            rows -= 1
        elif not line.startswith(b"{"):
            raise pa.ArrowInvalid("each line must hold one JSON object")
    return rows


def _types_in(line: bytes, paths: Iterable[Path]) -> tuple[pa.DataType, ...]:
    row = json.loads(line.decode())
    if not isinstance(row, dict):
        raise ValueError("each line must hold one JSON object")
    types = []
    for path in paths:
        value: Any = row
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        types.append(_type_of(value, path))
    return tuple(types)


def _type_of(value: Any, path: Path) -> pa.DataType:
    if isinstance(value, dict):
        raise ValueError(f"column {shown('.'.join(path))} holds an object; name one of its fields")
    if isinstance(value, list):
        item = _NULL
        for each in value:
            item = _wider(item, _type_of(each, path))
        return pa.list_(item)
    if type(value) is int:
        return pa.int64() if value < 1 << 63 else pa.uint64()
    return _SCALARS[type(value)]


def _wider(old: pa.DataType, new: pa.DataType) -> pa.DataType:
    """The type to try next: the new one, unless the old one holds it too."""
    if pa.types.is_list(old) and pa.types.is_list(new):
        return pa.list_(_wider(old.value_type, new.value_type))
    return old if new == _NULL or (old, new) == (pa.float64(), pa.int64()) else new


def _fields(types: Types) -> list[pa.Field]:
    fields = []
    for name in dict.fromkeys(path[0] for path in types):
        inner = {path[1:]: type for path, type in types.items() if path[0] == name}
        fields.append(pa.field(name, inner[()] if () in inner else pa.struct(_fields(inner))))
    return fields


def _place_in_span(block: Block, start: int, row: int) -> str:
    return block.place(next(islice(_LINE.finditer(block.data, start), row, None)).start())


def _place_among(block: Block, rows: list[re.Match[bytes]], row: int) -> str:
    return block.place(rows[row].start())
