"""Text files as blocks of whole lines, from a stream or from a range of bytes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from streamcm.errors import InputError
from streamcm.sources.locations import File
from streamcm.sources.streams import Stream

BLOCK_BYTES = 2 << 20  # larger blocks fall out of the cache, and parse more slowly
LONGEST_LINE = 64 << 20
_PROBE_BYTES = 1 << 12
_THREAD_BYTES = 1 << 18


@dataclass(frozen=True)
class Block:
    """Whole lines. The last one ends with a newline too."""

    data: bytes
    file: File
    newline: bytes
    lines_before: Callable[[], int]  # may read the file again, so it serves messages only
    progress: int
    skipped: int = 0  # lines between those and `data`
    unit: str = "row"  # what a message calls a line

    def place(self, offset: int) -> str:
        return self.place_of_line(self.data.count(self.newline, 0, offset))

    def place_of_line(self, line: int) -> str:
        return f"{self.file.name}, {self.unit} {self.lines_before() + self.skipped + line + 1}"

    def after(self, offset: int) -> Block:
        skipped = self.skipped + self.data.count(self.newline, 0, offset)
        return replace(self, data=self.data[offset:], skipped=skipped, progress=0)


def count(data: bytes | memoryview, byte: bytes) -> int:
    """Like `bytes.count`, but faster, and without the GIL."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == byte[0]))


def stream_blocks(file: File, stream: Stream, newline: bytes, lines: int = 0) -> Iterator[Block]:
    """The rest of a stream, of which `lines` lines were already read."""
    rest = b""
    for chunk in _chunks(file, stream):
        end = chunk.rfind(newline) + 1
        if not end:
            rest += chunk
            _check_length(file, len(rest), lines)
            continue
        data, rest = rest + memoryview(chunk)[:end], chunk[end:]
        yield Block(data, file, newline, partial(int, lines), stream.progress())
        lines += count(data, newline)
    if rest:
        yield Block(rest + newline, file, newline, partial(int, lines), stream.progress())


def range_blocks(
    file: File, handle: pa.NativeFile, start: int, stop: int, newline: bytes, scale: int = 1
) -> Iterator[Block]:
    """The lines from `start` to `stop`, which are both at the start of a line or the file's end."""
    size = BLOCK_BYTES * scale
    while start < stop:
        # Finding the end first saves copying the block to trim it.
        end = stop
        if stop - start > size * 3 // 2:
            end = min(stop, line_start(file, handle, start + size, newline))
        data = handle.read_at(end - start, start)
        if len(data) < end - start:
            raise InputError(f"{file.name} became shorter while it was being read")
        if not data.endswith(newline):
            data += newline
        yield Block(data, file, newline, partial(_lines_before, file, start, newline), end - start)
        start = end


def line_start(file: File, handle: pa.NativeFile, offset: int, newline: bytes) -> int:
    """The first start of a line at or after `offset`, or else the end of the file."""
    assert file.size is not None
    if offset == 0:
        return 0
    for position in range(offset - 1, file.size, _PROBE_BYTES):
        if (found := handle.read_at(_PROBE_BYTES, position).find(newline)) >= 0:
            return min(position + int(found) + 1, file.size)
        if position - offset > LONGEST_LINE:
            _check_length(file, position - offset, _lines_before(file, offset, newline))
    return file.size


def parser_input(data: bytes, *, use_threads: bool) -> tuple[pa.Buffer, int]:
    """The buffer for one of pyarrow's parsers, and the block size to parse it with."""
    if not use_threads:
        return pa.py_buffer(data), len(data) + 1
    # Arrow's threads abort the process if they release Python's memory while it is exiting.
    copy = pa.allocate_buffer(len(data))
    pa.FixedSizeBufferWriter(copy).write(data)
    return copy, _THREAD_BYTES


def _chunks(file: File, stream: Stream) -> Iterator[bytes]:
    if file.is_pipe:  # a thread waiting on a silent pipe could not be stopped
        yield from iter(partial(stream.read, BLOCK_BYTES), b"")
        return
    with ThreadPoolExecutor(1) as decompressor:
        coming = decompressor.submit(stream.read, BLOCK_BYTES)
        while chunk := coming.result():
            coming = decompressor.submit(stream.read, BLOCK_BYTES)
            yield chunk


def _lines_before(file: File, offset: int, newline: bytes) -> int:
    with file.open() as handle:
        return sum(
            count(handle.read_at(min(BLOCK_BYTES, offset - start), start), newline)
            for start in range(0, offset, BLOCK_BYTES)
        )


def _check_length(file: File, length: int, lines_before: int) -> None:
    if length > LONGEST_LINE:
        raise InputError(
            f"{file.name}, row {lines_before + 1}: the line is longer than {LONGEST_LINE >> 20} MB"
        )
