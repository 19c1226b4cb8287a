"""All of an accumulator's table as one group, and that group as a confusion matrix."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from streamcm.arrays import Array, ratio
from streamcm.counting.class_rules import ClassRules
from streamcm.counting.entries import WEIGHT, Entries
from streamcm.counting.holder import Holder, held
from streamcm.counting.marks import UNOBSERVED
from streamcm.counting.retention.ledgers import FADED
from streamcm.counting.rows import COLUMN, ROW
from streamcm.counting.table import Table
from streamcm.errors import InputError, shown
from streamcm.inputs.labels import Label
from streamcm.kinds.reading import Reading
from streamcm.metrics.margins import Margins, class_totals
from streamcm.metrics.names import metric_named
from streamcm.metrics.question import Question

if TYPE_CHECKING:
    from streamcm.kinds.groups.label_sets import LabelSetGroups

Normalize = Literal["true", "pred", "all"] | None
MOST_DENSE_CLASSES = 20_000
_NEGLIGIBLE = 0.01  # unobserved events, as a share of those that a metric rests on


class Whole:
    """`cells` are (0, row, column) in order, as `reading` reads them. Neither ever changes."""

    def __init__(self, table: Table) -> None:
        self.reading: Reading = table.reading()
        self.tally, self._has_scores = table.tally(), table.settings.score is not None
        self.decayed, self._frozen = table.ledger.decayed, table.frozen()

    @cached_property
    def cells(self) -> Entries:
        """Sorting them takes several times their memory, and a read of the labels needs none."""
        cells, reading = self._frozen.entries(), self.reading
        if self.decayed and 0 < cells.amounts.sum() < FADED:
            cells = cells.scaled(0.0)
        rows, columns = reading.rows[cells.codes[ROW]], reading.columns[cells.codes[COLUMN]]
        order = (rows.astype(np.int64) << 32 | columns).argsort(kind="stable")
        return cells.at(cells.codes[0], rows, columns)[order]

    @classmethod
    def of(cls, state: Holder) -> Whole:
        with held(state) as table:
            return cls(table)

    def beside(self, table: Table) -> Table:
        """Give another table of the same events our tally of the rest."""
        reasons = {k: n for k, n in self.tally.items() if k not in ("received", "counted")}
        table.ledger.expired = reasons.pop("expired", 0)
        table.left_out.update(reasons)
        return table

    def leaves_open(self, metric: str) -> bool:
        """Whether unobserved events could move it. Only their number is known, not their cells."""
        if not (unobserved := self.tally.get(UNOBSERVED, 0)):
            return False
        if WEIGHT in self.cells.sums or metric_named(metric).is_count:
            return True
        if metric in ("accuracy", "error_rate"):
            return unobserved > _NEGLIGIBLE * self.tally["counted"]
        cells = self.cells if self._has_scores else self.reading.pairs(self.cells)
        sides, size = cells.codes[1 : 2 if self._has_scores else 3], self.reading.sizes[0]
        events = np.array([np.bincount(side, cells.events, size)[:size] for side in sides])
        events = events[:, events.any(axis=0)]
        return bool(events.shape[1] < 2 or unobserved > _NEGLIGIBLE * events.min())

    def unless_open(self, metric: str, values: Any) -> Any:
        return values * math.nan if self.leaves_open(metric) else values

    def check_known(self, metric: str, wanted: str) -> None:
        if self.leaves_open(metric):
            raise InputError(
                f"{wanted} would rest on outcomes that nobody saw: {self.tally[UNOBSERVED]:,} of "
                "the events are unobserved. Use only a period or a slice whose events were "
                "let through, whatever the model said"
            )

    @cached_property
    def evidence(self) -> Entries:
        """Under decay, only the events that still weigh something."""
        return self.cells[self.cells.amounts > FADED] if self.decayed else self.cells

    @cached_property
    def matrix(self) -> Matrix:
        """Of a table of labels."""
        rules = self.reading.as_matrix("")[0].rules
        return Matrix(
            rules, self.reading.labels, self.cells.at(*self.cells.codes[1:]), self.decayed
        )

    @cached_property
    def sets(self) -> LabelSetGroups:
        """Of a table of label sets."""
        groups: LabelSetGroups = self.reading.groups(self.cells)  # type: ignore[attr-defined]
        return groups


class Matrix:
    """`columns` are the labels, and then None if an event has no answer."""

    def __init__(
        self, rules: ClassRules, labels: list[Label], cells: Entries, decayed: bool
    ) -> None:
        self.rules, self.labels, self.cells, self._decayed = rules, labels, cells, decayed
        self.unanswered = int(cells.events[cells.codes[1] == len(labels)].sum())
        self.columns: list[Any] = [*labels, None] if self.unanswered else labels

    @cached_property
    def places(self) -> dict[Label, int]:
        return {label: place for place, label in enumerate(self.labels)}

    def place(self, value: object) -> int:
        """That of a class that a reader names, or -1 if it has not come."""
        known = self.labels[0] if self.labels else None
        return self.places.get(self.rules.label_of(value, known), -1)

    def place_for(self, question: Question, label: object) -> int:
        """That of the class that a question is about, or -1."""
        if not question.needs_class:
            if label is not None:
                raise InputError(f"{question.name} is not about one class, so it takes no label=")
            return -1
        if label is not None:
            return self.place(label)
        if self.rules.like_positive(self.labels):
            occurring = np.unique(self.cells.codes).tolist()
            self.rules.check_positive_among([self.columns[place] for place in occurring])
        return self.places.get(self.rules.positive_among(self.labels, question.name), -1)

    @cached_property
    def margins(self) -> Margins:
        """For each label, and then for no answer."""
        (true, predicted), slots = self.cells.codes, len(self.labels) + 1
        events = amounts = class_totals(true, predicted, self.cells.events, slots)
        if self.cells.sums:
            amounts = class_totals(true, predicted, self.cells.amounts, slots)
        if self._decayed:
            events = amounts = amounts * (amounts.sum(axis=0) >= FADED)
        averaged: Any = events.any(axis=0)
        averaged[[-1, *(self.places[c] for c in self.rules.ignore if c in self.places)]] = False
        return Margins(amounts[0], amounts[1], amounts[2], averaged)

    def margins_of(self, places: Sequence[int] | None = None) -> Margins:
        """Of all labels; or of some, which join averages even if absent, at -1."""
        every, chosen = (
            self.margins,
            np.arange(len(self.labels)) if places is None else np.array(places),
        )
        parts = every.tp, every.fp, every.fn, every.averaged
        margins = Margins(*(np.append(part, part.dtype.type(0))[chosen] for part in parts))
        margins.tn = np.append(every.tn, every.total)[chosen]
        margins.averaged |= places is not None
        return margins

    def grid(self, normalize: Normalize = None, zero_division: float = math.nan) -> Array:
        """A row for each label, and a column for each of `columns`."""
        if len(self.columns) > MOST_DENSE_CLASSES:
            raise InputError(
                f"{len(self.columns):,} classes are more than the limit of {MOST_DENSE_CLASSES:,} "
                "for a dense matrix; to_arrow() gives the filled cells"
            )
        grid = np.zeros((len(self.labels), len(self.columns)), self.cells.amounts.dtype)
        grid[self.cells.codes[0], self.cells.codes[1]] = self.cells.amounts
        return normalized(grid, normalize, zero_division)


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
