"""What river's own metrics read from the matrix that they are given as `cm=`."""

from __future__ import annotations

from collections import defaultdict
from itertools import compress
from typing import Any

import numpy as np

from streamcm.accumulators.matrix_reads import MatrixReads
from streamcm.counting.labels import Label


class RiverProtocol(MatrixReads):
    """All are Python numbers, because river relies on ZeroDivisionError."""

    __slots__ = ()

    def _followed_outcomes(self) -> dict[Any, Any]:
        """Each code's tp, fp and fn if they are at hand, as river reads them class by class."""
        return {}

    def _outcome(self, name: str, label: Any) -> float:
        with self._lock:
            try:
                if type(label) in (int, bool, str):
                    return float(self._followed_outcomes()[name][self._counts.classes.codes[label]])
            except LookupError:
                pass
            counts = self._settled()
            if isinstance(label, str) and any(flag in counts.classes.codes for flag in (0, 1)):
                label = 1  # river's binary metrics count `y == pos_val`, then ask for pos_val
            code, margins = counts.code_of(label), counts.margins()
            if code < 0:
                return float(margins.total) if name == "tn" else 0.0
            return float(getattr(margins, name)[code])

    def _cell(self, true: Any, predicted: Any) -> float:
        with self._lock:
            code = self._counts.classes.codes.get(true) if type(true) in (int, str) else None
            if true is predicted and code is not None:
                hits: list[int] = self._followed_outcomes().get("tp", [])
                if code < len(hits):
                    return hits[code]
        return super().__getitem__((true, predicted))

    def _by_class(self, *names: str) -> defaultdict[Label, float]:
        """The sum of these outcomes, for each class where it is not 0."""
        with self._lock:
            followed = self._followed_outcomes()
            if names in followed:
                return followed[names].copy()  # type: ignore[no-any-return]
            if followed:
                sums = list(map(sum, zip(*[followed[name] for name in names], strict=True)))
            else:
                margins = self._settled().margins()
                sums = np.sum([getattr(margins, name) for name in names], axis=0).tolist()
            filled = compress(zip(self._counts.classes.values, sums, strict=False), sums)
            by_class = followed[names] = defaultdict(float, filled)
            return by_class.copy()

    def true_positives(self, label: Any) -> float:
        return self._outcome("tp", label)

    def false_positives(self, label: Any) -> float:
        return self._outcome("fp", label)

    def false_negatives(self, label: Any) -> float:
        return self._outcome("fn", label)

    def true_negatives(self, label: Any) -> float:
        """One against the rest. River's own matrix counts only the others' correct events."""
        return self._outcome("tn", label)

    def support(self, label: Any) -> float:
        return self.true_positives(label) + self.false_negatives(label)

    @property
    def n_samples(self) -> int:
        return self.n

    @property
    def classes(self) -> list[Label]:
        """The classes that occur and join averages."""
        return sorted(self._by_class("tp", "fp", "fn").keys() - self._counts.rules.ignore)

    @property
    def sum_row(self) -> dict[Label, float]:
        return self._by_class("tp", "fn")

    @property
    def sum_col(self) -> dict[Label, float]:
        return self._by_class("tp", "fp")

    @property
    def data(self) -> dict[Label, dict[Label, float]]:
        """A copy of the filled cells, as data[true][predicted]."""
        labels, cells = self._cells()
        rows: dict[Label, dict[Label, float]] = defaultdict(lambda: defaultdict(float))
        for (true, predicted), amount in zip(cells.codes.T, cells.amounts.tolist(), strict=True):
            rows[labels[true]][labels[predicted]] = amount
        return rows

    @property
    def total_true_positives(self) -> float:
        return sum(self._by_class("tp").values())

    @property
    def total_false_positives(self) -> float:
        return sum(self._by_class("fp").values())

    @property
    def total_false_negatives(self) -> float:
        return sum(self._by_class("fn").values())

    @property
    def total_true_negatives(self) -> float:
        return sum(map(self.true_negatives, self.classes))

    def __getitem__(self, cell: Any) -> Any:
        """A cell, as [true, predicted] or in river's way, [true][predicted]."""
        return super().__getitem__(cell) if isinstance(cell, tuple) else _Row(self, cell)


class _Row:
    __iter__ = None  # __getitem__ would otherwise make this look like a sequence

    def __init__(self, matrix: RiverProtocol, true: Any) -> None:
        self._matrix, self._true = matrix, true

    def __getitem__(self, predicted: Any) -> float:
        return self._matrix._cell(self._true, predicted)

    def __repr__(self) -> str:
        return repr({label: self[label] for label in self._matrix.labels})
