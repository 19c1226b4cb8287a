"""A question about windows and slices, and the groups of cells that answer it.

Results, alerts, explanations and the page all read these groups.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from streamcm.arrays import Array, run_starts, spans
from streamcm.counting.cells import Cells, FrozenCells
from streamcm.counting.codes.vocabulary import MISSING
from streamcm.counting.entries import Entries
from streamcm.counting.holder import Holder, held
from streamcm.counting.marks import DEFAULTED, UNOBSERVED, marked
from streamcm.counting.rows import COLUMN, PANE, ROW, SLICE
from streamcm.counting.settings import as_window, column_names
from streamcm.errors import InputError
from streamcm.inputs.times.windows import Window
from streamcm.kinds.reading import Measured
from streamcm.query.sliding import moving_sums, rows_of
from streamcm.query.view import View, time_range
from streamcm.query.window_plan import WindowPlan

OWN_WINDOW: Any = object()
MOST_ROWS = 20_000_000  # of results in which one pane is part of many windows
_CELLS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Query:
    """The fields are as for `Monitor.results`, but for the last three.

    changed_since:  only the windows with events that came after this `Grouped.revision`.
    with_baselines: the early windows that `keep=` holds for alerts are windows like any other.
    with_history:   the view has the cells of all panes, which estimates learn from.
    """

    window: Window | str | None = OWN_WINDOW
    by: str | Iterable[str] | None = None
    start: Any = None
    end: Any = None
    where: Mapping[str, Any] | None = None
    cumulative: bool = False
    changed_since: int | None = None
    with_baselines: bool = False
    with_history: bool = False

    def of(self, state: Holder) -> Grouped:
        own, revision = state.settings.window, 0
        # A bare length is in the zone of the monitor's own window.
        cut = own if self.window is OWN_WINDOW else as_window(self.window, own.tz if own else "UTC")
        with held(state) as table:
            view = View(
                table, *time_range(table, self.start, self.end, cut if cut and own else own)
            )
            plan = WindowPlan(
                view, cut, cumulative=self.cumulative, with_baselines=self.with_baselines
            )
            if self.changed_since is not None:
                activity = table.activity()
                revision = activity.revision
                if self.changed_since >= 0:
                    plan.show_only_those_with(
                        activity.changed_at[: len(view.starts)] > self.changed_since
                    )
            view.freeze(table, (plan.first >= 0) | self.with_history)
        by = view.settings.by if self.by is None else column_names(self.by, "by")
        return Grouped(view, plan, SliceGroups(view, by, self.where), revision)


class SliceGroups:
    """Slices rolled up to some of their columns, in sorted order with empty values last."""

    def __init__(self, view: View, by: Sequence[str], where: Mapping[str, Any] | None) -> None:
        from streamcm.inputs.arrow import values_to_arrow

        columns = [view.slice_values(name) for name in by]
        keys = list(zip(*columns, strict=True)) if columns else [()] * view.slice_count
        groups = sorted(set(keys), key=lambda key: [(value is None, value) for value in key])
        places = {key: place for place, key in enumerate(groups)}
        self.count = len(groups)
        self.of_slice = np.array([places[key] for key in keys], np.int32)
        self.of_slice[~view.chosen_slices(where)] = -1
        self.columns = {
            name: values_to_arrow([key[place] for key in groups]) for place, name in enumerate(by)
        }


class Part(NamedTuple):
    """Some groups: each one's window and slice, and their (group, row, column) cells."""

    windows: Array
    slices: Array
    cells: Entries

    def marked(self, mark: str, has_it: bool = True) -> Part:
        return Part(self.windows, self.slices, marked(self.cells, mark, has_it))


class Grouped:
    """A group for each window of the plan and slice that has events. They come in no set order."""

    def __init__(
        self, view: View, plan: WindowPlan, slices: SliceGroups, revision: int = 0
    ) -> None:
        self.view, self.plan, self.slices, self.revision = view, plan, slices, revision

    def keys(self, part: Part) -> Array:
        """For each group, a number that sorts by window and then by slice."""
        keys: Array = part.windows.astype(np.int64) * self.slices.count + part.slices
        return keys

    def labelled(
        self, *, in_order: bool = True, sums: Sequence[str] | None = None
    ) -> Iterator[Part]:
        """`in_order` sorts each group's cells. `sums` are those needed besides the weights."""
        reading, sums = self.view.reading, None if sums is None else [*sums, DEFAULTED]
        return self.parts(
            self.view.cells, reading.rows, reading.columns, reading.sizes, in_order, sums
        )

    def measure(
        self, part: Part, metrics: Sequence[str], per_class: bool, z: float | None = None
    ) -> Measured:
        """A `labelled` part, with NaN for what outcomes that nobody saw leave open."""
        reading, unknowns, cells = self.view.reading, self.view.unknowns, part.cells
        rows = reading.measure(cells, metrics, per_class, z)
        gaps: dict[str, Array] = {}
        if unknowns:
            (keys, unseen), own = self.unobserved, self.keys(part)
            groups, places = spans(keys.searchsorted(own), keys.searchsorted(own, "right"))
            unseen = unseen[places].at(groups, *unseen.codes[1:, places])
            gaps = unknowns.left_open(reading, cells, unseen, metrics, rows)
        if z is not None and (unknowns or unknowns.counts_defaults):
            is_unsound = np.isin(rows.groups, unknowns.only_defaults(cells))
            for name in metrics:
                gaps[f"{name}_low"] = gaps[f"{name}_high"] = is_unsound | gaps.get(name, False)
        for name, is_gap in gaps.items():
            rows.metrics[name] = np.where(is_gap, np.nan, rows.metrics[name])
        return rows

    @cached_property
    def unobserved(self) -> tuple[Array, Entries]:
        """The predictions so marked that have no label, `by_key`."""
        view, reading = self.view, self.view.reading
        if view.settings.unobserved is None:
            return self.by_key([])
        rows, sizes = (reading.rows == MISSING).astype(np.int32) - 1, (1, reading.sizes[1])
        parts = self.parts(view.cells, rows, reading.columns, sizes)
        return self.by_key(part.marked(UNOBSERVED) for part in parts)

    def by_key(self, parts: Iterable[Part]) -> tuple[Array, Entries]:
        """The ascending key of each cell's group, and the cells in that order."""
        nothing = np.empty(0, np.int32)
        parts = [Part(nothing, nothing, Entries.none(3)), *parts]
        keys = np.concatenate([self.keys(part)[part.cells.codes[0]] for part in parts])
        order = keys.argsort(kind="stable")
        return keys[order], Entries.joined([part.cells for part in parts])[order]

    def everything(self) -> Iterator[Part]:
        """With the unlabelled predictions in a row after the last."""
        reading = self.view.reading
        rows = np.where(reading.rows == MISSING, reading.sizes[0], reading.rows)
        return self.parts(
            self.view.cells, rows, reading.columns, (reading.sizes[0] + 1, reading.sizes[1])
        )

    def unlabelled(self, predicted: Array, panes: Array | None = None) -> Iterator[Part]:
        """In one row, by the `predicted` class of each column. Of these panes, or of all."""
        reading, cells = self.view.reading, self.view.cells
        rows = (reading.rows == MISSING).astype(np.int32) - 1
        columns = np.append(predicted, np.int32(-1))[reading.columns.clip(min=-1)]
        sizes = 1, int(predicted.max(initial=0)) + 1
        return self.parts(
            cells if panes is None else cells.only(panes), rows, columns, sizes, sums=[UNOBSERVED]
        )

    def check_size(self, per_class: bool) -> None:
        """Other results have no more rows than the table has cells, but these can have."""
        plan, reading = self.plan, self.view.reading
        classes = len(reading.labels) if per_class else 1
        if plan.span == 1 or int(plan.shown.sum()) * self.slices.count * classes <= MOST_ROWS:
            return
        tables = plan.first, self.slices.of_slice, reading.rows if per_class else 0 * reading.rows
        series = Cells(self.slices.count, reading.sizes[0] + 1, len(plan.starts))
        for part in self.view.cells.chunks():
            windows, slices, rows, _ = part.mapped(*tables).codes
            series.add(Entries(np.array([slices, rows, windows])))
        if (rows := sum(rows_of(part, plan) for part in series.frozen().chunks(2))) > MOST_ROWS:
            raise InputError(
                f"this result would have {rows:,} rows, and the limit is {MOST_ROWS:,}. Ask for "
                "fewer slices (by=, where=), longer steps (window=, --every) or a shorter range"
            )

    def parts(
        self,
        cells: FrozenCells,
        rows: Array,
        columns: Array,
        sizes: tuple[int, int],
        in_order: bool = True,
        sums: Sequence[str] | None = None,
    ) -> Iterator[Part]:
        """Any cells on the view's axes, with a new code for each row and each column."""
        plan, cells = self.plan, cells if sums is None else cells.with_sums(sums)
        tables = plan.first, self.slices.of_slice, rows, columns
        if (
            in_order
            or plan.span > 1
            or any(np.bincount(t[t >= 0]).max(initial=0) > 1 for t in tables)
        ):
            parts = self._added_up(cells, tables, sizes)
        else:  # no two cells meet, so they can be read as they are stored
            parts = (part.mapped(*tables).counted() for part in cells.chunks(whole_axes=2))
        for part in filter(len, parts):
            starts = run_starts(part.codes[PANE], part.codes[SLICE])
            group = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(part)))
            grouped = part.at(group, part.codes[ROW], part.codes[COLUMN])
            yield Part(part.codes[PANE, starts], part.codes[SLICE, starts], grouped)

    def _added_up(
        self, cells: FrozenCells, tables: Sequence[Array], sizes: tuple[int, int]
    ) -> Iterator[Entries]:
        """A run of whole blocks of windows at a time, so that memory follows the run."""
        plan = self.plan
        panes = np.flatnonzero(plan.first >= 0)
        blocks = plan.first[panes] // plan.span
        filled = np.bincount(blocks, cells.sizes(panes), -(-len(plan.starts) // plan.span))
        edges = run_starts(filled.cumsum() // _CELLS_AT_ONCE).tolist()
        for run in map(range, edges, [*edges[1:], len(filled)]):
            # A sliding window reaches back into the block before its own.
            is_needed = (blocks >= run.start - (plan.span > 1)) & (blocks < run.stop)
            total = Cells(len(plan.starts), self.slices.count, *sizes)
            for part in cells.only(panes[is_needed]).chunks():
                total.add(part.mapped(*tables).counted())
            if plan.span > 1:
                yield from moving_sums(total.entries(), plan, run)
            else:
                yield from total.frozen(np.flatnonzero(plan.shown)).chunks(whole_axes=2)
