"""Telling a store from other saved state, without importing the database libraries."""

from __future__ import annotations

import os
import re

_URL = re.compile(r"(?:postgres(?:ql)?|sqlite)(?:\+\w+)?://", re.IGNORECASE)


def is_store(source: object) -> bool:
    """Whether this is a database URL or the path of an SQLite file."""
    if isinstance(source, str) and _URL.match(source):
        return True
    if not isinstance(source, str | os.PathLike) or not os.path.isfile(source):
        return False
    # Closing a file drops every lock that the process has on it, so one in use is not opened.
    if has_log(source):
        return True
    with open(source, "rb") as file:
        return file.read(16) == b"SQLite format 3\0"


def has_log(path: str | os.PathLike[str]) -> bool:
    """SQLite keeps a write-ahead log beside a file while it is in use, and after a crash."""
    return os.path.exists(os.path.realpath(path) + "-wal")
