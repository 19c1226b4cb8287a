"""A state's cells by slice and window, unlabelled predictions included."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from streamcm.arrays import Array, run_starts
from streamcm.counting.cells import Cells
from streamcm.counting.entries import Entries
from streamcm.counting.holder import Holder
from streamcm.counting.marks import UNOBSERVED
from streamcm.errors import shown
from streamcm.inputs.spellings import as_spelling
from streamcm.inputs.times.windows import Window
from streamcm.query.grouped import Part, Query

_CELLS_AT_ONCE = 1 << 18


class History:
    """A row for each slice and window with events, in order of slice and then of time.

    Window 0 has no time: it holds what `keep=` folded, or all of a state without windows.
    """

    def __init__(
        self,
        state: Holder,
        window: Window | None,
        by: Sequence[str],
        where: Mapping[str, Any] | None = None,
        period: tuple[Any, Any] = (None, None),
    ) -> None:
        self.grouped = grouped = Query(window, by, *period, where, with_baselines=True).of(state)
        self.reading, self.horizon = grouped.view.reading, grouped.view.horizon
        self._unknowns = grouped.view.unknowns
        self.starts, self.ends = grouped.plan.starts, grouped.plan.ends
        self.columns = {name: values.to_pylist() for name, values in grouped.slices.columns.items()}
        self.slice_count = len(next(iter(self.columns.values()), [()]))
        nothing = np.empty(0, np.int32)
        parts = list(grouped.everything()) or [Part(nothing, nothing, Entries.none(3))]
        windows = np.concatenate([part.windows for part in parts])
        slices = np.concatenate([part.slices for part in parts])
        order = np.lexsort([windows, slices])
        self.windows, self.slices = windows[order], slices[order]
        # The cells stay in the order in which they came; each row knows where its own are.
        self._cells = Entries.joined([cells for _, _, cells in parts])
        sizes = np.concatenate([np.bincount(cells.codes[0]) for _, _, cells in parts])
        self._firsts, self._sizes = (sizes.cumsum() - sizes)[order], sizes[order]
        self._order = order

    def __len__(self) -> int:
        return len(self.slices)

    def keys(self, names: Iterable[str]) -> list[tuple[str | None, ...]]:
        """Each slice's values in these columns."""
        columns = [self.columns[name] for name in names]
        return list(map(spelled_key, zip(*columns, strict=True))) or [()] * self.slice_count

    @cached_property
    def events(self) -> Array:
        return self._by_row(self._whole_events)

    @cached_property
    def window_events(self) -> Array:
        return np.bincount(self.windows, self.events, len(self.starts)).astype(np.int64)

    @cached_property
    def labelled(self) -> Array:
        return self._by_row(self._whole_events * (self._cells.codes[1] < self.reading.sizes[0]))

    @cached_property
    def unobserved(self) -> Array:
        is_unlabelled = self._cells.codes[1] == self.reading.sizes[0]
        return self._by_row(self._cells.sum(UNOBSERVED) * is_unlabelled)

    def leaves_open(self, rows: Array, metric: str, *, pooled: bool = False) -> Array:
        """Whether outcomes that nobody saw leave it undefined in each of these labelled rows.

        Or in all together, if `pooled`: then only some need to have labels.
        """
        if not self._unknowns:
            return np.zeros(1 if pooled else len(rows), bool)
        self.reading.check([metric], False)
        cells = self.cells(rows, unlabelled=True)
        cells.codes[0] *= not pooled
        has_label = cells.codes[1] < self.reading.sizes[0]
        labelled, unlabelled = cells[has_label], cells[~has_label]
        groups = self.reading.measure(labelled, [], False)
        found = self._unknowns.left_open(self.reading, labelled, unlabelled, [metric], groups)
        return found[metric]

    @cached_property
    def _whole_events(self) -> Array:
        events: Array = self._cells.events * self.reading.whole_events(self._cells.codes[1])
        return events

    def cells(self, rows: Array, *, unlabelled: bool = False) -> Entries:
        """These rows' cells, as (place among `rows`, row, column)."""
        sizes = self._sizes[rows]
        places = (self._firsts[rows] - sizes.cumsum() + sizes).repeat(sizes)
        cells = self._cells[places + np.arange(len(places))]
        cells.codes[0] = np.arange(len(rows)).repeat(sizes)
        if unlabelled or (has_label := cells.codes[1] < self.reading.sizes[0]).all():
            return cells
        return cells[has_label]

    def batches(self, rows: Array) -> list[Array]:
        """The rows in runs with a bounded number of cells."""
        runs = run_starts(self._sizes[rows].cumsum() // _CELLS_AT_ONCE)
        return np.split(rows, runs[1:]) if len(rows) else []

    def pooled(self, rows: Array, groups: Array) -> Entries:
        """These rows' labelled cells added up, as (group, row, column)."""
        total = Cells(int(groups.max(initial=0)) + 1, *self.reading.sizes)
        total.add(self.cells(rows).mapped(groups))
        return total.entries()

    def _by_row(self, values: Array) -> Array:
        if not len(self):
            return values
        sums: Array = np.add.reduceat(values, np.sort(self._firsts))[self._order]
        return sums


def spelled_key(key: Iterable[object]) -> tuple[str | None, ...]:
    """A slice's values, alike whether they came typed or from a text file."""
    return tuple(None if part is None else part.text for part in map(as_spelling, key))


def prediction_text(label: object) -> str:
    return "no answer" if label is None else shown(label)


def slice_text(columns: Mapping[str, Sequence[object]], code: int) -> str:
    names = (name if name.isprintable() else shown(name) for name in columns)
    values = (values[code] for values in columns.values())
    texts = (
        shown(value if isinstance(value, str | int | None) else str(value)) for value in values
    )
    return ", ".join(map("{}={}".format, names, texts))
