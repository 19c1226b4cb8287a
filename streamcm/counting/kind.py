"""What a monitor's last two axes mean. Panes and slices need to know no more than this."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.class_rules import ClassRules, chosen_classes
from streamcm.counting.codes.vocabulary import (
    BAD,
    IGNORED,
    MISSING,
    UNDECLARED,
    Classes,
    Vocabulary,
)
from streamcm.counting.entries import Entries
from streamcm.counting.rows import Rows, ValueColumn
from streamcm.counting.settings import Settings
from streamcm.errors import InputError, shown
from streamcm.inputs.labels import Spelling, as_label, listed
from streamcm.inputs.spellings import Named, as_spelling
from streamcm.kinds.spelled_classes import EventsByValue
from streamcm.metrics.intervals import Bounds
from streamcm.metrics.question import is_average

if TYPE_CHECKING:
    from streamcm.accumulators.multilabel import MultilabelSnapshot
    from streamcm.accumulators.scores import ScoreSnapshot
    from streamcm.accumulators.snapshot import Snapshot
    from streamcm.monitoring.matrix_reading import MatrixReading

    AnySnapshot = Snapshot | ScoreSnapshot | MultilabelSnapshot

_MOST_FRACTIONS = 10_000


class Measured(NamedTuple):
    """Rows of results: the group of each, its events and their weight, and its metrics."""

    groups: Array
    n: Array
    total_weight: Array
    metrics: dict[str, Array]
    unanswered: Array
    classes: Array | None = None  # each row's place in `Reading.labels`, in rows for each class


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
    over: list[Any] | None = None  # the classes of every average, if they were chosen

    def averaging_over(self, chosen: Any, metrics: Sequence[str], per_class: bool) -> Self:
        """A reading whose averages, and rows for each class, are of these classes alone."""
        if not (per_class or any(map(is_average, metrics))):
            raise InputError(
                "average_over= (--average-over) chooses the classes of an average, so ask for "
                "one, such as micro_f1 or macro_f1"
            )
        twin = copy.copy(self)
        twin.over = Named(self.labels).found(chosen_classes(chosen, "average_over"))
        return twin

    def strays(self, rows: list[Any], columns: list[Any]) -> list[tuple[int, Any]]:
        """Those of `Kind.values` that make bad rows, each after its side: 0 for the truth."""
        sides = enumerate([(self.rows, rows), (self.columns, columns)])
        return [
            (side, values[c]) for side, (own, values) in sides for c in np.flatnonzero(own == BAD)
        ]

    def unreadable(self, cells: Entries) -> Counter[str]:
        """The events of cells that are stored but not counted. Their last axes are ours."""
        rows, columns = self.rows[cells.codes[-2]], self.columns[cells.codes[-1]]
        is_bad = (rows == BAD) | (columns == BAD)
        return Counter(
            bad_row=int(cells.events[is_bad].sum()),
            missing_prediction=int(cells.events[(columns == MISSING) & ~is_bad].sum()),
            missing_label=int(cells.events[(rows == MISSING) & (columns >= 0)].sum()),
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
    def snapshot(self, cells: Entries) -> AnySnapshot:
        """`cells` are (row, column)."""


class Kind(ABC):
    """Turns an event's truth and prediction into a row and a column."""

    settings: Settings
    truth: ValueColumn
    vocabularies: list[Vocabulary]
    # What a saved state calls the two axes, and the sums that cells have besides weights.
    row_name, column_name = "true", "predicted"
    sum_names: tuple[str, ...] = ()

    @property
    @abstractmethod
    def sizes(self) -> tuple[int, int]: ...

    @abstractmethod
    def one(self, values: Mapping[str, Any]) -> list[tuple[int, int]]:
        """The row and column of each cell of one event."""

    @abstractmethod
    def encode(self, rows: Rows) -> None:
        """Fill in the batch's rows and columns."""

    def keep_unanswered(self, codes: Array) -> None:
        """Give a column to each event without a usable prediction that has or awaits a truth."""
        if self.settings.unanswered == "skip":
            return
        rows, columns = codes[-2:]
        is_miss = ((columns == MISSING) | (columns == UNDECLARED)) & (rows >= 0)
        if not self.settings.is_joined:
            is_miss &= rows != self.truth.vocabulary.codes.get(None, MISSING)
        if is_miss.any():
            columns[is_miss] = self.no_answer()

    def one_cell(self, row: int, column: int) -> list[tuple[int, int]]:
        """The same for one event."""
        if column < 0:
            self.keep_unanswered(codes := np.array([[row], [column]]))
            column = codes.item(1)
        return [(row, column)]

    def no_answer(self) -> int:
        """The column of such events."""
        raise NotImplementedError

    def is_no_answer(self, column: int) -> bool:
        return False

    def cells_of(self, rows: Rows) -> Entries:
        """The cells of the batch just encoded."""
        return Entries(rows.codes, None, rows.sums)

    def events_in(self, cells: Entries) -> Entries:
        """The cells that count each event once."""
        return cells

    @abstractmethod
    def values(self) -> tuple[list[Any], list[Any]]:
        """What each code of the two axes stands for."""

    @abstractmethod
    def adopt(self, rows: list[Any], columns: list[Any]) -> tuple[Array, Array]:
        """Our codes for another state's `values`."""

    @abstractmethod
    def forget(self) -> None:
        """Call when codes were taken back."""

    @abstractmethod
    def reading(self, events: EventsByValue) -> Reading: ...


class ClassColumns:
    """Makes columns of classes that obey the settings and agree in kind."""

    def __init__(self, settings: Settings) -> None:
        rules = settings.rules
        self._declared = None if rules.labels is None else Named(rules.labels)
        self._ignored = Named(rules.ignore)
        self._positive = Named([] if rules.positive is None else [rules.positive])
        self._skip_bad = settings.bad_rows == "skip"
        self.all_classes = Classes()

    def column(
        self, name: str, *, is_truth: bool, check: Callable[[Any], None] | None = None
    ) -> ValueColumn:
        values = Vocabulary()
        code = partial(self._code, values, is_truth)
        return ValueColumn(name, values, as_label, code, self._skip_bad, check)

    def adopt(self, column: ValueColumn, values: list[Any]) -> Array:
        return np.array([self._join(column.vocabulary, value) for value in values], np.int32)

    def _code(self, values: Vocabulary, is_truth: bool, label: Any) -> int:
        if self._ignored.place(label) is not None:
            return IGNORED if is_truth else self._join(values, label)
        if label is not None and self._declared and self._declared.place(label) is None:
            if not (isinstance(label, Spelling) and label.says_missing):
                return UNDECLARED
            label = None
        # A prediction without its truth is kept: it says what still waits for a label.
        return MISSING if label is None and not is_truth else self._join(values, label)

    def _join(self, values: Vocabulary, label: Any) -> int:
        if label is not None:
            self._positive.place(label)  # refuses text against a number
            self.all_classes.code(label)
            if len(values) == _MOST_FRACTIONS and all(map(_is_probability, values.values)):
                raise InputError(
                    f"over {_MOST_FRACTIONS:,} classes are fractions such as {shown(label)}. If "
                    "they are scores, give them as score= (--score) with a threshold"
                )
        return values.code(label)


def _is_probability(value: Any) -> bool:
    """Or else what a column of them may also hold."""
    if not isinstance(value, Spelling):
        return value is None
    is_fraction = value.text.startswith(("0.", "0,", ".")) or "e-" in value.text.lower()
    return is_fraction or value.number in (0, 1) or value.says_missing
