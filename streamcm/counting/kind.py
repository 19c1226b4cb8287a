"""What a table's two inner axes mean. Panes, slices and windows need to know no more than this."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.codes.vocabulary import MISSING, UNDECLARED, Vocabulary
from streamcm.counting.entries import Entries
from streamcm.counting.rows import Rows, ValueColumn
from streamcm.counting.settings import Settings

if TYPE_CHECKING:
    from streamcm.kinds.reading import Reading

# How many events have each row, and each column. Asking may cost a pass over the cells.
EventsByValue = Callable[[], tuple[Array, Array]]
# The rows and the columns of an event's cells, with the one that counts the event last, and its
# numbers. An event that is left out has one cell, with a negative code.
Event = tuple[list[int], list[int], Sequence[float]]
# For each saved cell, a place in a list of values.
Coded = tuple[Array, Sequence[Any]]


class SavedColumns(Protocol):
    """The named columns of a saved state. Each `read` raises ValueError for a damaged one."""

    def __contains__(self, name: str) -> bool: ...
    def write(self, name: str, numbers: Array, valid: Array | None = None) -> None: ...
    def write_coded(self, name: str, codes: Array, values: Sequence[Any]) -> None: ...
    def read(self, name: str, dtype: type[np.generic]) -> Array: ...
    def read_coded(self, name: str) -> Coded: ...
    def read_edges(self, name: str) -> Coded: ...


class Kind(ABC):
    """Turns an event's truth and prediction into cells, and says how they are read and saved."""

    truth: ValueColumn
    vocabularies: list[Vocabulary]  # all that grow with the events
    width = 0  # the numbers of one event, which `cells_of` turns into cells and sums
    plain_scores = 1.0, 0.0  # those from the first to the second need no check
    sum_names: tuple[str, ...] = ()  # that cells have besides weights
    blanks = 0  # events seen with neither a truth nor an answer
    missing_hints = ("the value is missing; missing='skip' leaves such events out",) * 2

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @property
    @abstractmethod
    def sizes(self) -> tuple[int, int]: ...

    @abstractmethod
    def one(self, values: Mapping[str, Any]) -> Event: ...

    @abstractmethod
    def encode(self, rows: Rows) -> None:
        """Check a batch, and fill in its rows, columns and numbers."""

    def spread(self, rows: Rows) -> Array:
        """Make `rows` those of cells, where each event has several. Returns rows to keep."""
        return np.empty(0, np.int32)

    def cells_of(self, rows: Rows) -> Iterator[Entries]:
        """In parts of bounded size. Under a window, event by event, as for `Event`."""
        yield Entries(rows.codes, rows.repeats, rows.sums())

    def counts_events(self, rows: Array) -> Array | None:
        """Marks the cells in these rows that count each event once; None if all do."""
        return None

    def events_in(self, cells: Entries) -> Entries:
        marks = self.counts_events(cells.codes[-2])
        return cells if marks is None else cells[marks]

    def keep_unanswered(self, codes: Array) -> None:
        """Give a column to each event without a usable prediction, even if it has no truth yet."""
        if self.settings.unanswered == "skip":
            return
        rows, columns = codes[-2:]
        is_miss = ((columns == MISSING) | (columns == UNDECLARED)) & (rows >= 0)
        if is_miss.any():
            columns[is_miss] = self.no_answer()
            self.blanks += int(np.count_nonzero(rows[is_miss] == self.no_truth()))

    def one_cell(self, row: int, column: int, numbers: Sequence[float] = ()) -> Event:
        """The same for one event."""
        if column < 0:
            self.keep_unanswered(codes := np.array([[row], [column]]))
            column = codes.item(1)
        return [row], [column], numbers

    def no_answer(self) -> int:
        """The column of such events."""
        raise NotImplementedError

    def is_plain(self, column: int) -> bool:
        """Whether the same truth and prediction will always give an event this one cell."""
        return False

    def no_truth(self) -> int:
        """The row of predictions that have no label, if there is one yet."""
        return self.truth.vocabulary.codes.get(None, MISSING)

    @abstractmethod
    def values(self) -> tuple[Sequence[Any], Sequence[Any]]:
        """What each code of the two axes stands for."""

    def values_in_use(self, events: EventsByValue) -> tuple[Sequence[Any], Sequence[Any]]:
        """With None for the classes that an accumulator no longer has."""
        return self.values()

    @abstractmethod
    def adopt(self, rows: Sequence[Any], columns: Sequence[Any]) -> tuple[Array, Array]:
        """Our codes for another table's `values`."""

    def forget(self) -> None:
        """Call when codes were taken back."""
        self.truth.forget()

    @abstractmethod
    def reading(self, events: EventsByValue) -> Reading: ...

    @abstractmethod
    def save(self, out: SavedColumns, rows: Coded, columns: Coded) -> None: ...

    @abstractmethod
    def load(self, saved: SavedColumns) -> tuple[Coded, Coded]: ...

    def check_loaded(self, cells: Entries) -> None:
        """Raise ValueError unless events could have given these cells."""
        if self.settings.is_alone and len(cells):
            truths, _ = self.values()
            used = [truths[row] for row in np.flatnonzero(np.bincount(cells.codes[-2])).tolist()]
            if None in used or {*used} & {*self.settings.rules.ignore}:
                raise ValueError("a true class is null or ignored")


def predicted_in(column: Any) -> Any:
    """The class that a column of predicted classes stands for, with a confidence or without."""
    return column[0] if isinstance(column, tuple) else column
