"""Each class's sums by its label, in the shapes in which river's metrics read them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from streamcm.accumulators.followers import Running
from streamcm.accumulators.matrix_counts import MatrixCounts
from streamcm.inputs.labels import Label


class Sums(dict[Label, float]):
    """Zero for a class that is absent."""

    def __missing__(self, label: Label) -> float:
        return 0.0


@dataclass
class ClassSums:
    """Current for as long as the tail ends at `position`. Never changed once it is handed out."""

    tail: list[Any]
    position: int
    outcomes: dict[Any, tuple[float, float, float]]  # tp, fp and fn, where they are not all 0
    hits: float = 0
    total: float = 0

    def put(self, label: Label, tp: float, fp: float, fn: float) -> None:
        old_tp, _, old_fn = self.outcomes.pop(label, (0, 0, 0))
        self.hits += tp - old_tp
        self.total += tp + fn - old_tp - old_fn
        if tp or fp or fn:
            self.outcomes[label] = tp, fp, fn

    @cached_property
    def rows(self) -> Sums:
        return Sums({label: tp + fn for label, (tp, _, fn) in self.outcomes.items() if tp or fn})

    @cached_property
    def columns(self) -> Sums:
        return Sums({label: tp + fp for label, (tp, fp, _) in self.outcomes.items() if tp or fp})


def counted_sums(counts: MatrixCounts, tail: list[Any]) -> ClassSums:
    """Of the counts alone, without what joins the tail."""
    sums, margins = ClassSums(tail, 0, {}), counts.margins()
    outcomes = (part.tolist() for part in (margins.tp, margins.fp, margins.fn))
    for row in zip(counts.classes.values, *outcomes, strict=True):
        sums.put(*row)
    sums.total = float(margins.total)
    return sums


def followed_sums(counts: MatrixCounts, tail: list[Any]) -> Iterator[ClassSums]:
    """A follower, unless weights decay."""
    if counts.decayed:
        return
    running, labels = Running(counts, tail), counts.classes.values
    sums = ClassSums(tail, 0, {})
    for changed in running.changes():
        sums = ClassSums(tail, running.position, sums.outcomes.copy(), sums.hits, sums.total)
        for code in changed:
            sums.put(labels[code], running.tp[code], running.fp[code], running.fn[code])
        yield sums
