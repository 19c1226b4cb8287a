"""JSON Lines, in batches whose columns each have one type."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import pyarrow as pa

from streamcm.errors import InputError
from streamcm.metrics.margins import Array
from streamcm.sources import lines
from streamcm.sources.json_keys import Keys
from streamcm.sources.json_parser import JsonParser
from streamcm.sources.json_values import BLANK, NOT_UTF8
from streamcm.sources.lines import Block
from streamcm.sources.locations import File
from streamcm.sources.pieces import Batch, Piece, Request, even_ranges, reading
from streamcm.sources.streams import Stream, open_stream

_FEW_BYTES = 1 << 15


def split(file: File, request: Request, stream: Stream, parts: int) -> list[Piece]:
    assert file.size is not None
    return [
        Piece(file, request, stop - start, partial(_read_range, start, stop))
        for start, stop in even_ranges(0, file.size, parts)
    ]


def read_stream(file: File, request: Request, stream: Stream) -> Iterator[Batch]:
    keys = Keys(file, request.columns)
    yield from _batches(lines.stream_blocks(file, stream, b"\n"), keys, request, use_threads=True)
    if file.is_pipe and keys.missing:
        raise keys.error(keys.missing[0])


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
        blocks = lines.range_blocks(file, handle, start, stop, b"\n", scale=2)
        keys = Keys(file, request.columns)
        # Every piece matches the names against the same first rows.
        keys.learn(_whole_lines(handle.read_at(_FEW_BYTES, 0)))
        yield from _batches(blocks, keys, request, use_threads=False)


def _whole_lines(data: bytes) -> bytes:
    return data[: data.rfind(b"\n") + 1]


def _batches(
    blocks: Iterable[Block], keys: Keys, request: Request, *, use_threads: bool
) -> Iterator[Batch]:
    parser = JsonParser(use_threads=use_threads, takes_lists=True)
    for block in blocks:
        keys.learn(block.data)
        parts, refused = parser.parse(block.data, keys.paths.values())
        malformed = sum(_skipped(block, request, *each) for each in refused.items())
        for numbers, found in parts:
            columns = {name: found[path] for name, path in keys.paths.items()}
            columns |= {name: pa.nulls(len(numbers)) for name in keys.missing}
            yield Batch(columns, len(numbers), partial(_place, block, numbers))
        nothing = dict.fromkeys([*keys.paths, *keys.missing], pa.nulls(0))
        yield Batch(nothing, 0, block.place, malformed=malformed, progress=block.progress)


def _skipped(block: Block, request: Request, line: int, cause: str) -> int:
    if cause == BLANK:
        return 0
    if cause == NOT_UTF8:
        raise lines.not_utf8(block.place_of_line(line))
    if not request.skip_malformed:
        raise InputError(f"{block.place_of_line(line)}: {cause}")
    return 1


def _place(block: Block, numbers: Array, row: int) -> str:
    return block.place_of_line(int(numbers[row]))
