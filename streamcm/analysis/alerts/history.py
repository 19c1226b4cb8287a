"""A state's cells by slice and window, unlabelled predictions included."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from streamcm.accumulators.matrix_reads import MatrixReads
from streamcm.accumulators.monitor import Monitor
from streamcm.accumulators.multilabel import MultilabelReads
from streamcm.accumulators.score_reads import ScoreReads
from streamcm.arrays import Array, run_starts
from streamcm.counting.axes.panes import TIMELESS
from streamcm.counting.cells import Cells
from streamcm.counting.codes.vocabulary import MISSING
from streamcm.counting.entries import Entries
from streamcm.counting.kind import Reading
from streamcm.errors import shown
from streamcm.inputs.spellings import as_spelling
from streamcm.inputs.times.windows import Window
from streamcm.kinds.sets import SetReading
from streamcm.monitoring.matrix_reading import MatrixReading
from streamcm.monitoring.score_reading import ScoreReading
from streamcm.query.results import SliceGroups, grouped_cells
from streamcm.query.view import View, time_range
from streamcm.query.window_plan import WindowPlan

_CELLS_AT_ONCE = 1 << 18

Comparable = Monitor | MatrixReads | ScoreReads | MultilabelReads


class History:
    """A row for each slice and window with events, in order of slice and then of time.

    Window 0 has no time: it holds what `keep=` folded, or all of a state without windows.
    """

    def __init__(
        self,
        reading: Reading,
        columns: dict[str, list[Any]],
        parts: Sequence[tuple[Array, Array, Entries]],
        plan: WindowPlan | None = None,
    ) -> None:
        self.reading, self.columns = reading, columns
        self.slice_count = len(next(iter(columns.values()), [()]))
        timeless = np.array([TIMELESS])
        self.starts, self.ends = (timeless, timeless) if plan is None else (plan.starts, plan.ends)
        self.horizon: int | None = None
        nothing = np.empty(0, np.int32)
        parts = parts or [(nothing, nothing, Entries.none(3))]
        windows, slices = (np.concatenate([part[axis] for part in parts]) for axis in (0, 1))
        order = slices.argsort(kind="stable")
        self.windows, self.slices = windows[order], slices[order]
        # The cells stay in the order in which they came; each row knows where its own are.
        self._cells = Entries.joined([cells for _, _, cells in parts])
        sizes = np.concatenate([np.bincount(cells.codes[0]) for _, _, cells in parts])
        self._firsts, self._sizes = (sizes.cumsum() - sizes)[order], sizes[order]
        self._order = order

    @classmethod
    def of(
        cls,
        state: Comparable,
        window: Window | None,
        by: Sequence[str],
        where: Mapping[str, Any] | None = None,
        period: tuple[Any, Any] = (None, None),
    ) -> History:
        if not isinstance(state, Monitor):
            reading, cells = _reading_of(state.snapshot())
            ordered, first = Cells(1, *reading.sizes), np.zeros(1, np.int32)
            ordered.add(cells.mapped(reading.rows, reading.columns).as_one_group())
            return cls(reading, {}, [(first, first, ordered.entries())] if len(cells) else [])
        with state._lock:
            counts = state._settled()
            view = View(counts, *time_range(counts, *period, state.settings.window)).freeze(counts)
        reading, horizon = view.reading, view.horizon
        view.horizon = None  # the windows kept for baselines lie before it
        view.reading = copy.copy(reading)
        view.reading.rows = np.where(reading.rows == MISSING, reading.sizes[0], reading.rows)
        view.reading.sizes = reading.sizes[0] + 1, reading.sizes[1]
        plan, groups = WindowPlan(view, window), SliceGroups(view, by, where)
        columns = {name: values.to_pylist() for name, values in groups.columns.items()}
        history = cls(reading, columns, list(grouped_cells(view, plan, groups)), plan)
        history.horizon = horizon
        return history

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


def _reading_of(frozen: Any) -> tuple[Reading, Entries]:
    """For a state without windows or slices: how to read it, and its (row, column) cells."""
    counts = frozen._counts
    if isinstance(frozen, ScoreReads):
        two, cells, _ = frozen._present()
        truths, bins = [two.negative, two.positive], counts.bins
        return ScoreReading(two.rules, truths, bins.edges, frozen.threshold, bins), cells
    if isinstance(frozen, MultilabelReads):
        labels, triples, cells = counts.contents()
        return SetReading(counts.rules, labels, triples), cells
    labels, cells = frozen.labels, frozen._cells()[1]
    codes = np.arange(len(labels) + 1, dtype=np.int32)
    return MatrixReading(counts.rules, labels, codes[:-1], codes), cells


def spelled_key(key: Iterable[Any]) -> tuple[str | None, ...]:
    """A slice's values, alike whether they came typed or from a text file."""
    return tuple(None if part is None else part.text for part in map(as_spelling, key))


def prediction_text(label: Any) -> str:
    return "no answer" if label is None else shown(label)


def slice_text(columns: Mapping[str, Sequence[Any]], code: int) -> str:
    names = (name if name.isprintable() else shown(name) for name in columns)
    values = (values[code] for values in columns.values())
    texts = (
        shown(value if isinstance(value, str | int | None) else str(value)) for value in values
    )
    return ", ".join(map("{}={}".format, names, texts))
