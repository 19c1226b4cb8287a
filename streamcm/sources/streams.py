"""Reading a file or a pipe from its start, and telling what it holds."""

from __future__ import annotations

import io
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO

import pyarrow as pa

from streamcm.errors import InputError
from streamcm.sources.encodings import HEAD_BYTES, AsUtf8, encoding_of
from streamcm.sources.formats import BINARY_SIGNATURES, format_of, text_format_of
from streamcm.sources.locations import File
from streamcm.sources.pieces import Dialect

_LARGEST_READ = 16 << 20
_CODECS = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "lz4": rb"\x04\x22\x4d\x18",
}


class Peekable(io.RawIOBase):
    """A stream whose first bytes can be looked at before they are read."""

    def __init__(self, stream: pa.NativeFile | IO[bytes], ahead: bytes = b"") -> None:
        self._stream = stream
        self._ahead = ahead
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
    """A file's content: decompressed and, if it is text, in UTF-8."""

    format = "csv"

    def __init__(self, stored: Peekable) -> None:
        start = stored.peek(16)
        codec = next((name for name, sign in _CODECS.items() if re.match(sign, start)), None)
        super().__init__(pa.CompressedInputStream(stored, codec) if codec else stored)
        self.is_as_stored = codec is None
        self._stored = stored
        self._reported = 0

    def identify(self, path: str, dialect: Dialect) -> None:
        """Find the format, and convert any other encoding. Call this before reading."""
        format = dialect.format or format_of(path, self.peek(256))
        if format not in BINARY_SIGNATURES and (
            encoding := encoding_of(self.peek(HEAD_BYTES), dialect.encoding)
        ):
            encoded = Peekable(self._stream, self._ahead)
            self._stream, self._ahead, self.is_as_stored = AsUtf8(encoded, encoding), b"", False
        self.format = format or text_format_of(self.peek(256))

    def progress(self) -> int:
        """The stored bytes consumed since the last call."""
        before, self._reported = self._reported, self._stored.position
        return self._reported - before


@contextmanager
def open_stream(file: File, dialect: Dialect) -> Iterator[Stream]:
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
        stream.identify(file.path, dialect)
        yield stream


@contextmanager
def spooled(stream: Stream) -> Iterator[IO[bytes]]:
    """A copy on disk, for the formats that keep their index at the end."""
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy, 1 << 20)
        copy.seek(0)
        yield copy


def whole(file: File, stream: Stream, largest: int, instead: str) -> bytes:
    """All the bytes, for the formats that cannot be read in parts."""
    if len(data := stream.read(largest + 1)) > largest:
        raise InputError(
            f"{file.name} must be read whole, and is over the limit of {largest >> 20:,} MB for "
            f"that; save it as {instead}"
        )
    return data
