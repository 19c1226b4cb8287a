"""Text that is not UTF-8."""

from __future__ import annotations

import io
import json
import re
from codecs import getincrementaldecoder
from typing import Any

NOT_UTF8 = "this is not UTF-8 text"
NAME_THE_ENCODING = f"{NOT_UTF8}; name the file's encoding with encoding= (--encoding)"
HEAD_BYTES = 1 << 20

# Western words have few accents in a row. Cyrillic or Chinese would come out as little else.
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{3}|\A[^A-Za-z]*[\x80-\xff]{2}[^A-Za-z]*\Z")


def decoded(value: bytes) -> str | None:
    """One value as UTF-8 or Windows-1252. It is judged alone, so a bad byte spoils no other."""
    try:
        return value.decode()
    except UnicodeDecodeError:
        text = value.decode("cp1252", "replace")
        return None if "\ufffd" in text or _NOT_WESTERN.search(value) else text


def encoding_of(head: bytes, given: str | None) -> str | None:
    """The encoding to convert a file from. `given` spares those that show their own."""
    shown = json.detect_encoding(head)  # by a byte-order mark or zero bytes, in any text
    if shown != "utf-8":
        return None if shown == "utf-8-sig" else shown
    if given is None or head.isascii():
        return given
    try:
        getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        return given
    return None


class AsUtf8:
    """A stream in some encoding, read as UTF-8."""

    def __init__(self, stream: Any, encoding: str) -> None:
        self._text = io.TextIOWrapper(stream, encoding, "replace", newline="")

    def read(self, size: int) -> bytes:
        # What did not decode becomes a byte that `decoded` refuses, in its own row.
        return self._text.read(size).encode(errors="replace").replace("\ufffd".encode(), b"\x81")
