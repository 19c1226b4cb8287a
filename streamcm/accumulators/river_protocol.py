"""What river's own metrics read from the matrix that they are given as `cm=`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from streamcm.accumulators.class_sums import ClassSums, counted_sums, followed_sums
from streamcm.accumulators.metric_methods import NO_QUICK_ANSWER
from streamcm.accumulators.single_events import SingleEvents
from streamcm.inputs.labels import Label, as_label


class RiverProtocol(SingleEvents):
    """All are Python numbers, because river relies on ZeroDivisionError.

    River reads these once a class, so the busiest test for themselves if the sums are current.
    """

    __slots__ = ()

    def _sums(self) -> ClassSums:
        sums: ClassSums | None = self._followers.get(ClassSums)
        if sums is not None and sums.position == len(sums.tail):
            return sums
        with self._lock:
            try:
                if followed_sums not in self._followers:
                    follower = followed_sums(self._settled(), self._tail)
                    self._followers[followed_sums] = follower
                current: ClassSums = next(self._followers[followed_sums])
            except NO_QUICK_ANSWER:
                self._followers.pop(followed_sums, None)
                current = counted_sums(self._settled(), self._tail)
            self._followers[ClassSums] = current
            return current

    def _outcomes(self, label: Any) -> tuple[float, float, float]:
        outcomes = self._sums().outcomes
        if type(label) in (int, bool, str) and label in outcomes:
            return outcomes[label]
        return outcomes.get(self._meant(label), (0.0, 0.0, 0.0))

    def _meant(self, label: Any) -> Label | None:
        counts = self._counts
        if isinstance(label, str) and any(flag in counts.classes.codes for flag in (0, 1)):
            return 1  # river's binary metrics count `y == pos_val`, then ask for pos_val
        counts.code_of(label)  # which refuses what could never be a class here
        return as_label(label)

    def true_positives(self, label: Any) -> float:
        return float(self._outcomes(label)[0])

    def false_positives(self, label: Any) -> float:
        return float(self._outcomes(label)[1])

    def false_negatives(self, label: Any) -> float:
        return float(self._outcomes(label)[2])

    def true_negatives(self, label: Any) -> float:
        """One against the rest. River's own matrix counts only the others' correct events."""
        self._sums()  # so that every class has its code
        return float(self.tn(self._meant(label)))

    def support(self, label: Any) -> float:
        tp, _, fn = self._outcomes(label)
        return float(tp + fn)

    @property
    def n_samples(self) -> int:
        return self.n

    @property
    def total_weight(self) -> float:
        """The weighted or decayed sum of the events."""
        if ClassSums in self._followers:
            return float(self._sums().total)
        return super().total_weight

    @property
    def classes(self) -> list[Label]:
        """The classes that occur and join averages."""
        return sorted(self._sums().outcomes.keys() - {None, *self._counts.rules.ignore})

    @property
    def sum_row(self) -> Mapping[Label, float]:
        sums: ClassSums | None = self._followers.get(ClassSums)
        return (sums if sums and sums.position == len(sums.tail) else self._sums()).rows

    @property
    def sum_col(self) -> Mapping[Label, float]:
        sums: ClassSums | None = self._followers.get(ClassSums)
        return (sums if sums and sums.position == len(sums.tail) else self._sums()).columns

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
        return self._sums().hits

    @property
    def total_false_positives(self) -> float:
        return sum(fp for _, fp, _ in self._sums().outcomes.values())

    @property
    def total_false_negatives(self) -> float:
        return sum(fn for _, _, fn in self._sums().outcomes.values())

    @property
    def total_true_negatives(self) -> float:
        return sum(map(self.true_negatives, self.classes))

    def __getitem__(self, cell: Any) -> Any:
        """A cell, as [true, predicted] or in river's way, [true][predicted]."""
        if isinstance(cell, tuple):
            return super().__getitem__(cell)
        row = _Row()
        row.matrix, row.true = self, cell
        return row


class _Row:
    __slots__ = ("matrix", "true")
    __iter__ = None  # __getitem__ would otherwise make this look like a sequence

    matrix: RiverProtocol
    true: Any

    def __getitem__(self, predicted: Any) -> Any:
        if predicted is self.true:
            sums = self.matrix._followers.get(ClassSums)
            if sums is None or sums.position != len(sums.tail):
                sums = self.matrix._sums()
            try:
                return sums.outcomes[predicted][0]
            except (KeyError, TypeError):
                pass
        return self.matrix[self.true, predicted]

    def __repr__(self) -> str:
        return repr({label: self[label] for label in self.matrix.labels})
