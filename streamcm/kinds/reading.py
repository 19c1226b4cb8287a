"""How a table's cells are read: each kind has a `Reading`, which measures many groups at once."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from streamcm.arrays import Array, looked_up
from streamcm.counting.class_rules import ClassRules, chosen_classes
from streamcm.counting.codes.vocabulary import BAD, MISSING
from streamcm.counting.entries import Entries
from streamcm.counting.kind import Kind, predicted_in
from streamcm.counting.marks import UNOBSERVED
from streamcm.counting.table import Table
from streamcm.errors import InputError, shown
from streamcm.inputs.labels import listed
from streamcm.inputs.spellings import Named, as_spelling
from streamcm.metrics.intervals import Bounds
from streamcm.metrics.question import is_average

if TYPE_CHECKING:
    from streamcm.kinds.claims import Claims
    from streamcm.kinds.labels import MatrixReading


class Measured(NamedTuple):
    """Rows of results: the group of each, its events and their weight, and its metrics."""

    groups: Array
    n: Array
    total_weight: Array
    metrics: dict[str, Array]
    unanswered: Array
    classes: Array | None = None  # each row's place in `Reading.labels`, in rows for each class

    def keys(self, classes: int, groups: Array | None = None) -> Array:
        """For each row, a number that sorts by its group or its group's key, then by class."""
        keys = self.groups.astype(np.int64) if groups is None else groups[self.groups]
        return keys if self.classes is None else keys * classes + self.classes

    def values_at(self, keys: Array, classes: int) -> dict[str, Array]:
        """The metrics under these of `keys`, with NaN where there is no such row."""
        own = self.keys(classes)
        return {name: looked_up(own, each, keys, np.nan) for name, each in self.metrics.items()}


def stray_cause(value: Any) -> str:
    return (
        f"{shown(value)} is a stray among classes that are whole numbers. If it is a class, name "
        "them all with labels= (--labels); bad_rows='skip' (--skip-bad-rows) leaves its rows out"
    )


def with_interval(columns: dict[str, Array], name: str, bounds: Bounds) -> None:
    columns[f"{name}_low"], columns[f"{name}_high"] = bounds.low, bounds.high
    columns["sparse"] = bounds.sparse | columns.get("sparse", False)


class Reading(ABC):
    """The outcomes as they stand at one moment, with their spellings resolved."""

    labels: list[Any]
    # Each stored code's place for reading; MISSING if it turned out to spell that, BAD if a stray.
    rows: Array
    columns: Array
    sizes: tuple[int, int]
    losses: tuple[str, ...] = ()  # the metrics of scores that are means over events
    over: list[Any] | None = None  # the classes of every average, if they were chosen

    def averaging_over(self, chosen: Any, metrics: Sequence[str], per_class: bool) -> Self:
        """A reading whose averages, and rows for each class, are of these classes alone."""
        if not (per_class or any(map(is_average, metrics))):
            raise InputError(
                "average_over= (--average-over) chooses the classes of an average, so ask for "
                "one, such as micro_f1 or macro_f1"
            )
        return self.with_classes(Named(self.labels).found(chosen_classes(chosen, "average_over")))

    def with_classes(self, over: list[Any] | None) -> Self:
        twin = copy.copy(self)
        twin.over = over
        return twin

    def strays(self, rows: Sequence[Any], columns: Sequence[Any]) -> list[tuple[int, Any]]:
        """Those of `Kind.values` that make bad rows, each after its side: 0 for the truth."""
        sides = enumerate([(self.rows, rows), (self.columns, columns)])
        return [
            (side, predicted_in(values[c]))
            for side, (own, values) in sides
            for c in np.flatnonzero(own == BAD).tolist()
        ]

    def unreadable(self, cells: Entries) -> Counter[str]:
        """The events of cells that are stored but not counted. Their last axes are ours."""
        rows, columns = self.rows[cells.codes[-2]], self.columns[cells.codes[-1]]
        is_bad = (rows == BAD) | (columns == BAD)
        is_unlabelled = (rows == MISSING) & (columns >= 0)
        unobserved = round(cells.sum(UNOBSERVED)[is_unlabelled].sum())
        return Counter(
            bad_row=int(cells.events[is_bad].sum()),
            missing_prediction=int(cells.events[(columns == MISSING) & ~is_bad].sum()),
            missing_label=int(cells.events[is_unlabelled].sum()) - unobserved,
            unobserved=unobserved,
        )

    @abstractmethod
    def check(self, metrics: Sequence[str] | None, per_class: bool) -> list[str]:
        """The metrics' names, the usual ones for None. Raises if they cannot be answered."""

    @abstractmethod
    def measure(
        self, cells: Entries, metrics: Sequence[str], per_class: bool, z: float | None = None
    ) -> Measured:
        """`cells` are (group, row, column) in that order, with groups from 0 and no gaps.

        With `z`, each metric gets the columns of an interval of so many standard errors.
        """

    def classes_seen(self) -> tuple[set[Any], set[Any]]:
        """The true and the predicted classes, as far as each event has just one."""
        return set(), set()

    def check_positive_occurs(self, rules: ClassRules) -> None:
        """In a finished count, two other classes and none of the positive mean a misspelling."""
        classes = sorted(set.union(*self.classes_seen()))
        is_absent = rules.positive is not None and rules.labels is None and len(classes) > 1
        if is_absent and Named(classes).place(as_spelling(rules.positive)) is None:
            raise InputError(
                f"the positive class {shown(rules.positive)} never occurs; the classes are "
                f"{listed(classes)}. If that is right, name them all with labels= (--labels)"
            )

    def as_matrix(self, wanted: str) -> tuple[MatrixReading, Array, Array]:
        """The reading of one predicted class an event, with the class of each row and column."""
        raise InputError(f"{wanted} needs one class an event, not sets of labels")

    def claims(self, classes: Sequence[Any] = ()) -> Claims:
        """What unlabelled events may turn out to be: one of our classes, or of these."""
        raise InputError("an estimate needs one class an event, not sets of labels")

    def pairs(self, cells: Entries, wanted: str = "") -> Entries:
        """Groups of cells as (group, true class, predicted class), which may repeat."""
        _, true, predicted = self.as_matrix(wanted)
        groups, rows, columns = cells.codes
        return cells.with_weights_only().at(groups, true[rows], predicted[columns]).counted()

    def unanswered_in(self, cells: Entries) -> int:
        """The events of resolved cells that have no answer."""
        return int(cells.events[cells.codes[-1] == self.sizes[1] - 1].sum())

    def whole_events(self, rows: Array) -> Array:
        """Which of the cells in these rows count each event once."""
        return np.ones(len(rows), bool)

    def design_effect(self, cells: Entries, metric: str) -> float:
        """How much more one group's metric varies than if its cells were drawn apart."""
        return 1.0

    @abstractmethod
    def alone(self, cells: Entries) -> Table:
        """One group's cells as an accumulator's table."""


def table_of(kind: Kind, rows: Sequence[Any], columns: Sequence[Any], cells: Entries) -> Table:
    """An accumulator's table of these cells, whose last two axes point into the values."""
    table = Table(kind)
    with table.growing():
        codes = kind.adopt(rows, columns)
    table.add_entries(Entries(cells.codes[-2:], cells.counts, cells.sums).mapped(*codes))
    return table
