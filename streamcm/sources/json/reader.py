"""JSON Lines and arrays of objects, in batches whose columns each have one type."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from streamcm.arrays import Array
from streamcm.inputs.arrow import nulls_of
from streamcm.sources import lines
from streamcm.sources.columns import Path
from streamcm.sources.encodings import NAME_THE_ENCODING, NOT_UTF8
from streamcm.sources.json.arrays import array_blocks, is_array
from streamcm.sources.json.keys import Keys, first_paths_in
from streamcm.sources.json.parser import JsonParser, Part
from streamcm.sources.json.values import BLANK
from streamcm.sources.lines import Block
from streamcm.sources.locations import File
from streamcm.sources.pieces import Batch, Piece, Request, even_ranges, reading
from streamcm.sources.streams import Stream, open_stream

_FEW_BYTES = 1 << 15


def split(file: File, request: Request, stream: Stream, parts: int) -> list[Piece] | None:
    assert file.size is not None
    if is_array(stream) or _ends_lines_with_returns(stream):
        return None
    # Every piece matches the names against the same first rows.
    first_paths = first_paths_in(_whole_lines(stream.peek(_FEW_BYTES)))
    return [
        Piece(file, request, stop - start, partial(_read_range, first_paths, start, stop))
        for start, stop in even_ranges(0, file.size, parts)
    ]


def read_stream(file: File, request: Request, stream: Stream) -> Iterator[Batch]:
    keys = Keys(file, request.columns)
    yield from _batches(_blocks(file, stream), keys, request, use_threads=True)
    if file.is_pipe and (missing := [name for name in keys.missing if name not in file.optional]):
        raise keys.error(missing[0])


def check_names(files: Sequence[File], request: Request) -> None:
    """Refuse a name that no row of any file has. This reads only until all have been seen."""
    names = [name for name in request.columns if name not in files[0].optional]
    searches = []
    for file in files:
        keys = Keys(file, names)
        searches.append(keys)
        with reading(file), open_stream(file, request.dialect) as stream:
            if not is_array(stream):
                keys.learn(_whole_lines(stream.peek(_FEW_BYTES)))
            for block in _blocks(file, stream) if keys.missing else ():
                keys.learn(block.data)
                if not keys.missing:
                    break
        if not (names := keys.missing):
            return
    raise searches[0].error(names[0])


def _blocks(file: File, stream: Stream) -> Iterator[Block]:
    if is_array(stream):
        return array_blocks(file, stream)
    if _ends_lines_with_returns(stream):
        blocks = lines.stream_blocks(file, stream, b"\r")
        return (replace(b, data=b.data.replace(b"\r", b"\n"), newline=b"\n") for b in blocks)
    return lines.stream_blocks(file, stream, b"\n")


def _ends_lines_with_returns(stream: Stream) -> bool:
    head = stream.peek(_FEW_BYTES)
    return b"}\r{" in head and b"\n" not in head


def _read_range(
    first_paths: list[Path], start: int, stop: int, file: File, request: Request
) -> Iterator[Batch]:
    with file.open() as handle:
        start, stop = (lines.line_start(file, handle, edge, b"\n") for edge in (start, stop))
        blocks = lines.range_blocks(file, handle, start, stop, b"\n")
        keys = Keys(file, request.columns, first_paths)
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
        if not parser.were_usual and (mended := _respelled(block.data, keys, parts)):
            parts, refused = parser.parse(mended, keys.paths.values())
        malformed = sum(
            request.skip(
                partial(block.place_of_line, line), NAME_THE_ENCODING if why == NOT_UTF8 else why
            )
            for line, why in refused.items()
            if why != BLANK
        )
        for numbers, found in parts:
            columns = {name: found[path] for name, path in keys.paths.items()}
            columns |= {name: pa.nulls(len(numbers)) for name in keys.missing}
            yield Batch(columns, len(numbers), partial(_place, block, numbers), frozenset(columns))
        nothing = dict.fromkeys([*keys.paths, *keys.missing], pa.nulls(0))
        yield Batch(nothing, 0, block.place, malformed=malformed, progress=block.progress)


def _respelled(data: bytes, keys: Keys, parts: list[Part]) -> bytes | None:
    """The lines with their keys in one letter case, if that may fill any gap."""
    gaps = [at[nulls_of(each)] for at, found in parts for each in found.values() if each.null_count]
    if not (gaps and keys.may_be_in_another_case(data)):
        return None
    each_line = data.split(b"\n")
    for line in np.unique(np.concatenate(gaps)).tolist():
        each_line[line] = keys.respelled(each_line[line])
    return b"\n".join(each_line)


def _place(block: Block, numbers: Array, row: int) -> str:
    return block.place_of_line(int(numbers[row]))
