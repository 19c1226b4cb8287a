"""Everything that can be read from a confusion matrix, live or frozen."""

from __future__ import annotations

import math
import threading
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from streamcm.accumulators.base import State, check_mergeable
from streamcm.accumulators.matrix_counts import MatrixCounts
from streamcm.accumulators.metric_methods import Average, MetricMethods
from streamcm.accumulators.windows import Decay, Last
from streamcm.counting.entries import WEIGHT, Entries
from streamcm.counting.labels import Label
from streamcm.counting.numbers import as_number
from streamcm.errors import InputError, shown
from streamcm.metrics.margins import Array, Margins, ratio
from streamcm.metrics.question import Question, ask

if TYPE_CHECKING:
    import pyarrow as pa

    from streamcm.accumulators.snapshot import Snapshot

Normalize = Literal["true", "pred", "all"] | None
MOST_DENSE_CLASSES = 20_000


class ConfusedPair(NamedTuple):
    true: Label
    predicted: Label
    amount: float


class ClassValue(NamedTuple):
    label: Label
    value: float
    support: float


class MatrixReads(MetricMethods, State):
    """Rows are true classes and columns are predictions."""

    __slots__ = ("_counts", "_followers", "_lock")

    _counts: MatrixCounts

    def _start(self, counts: MatrixCounts) -> None:
        self._counts, self._followers, self._lock = counts, {}, threading.Lock()

    def _settled(self) -> MatrixCounts:
        """The counts with every event in them. Hold the lock."""
        return self._counts

    @classmethod
    def _around(cls, counts: MatrixCounts) -> Any:
        matrix = cls.__new__(cls)
        matrix._start(counts)
        return matrix

    def _copied_counts(self, *, windowed: bool = True) -> MatrixCounts:
        with self._lock:
            return self._settled().copy(windowed=windowed)

    def _copy(self) -> Any:
        return self._around(self._copied_counts())

    def _absorb(self, other: Any) -> None:
        check_mergeable(self, other, MatrixReads)
        # Both locks, in one order for everybody, so that a.merge(b) and b.merge(a) cannot jam.
        first, second = sorted([self._lock, other._lock], key=id)
        with first, threading.Lock() if second is first else second:
            self._settled().absorb(other._settled())
            self._followers = {}

    def snapshot(self) -> Snapshot:
        """An immutable copy of the present counts, which reads like this one."""
        from streamcm.accumulators.snapshot import Snapshot

        return Snapshot._around(self._copied_counts(windowed=False))  # type: ignore[no-any-return]

    @property
    def n(self) -> int:
        """The number of events."""
        with self._lock:
            return self._settled().ledger.n

    @property
    def total_weight(self) -> float:
        """The weighted or decayed sum of the events."""
        with self._lock:
            return float(self._settled().margins().total)

    @property
    def weighted(self) -> bool:
        """Whether the cells hold weights rather than plain counts."""
        with self._lock:
            return self._settled().ledger.cells.weighted

    @property
    def labels(self) -> list[Label]:
        """The classes in declared order, else sorted."""
        with self._lock:
            return self._settled().labels()

    @property
    def positive(self) -> Label | None:
        """The class that binary metrics are about, or None if they need `label=`."""
        with self._lock:
            counts = self._settled()
            seen = counts.occurring()
            return (
                counts.rules.positive_among(seen, "") if counts.rules.has_positive(seen) else None
            )

    @property
    def window(self) -> Last | Decay | None:
        return self._counts.ledger.window

    @property
    def tally(self) -> dict[str, int]:
        """The events received, those counted now, and the rest by reason."""
        with self._lock:
            counts = self._settled()
            reasons = {**counts.left_out, "expired": counts.ledger.expired}
            return tally_of(counts.ledger.n, reasons)

    def __getitem__(self, cell: tuple[Any, Any]) -> float:
        if not isinstance(cell, tuple) or len(cell) != 2:
            raise InputError(f"name a cell as [true, predicted], not {shown(cell)}")
        with self._lock:
            counts = self._settled()
            value = counts.ledger.cells.get([counts.code_of(label) for label in cell], WEIGHT)
            return value * counts.ledger.scale if counts.decayed else value

    __iter__ = None  # __getitem__ would otherwise make this look like a sequence

    def _answer(
        self,
        name: str,
        label: Any,
        average: Average | None,
        beta: float | None,
        zero_division: float | None,
    ) -> Any:
        question = ask(name, None if average == "binary" else average, beta, zero_division)
        if average is None and question.needs_class and label is None:
            return self._by_label()[1].each_class(question)
        plain = label is None and average == "binary" and beta is None and zero_division is None
        with self._lock:
            key = name, label, average, beta, zero_division
            return self._locked_answer(question, label, (key, name) if plain else (key,))

    def _locked_answer(self, question: Question, label: Any, keys: tuple[Any, ...]) -> Any:
        return self._settled().answer(question, label)

    def _by_label(self) -> tuple[list[Label], Margins]:
        with self._lock:
            counts = self._settled()
            labels, by_code = counts.labels(), counts.margins()
            # A class with no code, such as a 1 that has not come yet, takes the added zero.
            codes = [counts.classes.codes.get(label, -1) for label in labels]
            parts = by_code.tp, by_code.fp, by_code.fn, by_code.averaged
            return labels, Margins(*(np.append(p, p.dtype.type(0))[codes] for p in parts))

    def _cells(self) -> tuple[list[Label], Entries]:
        """The labels, and the filled cells by their places among them, row by row."""
        with self._lock:
            counts = self._settled()
            labels, cells = counts.labels(), counts.ledger.present()
            rows, columns = counts.positions(labels).take(cells.codes)
        return labels, cells.at(rows, columns)[np.argsort(rows * np.int64(len(labels)) + columns)]

    def to_numpy(self, normalize: Normalize = None, zero_division: float = math.nan) -> Array:
        """The matrix in the order of `labels`; as shares of each "true" row, "pred" column or "all"."""
        labels, cells = self._cells()
        if len(labels) > MOST_DENSE_CLASSES:
            raise InputError(
                f"{len(labels):,} classes are more than the limit of {MOST_DENSE_CLASSES:,} for "
                "a dense matrix; to_arrow() gives the filled cells"
            )
        matrix = np.zeros((len(labels), len(labels)), cells.amounts.dtype)
        matrix[cells.codes[0], cells.codes[1]] = cells.amounts
        return normalized(matrix, normalize, zero_division)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.to_numpy(), dtype)

    def to_arrow(self) -> pa.Table:
        """The filled cells: true, predicted, count and, where there are weights, weight."""
        import pyarrow as pa

        from streamcm.counting.arrow import to_arrow, values_to_arrow

        labels, cells = self._cells()
        true, predicted = (values_to_arrow(labels).take(to_arrow(axis)) for axis in cells.codes)
        columns = {"true": true, "predicted": predicted, "count": to_arrow(cells.events)}
        if WEIGHT in cells.sums:
            columns[WEIGHT] = to_arrow(cells.amounts)
        return pa.Table.from_arrays(list(columns.values()), list(columns))

    def per_class(
        self,
        metrics: Sequence[str] = ("precision", "recall", "f1"),
        zero_division: float | None = None,
    ) -> pa.Table:
        """A row for each class: label, support and the metrics."""
        import pyarrow as pa

        from streamcm.counting.arrow import to_arrow, values_to_arrow

        labels, margins = self._by_label()
        columns = {"label": values_to_arrow(labels), "support": to_arrow(margins.tp + margins.fn)}
        for name in [metrics] if isinstance(metrics, str) else metrics:
            columns[name] = to_arrow(margins.each_class(class_question(name, zero_division)))
        return pa.Table.from_arrays(list(columns.values()), list(columns))

    def most_confused(self, k: int = 10) -> list[ConfusedPair]:
        """The k largest cells off the diagonal."""
        labels, cells = self._cells()
        errors = cells[(cells.codes[0] != cells.codes[1]) & (cells.amounts > 0)]
        largest = errors[np.argsort(-errors.amounts, kind="stable")[: _how_many(k)]]
        rows = zip(*largest.codes.tolist(), largest.amounts.tolist(), strict=True)
        return [ConfusedPair(labels[t], labels[p], amount) for t, p, amount in rows]

    def worst_classes(self, k: int = 10, metric: str = "f1") -> list[ClassValue]:
        """The k classes that occur and do worst. Undefined values rank as the worst possible."""
        question = class_question(metric)
        labels, margins = self._by_label()
        values, support = margins.each_class(question), margins.tp + margins.fn
        rank = np.nan_to_num(values, nan=question.undefined_in_average)
        order = np.lexsort([-support, rank if question.metric.higher_is_better else -rank])
        chosen = order[margins.averaged[order]][: _how_many(k)]
        return [ClassValue(labels[c], values[c].item(), support[c].item()) for c in chosen]

    def cost(self, costs: Mapping[tuple[Any, Any], float] | Any) -> float:
        """The total under `{(true, predicted): cost}`, or a matrix in the order of `labels`."""
        frozen = self.snapshot()
        table = cost_table(costs, frozen.labels)
        return math.fsum(frozen[cell] * cost for cell, cost in table.items())

    def report(self, digits: int = 4) -> str:
        """The matrix, the metrics of each class and of the whole, and what was left out."""
        from streamcm.display.report import matrix_report

        return matrix_report(self, digits)

    def plot(
        self, ax: Any = None, normalize: Normalize = None, cmap: Any = None, **options: Any
    ) -> Any:
        """Draw an annotated heatmap, and return its matplotlib axes."""
        from streamcm.display.heatmap import heatmap

        return heatmap(self.snapshot(), ax=ax, normalize=normalize, cmap=cmap, **options)

    def __repr__(self) -> str:
        from streamcm.display.report import matrix_repr

        return matrix_repr(self)

    def _repr_html_(self) -> str:
        from streamcm.display.notebook import matrix_html

        return matrix_html(self)


def tally_of(counted: int, reasons: Mapping[str, int]) -> dict[str, int]:
    left_out = {reason: reasons[reason] for reason in sorted(reasons) if reasons[reason]}
    return {"received": counted + sum(left_out.values()), "counted": counted, **left_out}


def normalized(matrix: Array, normalize: Normalize, zero_division: float = math.nan) -> Array:
    axes = {"true": 1, "pred": 0, "all": None}
    if normalize is None:
        return matrix
    if not isinstance(normalize, str) or normalize not in axes:
        raise InputError(f"normalize must be 'true', 'pred' or 'all', not {shown(normalize)}")
    return ratio(matrix, matrix.sum(axis=axes[normalize], keepdims=True), zero_division)


def class_question(name: str, zero_division: float | None = None) -> Question:
    question = ask(name, zero_division=zero_division)
    if not question.needs_class:
        raise InputError(f"{name} has no value for each class; use one such as 'recall' or 'f1'")
    return question


def cost_table(costs: Any, labels: Sequence[Label]) -> dict[Any, float]:
    if not isinstance(costs, Mapping):
        grid = np.asarray(costs, object)
        if grid.shape != (len(labels), len(labels)):
            raise InputError(
                f"costs must map (true, predicted) to a cost, or be a {len(labels)} x "
                f"{len(labels)} matrix in the order of the labels, not one of shape {grid.shape}"
            )
        costs = {(labels[t], labels[p]): grid[t, p] for t, p in np.argwhere(grid != 0)}
    table = {cell: as_number(cost) for cell, cost in costs.items()}
    for cell, cost in table.items():
        if not math.isfinite(cost):
            raise InputError(f"the cost of {shown(cell)} must be finite, not {cost}")
    return table


def _how_many(k: int) -> int:
    if not isinstance(k, int | np.integer) or k < 0:
        raise InputError(f"k must be a whole number, 0 or more, not {shown(k)}")
    return int(k)
