"""How a store fails."""

from __future__ import annotations


class StoreError(OSError):
    """The database failed. If `transient`, the same work may succeed when tried again."""

    def __init__(self, message: str, transient: bool = False) -> None:
        super().__init__(message)
        self.transient = transient


class Fenced(Exception):
    """Another worker has claimed the partition, so nothing of this save was written."""
