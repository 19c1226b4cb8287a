"""Reading a file or a pipe from its start, and telling what it holds."""

from __future__ import annotations

import io
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import pyarrow as pa

from streamcm.errors import InputError
from streamcm.sources.locations import File

_LARGEST_READ = 16 << 20
_CODECS = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "lz4": rb"\x04\x22\x4d\x18",
}
_EXTENSIONS = {
    "csv": "csv|tsv",
    "jsonl": "jsonl|ndjson|json",
    "parquet": "parquet|pq",
    "arrow": "arrow|arrows|feather|ipc",
}
_SIGNATURES = {
    "parquet": rb"PAR1",
    "arrow": rb"ARROW1|\xff\xff\xff\xff",
    "jsonl": rb"(\xef\xbb\xbf)?\s*(\[\s*)?\{",
}
FORMATS = tuple(_EXTENSIONS)


class Peekable(io.RawIOBase):
    """A stream whose first bytes can be looked at before they are read."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._ahead = b""
        self.position = 0

    def readable(self) -> bool:
        return True

    def peek(self, size: int) -> bytes:
        parts, held = [self._ahead] if self._ahead else [], len(self._ahead)
        # A damaged file can ask for any size, so memory is taken only as bytes arrive.
        while held < size and (more := self._stream.read(min(size - held, _LARGEST_READ))):
            parts.append(more)
            held += len(more)
        self._ahead = b"".join(parts)
        return self._ahead[:size]

    def read(self, size: int = -1) -> bytes:
        data = self.peek(size)
        self._ahead = self._ahead[len(data) :]
        self.position += len(data)
        return data


class Stream(Peekable):
    """A file's content, decompressed."""

    def __init__(self, stored: Peekable) -> None:
        start = stored.peek(16)
        self.codec = next((name for name, sign in _CODECS.items() if re.match(sign, start)), None)
        super().__init__(pa.CompressedInputStream(stored, self.codec) if self.codec else stored)
        self._stored = stored
        self._reported = 0

    def progress(self) -> int:
        """The stored bytes consumed since the last call."""
        before, self._reported = self._reported, self._stored.position
        return self._reported - before


@contextmanager
def open_stream(file: File) -> Iterator[Stream]:
    with ExitStack() as stack:
        if file.filesystem is not None:
            stored = stack.enter_context(file.filesystem.open_input_stream(file.path, None))
        elif file.path == "-":
            stored = sys.stdin.buffer if sys.stdin else io.BytesIO()  # None if it is closed
        else:
            stored = stack.enter_context(open(file.path, "rb"))
        stream = Stream(Peekable(stored))
        if not stream.peek(1):
            raise InputError(f"{file.name} is empty")
        yield stream


@contextmanager
def spooled(stream: Stream) -> Iterator[Any]:
    """A copy on disk, for the formats that keep their index at the end."""
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy, 1 << 20)
        copy.seek(0)
        yield copy


def format_of(file: File, stream: Stream) -> str:
    for name, extensions in _EXTENSIONS.items():
        if re.search(rf"\.({extensions})(\.(gz|bz2|zst|zstd|lz4))?$", file.path, re.IGNORECASE):
            return name
    start = stream.peek(256)
    return next((name for name, sign in _SIGNATURES.items() if re.match(sign, start)), "csv")
