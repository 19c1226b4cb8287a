"""Runs of recent steps that hold enough labels to learn from."""

from __future__ import annotations

import numpy as np

from streamcm.analysis.estimates.stream import FEWEST_LABELS
from streamcm.arrays import Array, numbered, spans

NONE = -1
_FEWEST_STEPS = 3
_STALE = 0.2  # a history serves until this share of its labels could be new


class Histories:
    """Of some cells, each with the rank of its step, its labels, and those of them that are rare.

    A history ends before one of the `wanted` ranks, and goes back until it has `enough` rare ones.
    """

    def __init__(
        self, ranks: Array, labels: Array, rare: Array, wanted: Array, enough: int
    ) -> None:
        total, rare = (np.append(0, np.bincount(ranks, each).cumsum()) for each in (labels, rare))
        ends, firsts, stale = list[int](), list[int](), 0.0
        for end in np.unique(wanted.clip(max=len(total) - 1)).tolist():
            if round(total[end]) >= FEWEST_LABELS and (total[end] > stale or end == len(total) - 1):
                first = int(rare.searchsorted(rare[end] - enough, "right")) - 1
                ends.append(end)
                firsts.append(max(min(first, end - _FEWEST_STEPS), 0))
                stale = total[end] + _STALE * (total[end] - total[firsts[-1]])
        self._ranks, self._spans = ranks, np.array([firsts, ends], np.int64)
        self.count = len(ends)

    def before(self, ranks: Array) -> Array:
        """The latest history that ends before each, or NONE."""
        latest: Array = self._spans[1].searchsorted(ranks, "right") - 1
        return latest

    def totals(self, keys: Array, *values: Array) -> tuple[Array, ...]:
        """For each history and each key of its cells: both, and the total of each of the values."""
        size = int(keys.max(initial=0)) + 1
        cells, own = numbered(self._ranks * size + keys)
        histories, found = spans(*cells.searchsorted(self._spans * size))
        pairs, items = numbered(histories * size + cells[found] % size)
        sums = (np.bincount(items, np.bincount(own, each)[found]) for each in values)
        return *np.divmod(pairs, size), *sums
