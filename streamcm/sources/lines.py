"""Text files as blocks of whole lines, from a stream or from a range of bytes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from streamcm.arrays import Array
from streamcm.counting.codes.interning import BYTES_OF_A_WORD, FIRST_BYTES, load
from streamcm.errors import InputError
from streamcm.runtime.jit import kernel
from streamcm.sources.locations import File
from streamcm.sources.streams import Stream

BLOCK_BYTES = 2 << 20
LONGEST_LINE = 64 << 20
_PROBE_BYTES = 1 << 12
ONES, _PLACES = np.uint64(0x0101010101010101), np.uint64(0x0001020304050607)
_TOPS, _SPACES, _QUOTES = (ONES * np.uint64(byte) for byte in b'\x80 "')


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


def count(data: bytes | memoryview, part: bytes) -> int:
    """Like `bytes.count` for a byte or two different ones, but faster, and without the GIL."""
    if run := _count.if_worthwhile(5e-10 * len(data)):
        text = np.frombuffer(data, np.uint8)
        text.flags.writeable = False  # one type for Numba, so one compilation
        return int(run(text, text[len(part) - 1 :], part[0], part[-1]))
    return bytes(data).count(part)


@kernel()
def _count(firsts: Array, lasts: Array, first: int, last: int) -> int:
    found = 0
    for start in range(0, len(lasts), 128):
        few, left, right = np.uint8(0), firsts[start:], lasts[start : start + 128]
        for at in range(len(right)):  # bytes vectorise most widely
            few = np.uint8(few + ((left[at] == np.uint8(first)) & (right[at] == np.uint8(last))))
        found += int(few)
    return found


def room_for(columns: int, data: bytes) -> Array:
    """For each column to `keep` all of the data. NumPy would fault in huge pages every time."""
    shape = columns, len(data) + 8
    return np.ndarray(shape, np.uint8, pa.allocate_buffer(shape[0] * shape[1]))


def word_at(data: Array, at: int) -> np.uint64:
    """Eight bytes, with zeros for any past the end. The data has at least eight."""
    last = len(data) - 8
    return load(data, at) if at <= last else load(data, last) >> np.uint64(8 * (at - last) & 63)


def plain_end(data: Array, at: int, marks: np.uint64) -> int:
    """The place of the next quote, control character or ASCII byte that `marks` repeats."""
    while True:
        word = word_at(data, at)
        # Each subtraction borrows first at the byte that it looks for.
        found = ((word ^ _QUOTES) - ONES | (word ^ marks) - ONES | word - _SPACES) & ~word & _TOPS
        if found:
            first = (found & np.uint64(0) - found) >> np.uint64(7)
            return at + int(np.int64(first * _PLACES >> np.uint64(56)))
        at += 8


def keep(data: Array, start: int, end: int, offsets: Array, text: Array, row: int) -> None:
    """Append a value to its column's text, a word at a time."""
    at = np.int64(offsets[np.uint64(row)])
    offsets[np.uint64(row + 1)] = at + end - start
    while start < end:
        word, first = word_at(data, start), np.uint64(at)
        if not word:  # never, but the exit keeps LLVM from vectorising so short a loop
            break
        for place, shift in BYTES_OF_A_WORD:
            text[first + place] = word >> shift & FIRST_BYTES[1]
        at, start = at + 8, start + 8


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
    file: File, handle: pa.NativeFile, start: int, stop: int, newline: bytes
) -> Iterator[Block]:
    """The lines from `start` to `stop`, which are both at the start of a line or the file's end."""
    size = 2 * BLOCK_BYTES  # nothing waits on a stored file, and fewer blocks cost less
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
