"""Each class's sums by its label, in the shapes in which river's metrics read them."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from librt.vecs import vec

from streamcm.counting.live.margins import FIRST, FN, FP, TP
from streamcm.inputs.labels import Label


class Sums(dict[Label, float]):
    """Zero for a class that is absent."""

    def __missing__(self, label: Label) -> float:
        return 0.0


class ClassSums:
    """`amounts` are laid out as in `Margins`, and never change."""

    def __init__(self, codes: Mapping[Any, int], amounts: vec[float] | list[float]) -> None:
        self.codes, self._amounts = codes, amounts
        self.hits, self.misses = amounts[0], amounts[1]

    def of(self, label: object) -> tuple[float, float, float]:
        """Its tp, fp and fn."""
        at, amounts = FIRST + 3 * self.codes.get(label, len(self._amounts)), self._amounts
        if at >= len(amounts):
            return 0.0, 0.0, 0.0
        return amounts[at + TP], amounts[at + FP], amounts[at + FN]

    @cached_property
    def outcomes(self) -> dict[Any, tuple[float, float, float]]:
        """The same for all that occur."""
        each = [iter(list(self._amounts)[FIRST:])] * 3
        return {
            c: row
            for c, row in zip(list(self.codes), zip(*each, strict=True), strict=False)
            if any(row)
        }

    @cached_property
    def rows(self) -> Sums:
        return Sums({label: tp + fn for label, (tp, _, fn) in self.outcomes.items() if tp or fn})

    @cached_property
    def columns(self) -> Sums:
        return Sums({label: tp + fp for label, (tp, fp, _) in self.outcomes.items() if tp or fp})
