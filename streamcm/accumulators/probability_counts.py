"""What is kept of class probabilities: predictions, the truth's ranks, and binned scores."""

from __future__ import annotations

from collections import Counter

import numpy as np

from streamcm.accumulators.base import check_room, check_same_settings
from streamcm.arrays import Array
from streamcm.counting.axes.bins import bins_for
from streamcm.counting.cells import Cells
from streamcm.counting.class_rules import ClassRules
from streamcm.counting.entries import Entries, weight_sums
from streamcm.errors import InputError
from streamcm.metrics.score_cells import loss_of
from streamcm.runtime.interrupts import uninterrupted

LOG_LOSS = "log_loss"
MOST_CLASSES = 100_000
_VALUES_AT_ONCE = 1 << 20


class ProbabilityCounts:
    """Not thread-safe: its owner holds the lock. A class's code is its place in the labels."""

    def __init__(self, rules: ClassRules) -> None:
        self.rules, self.labels, self.bins = rules.without_misses(), rules.labels or (), bins_for()
        classes = len(self.labels)
        if not 2 <= classes <= MOST_CLASSES:
            raise InputError(f"labels must name 2 to {MOST_CLASSES:,} classes, in column order")
        self.sizes = {
            "pairs": (classes, classes),  # true, predicted
            "ranks": (classes, 1),  # how many classes come before the truth
            "scores": (2 * classes, len(self.bins)),  # twice a class, plus 1 if it is true; bin
        }
        self.parts = {name: Cells(*sizes) for name, sizes in self.sizes.items()}
        self.left_out: Counter[str] = Counter()
        self.n = 0

    @uninterrupted
    def add(self, rows: Array, matrix: Array, weights: Array | None) -> None:
        """Count checked events, but for those with a negative row."""
        counted, step = np.flatnonzero(rows >= 0), _VALUES_AT_ONCE // len(self.labels)
        for start in range(0, len(counted), step):
            part = counted[start : start + step]
            values = np.ascontiguousarray(matrix[part], np.float64)
            self._add_part(rows[part], values, None if weights is None else weights[part])

    def _add_part(self, true: Array, matrix: Array, weights: Array | None) -> None:
        events, classes = matrix.shape
        own, sums = matrix[np.arange(events), true], weight_sums(weights)
        pairs = np.array([true, matrix.argmax(axis=1)], np.int32)
        tied_ahead = (matrix == own[:, None]) & (np.arange(classes) > true[:, None])
        ranks = [((matrix > own[:, None]) | tied_ahead).sum(axis=1), np.zeros(events)]
        losses = {LOG_LOSS: loss_of(own) * (1 if weights is None else weights)}
        scores = np.empty((2, events, classes), np.int32)
        scores[0] = 2 * np.arange(classes)
        scores[0, np.arange(events), true] += 1
        self.bins.codes(matrix.ravel(), scores[1].ravel())
        repeated = {name: values.repeat(classes) for name, values in sums.items()}
        self.parts["pairs"].add(Entries(pairs, None, sums))
        self.parts["ranks"].add(Entries(np.array(ranks, np.int32), None, sums | losses))
        self.parts["scores"].add(Entries(scores.reshape(2, -1), None, repeated))
        self.n += events

    def absorb(self, other: ProbabilityCounts) -> None:
        check_same_settings(self.rules.as_settings(), other.rules.as_settings())
        check_room(self.n + other.n)
        for name, cells in other.parts.items():
            self.parts[name].add(cells.entries())
        self.n += other.n
        self.left_out += other.left_out

    def copy(self, *, windowed: bool = True) -> ProbabilityCounts:
        twin = ProbabilityCounts(self.rules)
        twin.absorb(self)
        return twin
