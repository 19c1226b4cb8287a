"""Text that is not UTF-8."""

from __future__ import annotations

import io
from typing import Any

NOT_UTF8 = "this is not UTF-8 text"
NAME_THE_ENCODING = (
    f"{NOT_UTF8}; name the file's encoding with encoding= (--encoding), such as cp1252 or shift_jis"
)
HAS_ZERO_BYTES = (
    "is neither text nor in a format that can be read. If it is UTF-16 without a byte-order mark, "
    "give encoding= (--encoding) as utf-16-le or utf-16-be"
)
HEAD_BYTES = 1 << 20


def encoding_of(head: bytes, given: str | None) -> str | None:
    """The encoding to convert a file from; None for UTF-8. Files in Unicode are spared `given`."""
    if head.isascii():
        return given
    from charset_normalizer import from_bytes

    end = len(head)
    while len(head) == HEAD_BYTES and end and head[end - 1] > 127:  # not within a character
        end -= 4
    choices = ["utf_8", "utf_16", "utf_32", given or "cp1252"]
    encoding = getattr(from_bytes(head[:end], cp_isolation=choices).best(), "encoding", given)
    return None if encoding == "utf_8" else encoding


class AsUtf8:
    """A stream in some encoding, read as UTF-8."""

    def __init__(self, stream: Any, encoding: str) -> None:
        self._text = io.TextIOWrapper(stream, encoding, "replace", newline="")

    def read(self, size: int) -> bytes:
        # What did not decode stays unreadable, and so spoils only its own row.
        return self._text.read(size).encode(errors="replace").replace("\ufffd".encode(), b"\x81")
