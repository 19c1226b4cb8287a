"""Score metrics, and label metrics at the threshold, for many groups at once."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streamcm.accumulators.score_classes import two_classes
from streamcm.accumulators.score_counts import scored
from streamcm.accumulators.scores import ScoreSnapshot
from streamcm.accumulators.snapshot import Snapshot
from streamcm.arrays import Array
from streamcm.counting.axes.bins import Bins
from streamcm.counting.cells import Cells
from streamcm.counting.class_rules import ClassRules
from streamcm.counting.entries import Entries
from streamcm.counting.kind import Measured, Reading, with_interval
from streamcm.errors import InputError
from streamcm.kinds.groups.histograms import Histograms, by_group_and_bin
from streamcm.kinds.labels import places
from streamcm.kinds.spelled_classes import Odd
from streamcm.metrics.intervals import Bounds
from streamcm.metrics.names import USUAL
from streamcm.metrics.question import ask
from streamcm.metrics.score_catalog import SCORE_METRICS
from streamcm.monitoring.matrix_reading import MatrixReading


class ScoreReading(Reading):
    """Rows are the true classes and columns are bins. Without `bins`, they are the two sides.

    One more column is for events that have no score: misses, which score metrics cannot place.
    """

    def __init__(
        self,
        rules: ClassRules,
        true: list[Any],
        edges: Array,
        threshold: float | None,
        bins: Bins | None,
    ) -> None:
        self._rules, self._threshold, self._bins = rules, threshold, bins
        self._truths = sorted({*true} - {None, *Odd})
        self.sizes = len(self._truths), len(edges) + 1
        self.rows, self.columns = (
            places(true, self._truths),
            np.arange(self.sizes[1], dtype=np.int32),
        )
        self.misspelling: str | None = None
        two = two_classes(rules, self._truths)
        self.labels = sorted([two.negative, two.positive])
        sides = places([two.negative, two.positive], self.labels)
        both = np.arange(2, dtype=np.int32)
        positive = 1 if rules.positive is None else rules.positive
        self._is_positive = np.array([label == positive for label in self._truths], np.int32)
        self._matrix = MatrixReading(two.rules, self.labels, both, both)
        self._true = sides[self._is_positive]
        self._predicted = np.append(sides[(edges >= (threshold or 0)).astype(int)], np.int32(2))

    def check(self, metrics: Sequence[str] | None, per_class: bool) -> list[str]:
        if self.misspelling:
            raise InputError(self.misspelling)
        if metrics is None and not per_class:
            if self._threshold is None:
                return list(USUAL["scores"])
            return [*self._matrix.check(None, False), *(["roc_auc"] if self._bins else [])]
        for name in USUAL["class"] if metrics is None else metrics:
            if not isinstance(name, str) or name not in SCORE_METRICS:
                try:
                    ask(name)
                except InputError as error:
                    raise InputError(
                        f"{error}. Scores also have {', '.join(SCORE_METRICS)}"
                    ) from None
                self.as_matrix(name)[0].check([name], per_class)
            elif per_class:
                raise InputError(f"{name} is about both classes, so it has no row for each")
            elif self._bins is None:
                raise InputError(f"{name} needs the scores' bins, which curves=False leaves out")
        return list(USUAL["class"] if metrics is None else metrics)

    def classes_seen(self) -> tuple[set[Any], set[Any]]:
        return set(self._truths), set()

    def as_matrix(self, wanted: str) -> tuple[MatrixReading, Array, Array]:
        if self._threshold is None:
            raise InputError(
                f"{wanted} needs threshold= (--threshold), to turn scores into predictions. "
                f"Without one there are {', '.join(SCORE_METRICS)}"
            )
        return self._matrix, self._true, self._predicted

    def measure(
        self, cells: Entries, metrics: Sequence[str], per_class: bool, z: float | None = None
    ) -> Measured:
        groups = np.arange(cells.codes[0, -1] + 1, dtype=np.int32)
        pairs = Cells(len(groups), 2, 3)
        pairs.add(cells.with_weights_only().mapped(groups, self._true, self._predicted))
        of_labels = [name for name in metrics if name not in SCORE_METRICS]
        matrix = copy.copy(self._matrix)
        matrix.over = self.over
        measured = matrix.measure(pairs.entries(), of_labels, per_class, z)
        if len(of_labels) == len(metrics) or self._bins is None:
            return measured
        has_scores = measured.unanswered < measured.n
        renumbered = has_scores.cumsum(dtype=np.int32) - 1
        cells = scored(self._bins, cells).mapped(renumbered, self._is_positive)
        histograms = Histograms(by_group_and_bin(cells), self._bins)
        for name in filter(SCORE_METRICS.__contains__, metrics):
            values, low, high = np.full((3, len(groups)), np.nan)
            sparse = np.zeros(len(groups), bool)
            if len(cells):
                values[has_scores] = histograms.answer(name)
            if len(cells) and z is not None:
                low[has_scores], high[has_scores], sparse[has_scores] = histograms.interval(name, z)
            measured.metrics[name] = values
            if z is not None:
                with_interval(measured.metrics, name, Bounds(low, high, sparse))
        return measured

    def snapshot(self, cells: Entries) -> Snapshot | ScoreSnapshot:
        if self._bins is None:
            return self._matrix.snapshot(cells.mapped(self._true, self._predicted))
        rules = replace(self._rules, labels=None)
        return ScoreSnapshot.from_cells(rules, self._bins, self._truths, cells, self._threshold)
