"""A confusion matrix, live or frozen, as metrics, arrays, tables, rankings and pictures."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from streamcm.accumulators.metric_methods import Average, Classes, MetricMethods
from streamcm.accumulators.state import Frozen, Single
from streamcm.arrays import Array
from streamcm.counting.class_rules import chosen_classes
from streamcm.counting.entries import WEIGHT
from streamcm.counting.holder import holding
from streamcm.counting.rows import AWAITING_LABEL
from streamcm.errors import InputError, shown
from streamcm.inputs.labels import Label
from streamcm.inputs.numbers import as_numbers
from streamcm.metrics.intervals import Interval, normal_quantile
from streamcm.metrics.ordinal import ordinal_kappa
from streamcm.metrics.question import Question, ask, check_averaged, class_question
from streamcm.query.whole import Matrix, Normalize, prices_of_no_answer

if TYPE_CHECKING:
    import pyarrow as pa


class ConfusedPair(NamedTuple):
    true: Label
    predicted: Label | None
    amount: float


class ClassValue(NamedTuple):
    label: Label
    value: float
    support: float


class MatrixReads(MetricMethods, Single):
    """Rows are true classes and columns are predictions."""

    def snapshot(self) -> Snapshot:
        """An immutable copy of the present counts, which reads like this one."""
        return holding(Snapshot, self._frozen())

    @property
    def labels(self) -> list[Label]:
        """The classes in declared order, else sorted."""
        return list(self._whole().reading.labels)

    @property
    def total_weight(self) -> float:
        """The weighted or decayed sum of the events."""
        return float(self._whole().matrix.margins.total)

    @property
    def positive(self) -> Label | None:
        """The class that binary metrics are about, or None if they need `label=`."""
        rules, labels = self.settings.rules, self._whole().reading.labels
        return rules.positive_among(labels, "") if rules.has_positive(labels) else None

    def __getitem__(self, cell: tuple[Any, Any]) -> float:
        if not isinstance(cell, tuple) or len(cell) != 2:
            raise InputError(f"name a cell as [true, predicted], not {shown(cell)}")
        with self._lock:
            table = self._settled()
            classes, label_of = table.kind.truth.vocabulary, table.settings.rules.label_of
            known = next((c for c in classes.values[:2] if c is not None), None)
            labels = label_of(cell[0], known), None if cell[1] is None else label_of(cell[1], known)
            value = table.ledger.cells.get([classes.codes.get(c, -1) for c in labels], WEIGHT)
            return value * table.ledger.scale if table.ledger.decayed else value

    __iter__ = None  # __getitem__ would otherwise make this look like a sequence

    def _answer(
        self,
        name: str,
        label: Any,
        average: Average | None,
        beta: float | None,
        zero_division: float | None,
        labels: Classes,
    ) -> Any:
        question = ask(name, None if average == "binary" else average, beta, zero_division)
        whole = self._whole()
        return whole.unless_open(
            name, self._measured(whole.matrix, question, label, average is None, labels)
        )

    @staticmethod
    def _measured(
        matrix: Matrix, question: Question, label: Any, of_each: bool, labels: Classes
    ) -> Any:
        chosen = (
            None if labels is None else list(map(matrix.place, chosen_classes(labels, "labels")))
        )
        if of_each and question.needs_class and label is None:
            return matrix.margins_of(chosen).each_class(question)
        if chosen is not None:
            check_averaged(question, label)
            return matrix.margins_of(chosen).answer(question).item()
        place = matrix.place_for(question, label)
        if question.metric.scope != "ordinal":
            return matrix.margins.answer(question, place).item()
        cells, grades = matrix.cells.as_one_group(), matrix.rules.declared_grades(question.name)
        return ordinal_kappa(question, cells.codes, cells.amounts, 1, grades).item()

    def to_numpy(self, normalize: Normalize = None, zero_division: float = math.nan) -> Array:
        """The matrix in the order of `labels`, or shares of each "true", "pred" or of "all".

        Events without an answer are in no column, but in the totals that shares are of.
        """
        grid = self._whole().matrix.grid(normalize, zero_division)
        return np.ascontiguousarray(grid[:, : len(grid)])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.to_numpy(), dtype)

    def to_arrow(self) -> pa.Table:
        """The filled cells: true, predicted, count and, where there are weights, weight."""
        import pyarrow as pa

        from streamcm.inputs.arrow import to_arrow, values_to_arrow

        matrix = self._whole().matrix
        labels, cells = matrix.columns, matrix.cells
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

        from streamcm.inputs.arrow import to_arrow, values_to_arrow

        whole = self._whole()
        labels, margins = whole.matrix.labels, whole.matrix.margins_of()
        columns = {"label": values_to_arrow(labels), "support": to_arrow(margins.tp + margins.fn)}
        for name in [metrics] if isinstance(metrics, str) else metrics:
            values = margins.each_class(class_question(name, zero_division))
            columns[name] = to_arrow(whole.unless_open(name, values))
        return pa.Table.from_arrays(list(columns.values()), list(columns))

    def most_confused(self, k: int = 10) -> list[ConfusedPair]:
        """The k largest cells off the diagonal."""
        matrix = self._whole().matrix
        labels, cells = matrix.columns, matrix.cells
        errors = cells[(cells.codes[0] != cells.codes[1]) & (cells.amounts > 0)]
        largest = errors[np.argsort(-errors.amounts, kind="stable")[: _how_many(k)]]
        rows = zip(*largest.codes.tolist(), largest.amounts.tolist(), strict=True)
        return [ConfusedPair(labels[t], labels[p], amount) for t, p, amount in rows]

    def worst_classes(self, k: int = 10, metric: str = "f1") -> list[ClassValue]:
        """The k classes that occur and do worst. Undefined values rank as the worst possible."""
        question = class_question(metric)
        whole = self._whole()
        labels, margins = whole.matrix.labels, whole.matrix.margins_of()
        values = whole.unless_open(metric, margins.each_class(question))
        support = margins.tp + margins.fn
        rank = np.nan_to_num(values, nan=question.undefined_in_average)
        order = np.lexsort([-support, rank if question.metric.higher_is_better else -rank])
        chosen = order[margins.averaged[order]][: _how_many(k)]
        return [ClassValue(labels[c], values[c].item(), support[c].item()) for c in chosen]

    def cost(self, costs: Mapping[tuple[Any, Any], float] | Any) -> float:
        """The total under `{(true, predicted): cost}`, or a matrix in the order of `labels`.

        No answer costs as much as its class's dearest error, unless `(true, None)` has a cost.
        """
        frozen = self.snapshot()
        if frozen._whole().leaves_open("precision"):
            return math.nan
        if isinstance(costs, Mapping):
            named = dict(zip(costs, _finite_costs(list(costs.values())).tolist(), strict=True))
            amounts = [frozen[cell] * price for cell, price in named.items()]  # which checks them
            unpriced = prices_of_no_answer(named).items()
            return math.fsum([*amounts, *(frozen[cell] * price for cell, price in unpriced)])
        labels, cells = frozen.labels, frozen._whole().matrix.cells
        grid = costs if isinstance(costs, np.ndarray) else np.asarray(costs, object)
        if grid.shape != (len(labels), len(labels)):
            raise InputError(
                f"costs must map (true, predicted) to a cost, or be a {len(labels)} x "
                f"{len(labels)} matrix in the order of the labels, not one of shape {grid.shape}"
            )
        prices = _finite_costs(np.ravel(grid)).reshape(grid.shape)
        prices = np.column_stack([prices, prices.max(axis=1, initial=-math.inf)])
        return math.fsum(prices[cells.codes[0], cells.codes[1]] * cells.amounts)

    def interval(
        self,
        metric: str,
        level: float = 0.95,
        *,
        label: Any = None,
        average: str | None = None,
        beta: float | None = None,
        labels: Iterable[Any] | None = None,
        seed: int = 0,
    ) -> Interval:
        """(low, high): where the metric of all such events lies, with confidence `level`."""
        from streamcm.kinds.groups.matrices import Matrices

        question, z, frozen = ask(metric, average, beta), normal_quantile(level), self.snapshot()
        chosen = None if labels is None else chosen_classes(labels, "labels")
        value = frozen._answer(metric, label, average or "binary", beta, None, chosen)  # type: ignore[arg-type]
        if math.isnan(value) or not frozen.n or AWAITING_LABEL in frozen.tally:
            return Interval(math.nan, math.nan)
        whole = frozen._whole()
        matrices = Matrices(whole.evidence, whole.matrix.rules, whole.matrix.columns, chosen)
        return matrices.interval(question, whole.matrix.place_for(question, label), z, seed).only()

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


class Snapshot(Frozen, MatrixReads):
    """Immutable. It reads like a `ConfusionMatrix`, adds with `+`, and can be saved."""

    _saved_as = "Snapshot"


def _finite_costs(costs: Any) -> Array:
    prices, _ = as_numbers(costs)
    if not (finite := np.isfinite(prices)).all():
        raise InputError(f"a cost must be a finite number, not {shown(costs[finite.argmin()])}")
    return prices


def _how_many(k: int) -> int:
    if not isinstance(k, int | np.integer) or k < 0:
        raise InputError(f"k must be a whole number, 0 or more, not {shown(k)}")
    return int(k)
