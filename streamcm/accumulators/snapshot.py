"""A confusion matrix at one moment."""

from __future__ import annotations

from typing import Any

from streamcm.accumulators.matrix_reads import MatrixReads


class Snapshot(MatrixReads):
    """Immutable. It reads like a `ConfusionMatrix`, adds with `+`, and can be saved."""

    __slots__ = ()

    def __init__(self, *arguments: Any) -> None:
        raise TypeError("a Snapshot comes from an accumulator's snapshot()")

    def snapshot(self) -> Snapshot:
        return self
