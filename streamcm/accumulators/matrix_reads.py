"""A confusion matrix, live or frozen, as arrays, tables, rankings and pictures."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from streamcm.accumulators.matrix_counts import FADED
from streamcm.accumulators.matrix_state import MatrixState
from streamcm.arrays import Array, ratio
from streamcm.counting.class_rules import chosen_classes
from streamcm.counting.entries import WEIGHT, Entries
from streamcm.errors import InputError, shown
from streamcm.inputs.labels import Label
from streamcm.inputs.numbers import as_numbers
from streamcm.metrics.intervals import Interval, normal_quantile
from streamcm.metrics.question import Question, ask

if TYPE_CHECKING:
    import pyarrow as pa


Normalize = Literal["true", "pred", "all"] | None
MOST_DENSE_CLASSES = 20_000
# In a tally: predictions whose labels are still coming. The counted ones are then no fair sample.
AWAITING_LABEL = "awaiting_label"


class ConfusedPair(NamedTuple):
    true: Label
    predicted: Label | None
    amount: float


class ClassValue(NamedTuple):
    label: Label
    value: float
    support: float


class MatrixReads(MatrixState):
    """Rows are true classes and columns are predictions."""

    __slots__ = ()

    @property
    def tally(self) -> dict[str, int]:
        """The events received, those counted now, and the rest by reason."""
        with self._lock:
            counts = self._settled()
            reasons = {**counts.left_out, "expired": counts.ledger.expired}
            return tally_of(counts.ledger.n, reasons)

    def _cells(self) -> tuple[list[Any], Entries]:
        """The labels, then None if an event has no answer; and the filled cells, row by row."""
        with self._lock:
            counts = self._settled()
            labels = [*counts.labels(), *[None][: counts.unanswered()]]
            cells = counts.ledger.present()
            rows, columns = counts.positions(labels).take(cells.codes)
        return labels, cells.at(rows, columns)[np.argsort(rows * np.int64(len(labels)) + columns)]

    def to_numpy(self, normalize: Normalize = None, zero_division: float = math.nan) -> Array:
        """The matrix in the order of `labels`, or shares of each "true", "pred" or of "all".

        Events without an answer are in no column, but in the totals that shares are of.
        """
        labels, matrix = self._grid(normalize, zero_division)
        return matrix[:, : len(matrix)].copy() if None in labels else matrix

    def _grid(
        self, normalize: Normalize = None, zero_division: float = math.nan
    ) -> tuple[list[Any], Array]:
        """A row for each class, and a column for each of `_cells`' labels."""
        labels, cells = self._cells()
        if len(labels) > MOST_DENSE_CLASSES:
            raise InputError(
                f"{len(labels):,} classes are more than the limit of {MOST_DENSE_CLASSES:,} for "
                "a dense matrix; to_arrow() gives the filled cells"
            )
        matrix = np.zeros((len(labels) - (None in labels), len(labels)), cells.amounts.dtype)
        matrix[cells.codes[0], cells.codes[1]] = cells.amounts
        return labels, normalized(matrix, normalize, zero_division)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.to_numpy(), dtype)

    def to_arrow(self) -> pa.Table:
        """The filled cells: true, predicted, count and, where there are weights, weight."""
        import pyarrow as pa

        from streamcm.inputs.arrow import to_arrow, values_to_arrow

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

        from streamcm.inputs.arrow import to_arrow, values_to_arrow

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
        """The total under `{(true, predicted): cost}`, or a matrix in the order of `labels`.

        No answer costs as much as its class's dearest error, unless `(true, None)` has a cost.
        """
        frozen = self.snapshot()
        if isinstance(costs, Mapping):
            named = dict(zip(costs, _finite_costs(list(costs.values())).tolist(), strict=True))
            amounts = [frozen[cell] * price for cell, price in named.items()]  # which checks them
            unpriced = prices_of_no_answer(named).items()
            return math.fsum([*amounts, *(frozen[cell] * price for cell, price in unpriced)])
        labels, cells = frozen.labels, frozen._cells()[1]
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

        question, z = ask(metric, average, beta), normal_quantile(level)
        frozen = self.snapshot()
        counts, (classes, cells) = frozen._counts, frozen._cells()
        chosen = None if labels is None else chosen_classes(labels, "labels")
        value = frozen._answer(metric, label, average or "binary", beta, None, chosen)  # type: ignore[arg-type]
        if math.isnan(value) or not len(cells) or counts.left_out[AWAITING_LABEL]:
            return Interval(math.nan, math.nan)
        code = counts.chosen_code(question, label)
        place = -1 if code < 0 else int(counts.positions(classes)[code])
        if counts.decayed:  # only the events that still weigh something are evidence
            cells = cells[cells.amounts > FADED]
        matrices = Matrices(cells.as_one_group(), counts.rules, classes, chosen)
        return matrices.interval(question, place, z, seed).only()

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


def prices_of_no_answer(prices: Mapping[tuple[Any, Any], float]) -> dict[tuple[Any, None], float]:
    """For each true class that has none: its highest price, so that not answering saves nothing."""
    highest: dict[tuple[Any, None], float] = {}
    for (true, _), price in prices.items():
        if (true, None) not in prices:
            highest[true, None] = max(price, highest.get((true, None), 0.0))
    return highest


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


def _finite_costs(costs: Any) -> Array:
    prices, _ = as_numbers(costs)
    if not (finite := np.isfinite(prices)).all():
        raise InputError(f"a cost must be a finite number, not {shown(costs[finite.argmin()])}")
    return prices


def _how_many(k: int) -> int:
    if not isinstance(k, int | np.integer) or k < 0:
        raise InputError(f"k must be a whole number, 0 or more, not {shown(k)}")
    return int(k)
