"""Each class's sums by its label, in the shapes in which river's metrics read them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from streamcm.accumulators.followers import Running
from streamcm.accumulators.matrix_counts import MatrixCounts
from streamcm.counting.labels import Label


class Sums(dict[Label, float]):
    """Zero for a class that is absent."""

    def __missing__(self, label: Label) -> float:
        return 0.0


@dataclass(slots=True)
class ClassSums:
    """Current for as long as the tail ends at `position`. Never changed once it is handed out."""

    tail: list[Any]
    position: int
    outcomes: dict[Any, tuple[float, float, float]]  # tp, fp and fn, where they are not all 0
    rows: Sums
    columns: Sums
    hits: float = 0
    total: float = 0

    def put(self, label: Label, tp: float, fp: float, fn: float) -> None:
        old_tp, _, old_fn = self.outcomes.pop(label, (0, 0, 0))
        self.hits += tp - old_tp
        self.total += tp + fn - old_tp - old_fn
        if tp or fp or fn:
            self.outcomes[label] = tp, fp, fn
        for sums, value in (self.rows, tp + fn), (self.columns, tp + fp):
            if value:
                sums[label] = value
            else:
                sums.pop(label, None)


def counted_sums(counts: MatrixCounts, tail: list[Any]) -> ClassSums:
    """Of the counts alone, without what joins the tail."""
    sums, margins = ClassSums(tail, 0, {}, Sums(), Sums()), counts.margins()
    outcomes = (part.tolist() for part in (margins.tp, margins.fp, margins.fn))
    for row in zip(counts.classes.values, *outcomes, strict=True):
        sums.put(*row)
    sums.total = float(margins.total)
    return sums


def followed_sums(counts: MatrixCounts, tail: list[Any]) -> Iterator[ClassSums]:
    """A follower, for as long as there are no weights."""
    if counts.decayed or counts.ledger.cells.weighted:
        return
    running, labels = Running(counts, tail, exact_only=True), counts.classes.values
    sums = ClassSums(tail, 0, {}, Sums(), Sums())
    for changed in running.changes():
        copies = sums.outcomes.copy(), Sums(sums.rows), Sums(sums.columns)
        sums = ClassSums(tail, running.position, *copies, sums.hits, sums.total)
        for code in changed:
            sums.put(labels[code], running.tp[code], running.fp[code], running.fn[code])
        yield sums
