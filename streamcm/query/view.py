"""A table's counts at one moment, chosen by time and slice, to be read outside its lock."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.axes.slices import as_slice
from streamcm.counting.cells import Cells
from streamcm.counting.codes.vocabulary import MISSING
from streamcm.counting.entries import Entries
from streamcm.counting.holder import Held, Holder, held, holding
from streamcm.counting.marks import DEFAULTED, UNOBSERVED, marked
from streamcm.counting.rows import AWAITING_LABEL, COLUMN, PANE, ROW, SLICE
from streamcm.counting.table import Table
from streamcm.errors import InputError, shown
from streamcm.inputs.columns import is_scalar
from streamcm.inputs.labels import Spelling, composed, listed
from streamcm.inputs.spellings import (
    any_spelled,
    as_spelling,
    comparable,
    meaning_of,
    resolved_slices,
)
from streamcm.inputs.times.reader import TimeReader
from streamcm.inputs.times.windows import Window, iso
from streamcm.kinds.reading import Reading
from streamcm.query.completeness import incomplete_panes, incomplete_text, without_panes
from streamcm.query.unknowns import Unknowns


class View:
    """Hold the lock until `freeze`."""

    def __init__(self, table: Table, start: int | None = None, end: int | None = None):
        self.settings, self.horizon = table.settings, table.panes.horizon
        self.start, self.end, self.label_status = start, end, table.label_status
        self.starts = table.panes.starts()
        self.in_range = np.ones(len(self.starts), bool)
        if start is not None:
            self.in_range &= self.starts >= start
        if end is not None:
            self.in_range &= self.starts < end
        self.slice_count, self._slices = len(table.slices), table.slices.values()
        self.reading = table.reading()
        self.incomplete_panes = incomplete_panes(table, self.reading.rows)
        self.unknowns = Unknowns(self.settings, self.label_status, self.reading, _all_cells(table))

    def freeze(self, table: Table, panes: Array | None = None) -> View:
        """Take the cells of the marked panes, by default all in range."""
        panes = self.in_range if panes is None else panes
        self.cells = table.frozen(None if panes.all() else np.flatnonzero(panes))
        return self

    def measuring(self, metrics: Any, per_class: bool, average_over: Any = None) -> list[str]:
        """Check the metrics, and choose the classes of their averages. Returns their names."""
        is_many = isinstance(metrics, Iterable) and not isinstance(metrics, str)
        asked = None if metrics is None else list(dict.fromkeys(metrics if is_many else [metrics]))
        names = self.reading.check(asked, per_class)
        if average_over is not None:
            self.reading = self.reading.averaging_over(average_over, names, per_class)
        return names

    def slice_values(self, name: str) -> list[Any]:
        """A column's value in each slice."""
        return resolved_slices(self._stored(name))

    def _stored(self, name: str) -> list[Any]:
        by = self.settings.by
        if name not in by:
            kept = (
                f"its slices are by {listed(by)}" if by else "it has none: give by= when counting"
            )
            raise InputError(f"the monitor has no slices by {shown(name)}; {kept}")
        return self._slices[by.index(name)]

    def chosen_slices(self, where: Mapping[str, Any] | None) -> Array:
        """Which slices have, in each named column, the value or one of the values given."""
        chosen = np.ones(self.slice_count, bool)
        if where is not None and not isinstance(where, Mapping):
            raise InputError(f"where must map slice columns to values, not {shown(where)}")
        for name, wanted in (where or {}).items():
            values = self.slice_values(name)
            wanted = [wanted] if is_scalar(wanted) else wanted
            wanted = [v if isinstance(v, Spelling) else as_slice(v) for v in wanted]
            wanted = [composed(v) if isinstance(v, str) else v for v in wanted]
            if any_spelled(wanted) or any_spelled(self._stored(name)):
                is_text = any(isinstance(value, str) for value in values)
                is_text &= not all(isinstance(meaning_of(v), int | None) for v in values)
                values, wanted = ([_loosely(v, is_text) for v in part] for part in (values, wanted))
            else:
                _check_kinds(name, values, wanted)
            chosen &= np.fromiter(map(set(wanted).__contains__, values), bool, len(values))
        return chosen

    def _everywhere(self, slices: Array) -> Iterator[Entries]:
        """The labelled cells of these slices as (row, column), as they are read."""
        reading, panes = self.reading, np.zeros(len(self.starts), np.int32)
        for part in self.cells.chunks():
            part = part.mapped(panes, slices, reading.rows, reading.columns).counted()
            yield part.at(part.codes[ROW], part.codes[COLUMN])

    def unanswered(self) -> int:
        """How many events count as misses for want of a prediction."""
        parts = self._everywhere(np.zeros(self.slice_count, np.int32))
        return sum(map(self.reading.unanswered_in, parts))

    def alone(self, where: Mapping[str, Any] | None) -> Table:
        """The chosen slices together, as an accumulator's table."""
        total = Cells(*self.reading.sizes)
        slices = self.chosen_slices(where).astype(np.int32) - 1
        for part in self._everywhere(slices):
            total.add(part)
        cells = total.entries()
        is_unfounded = self.unknowns.are_unfounded(cells)
        if is_unfounded.any() and self.settings.probabilities:
            # The cells of an event's probabilities do not say which class was predicted.
            founded = marked(cells, DEFAULTED, has_it=False)
        else:
            founded = cells[~is_unfounded]
        table = self.reading.alone(founded)
        if is_unfounded.any():
            events = cells.events[self.reading.whole_events(cells.codes[0])].sum()
            table.left_out[UNOBSERVED] = int(events) - table.events
        for part in self.cells.chunks() if self.label_status is not None or self.unknowns else ():
            part = part[slices[part.codes[SLICE]] == 0]
            is_open = np.isin(part.codes[PANE], self.incomplete_panes)
            for reason, cells in ("unlabelled", part[~is_open]), (AWAITING_LABEL, part[is_open]):
                lacking = self.reading.unreadable(cells)
                table.left_out[reason] += lacking["missing_label"]
                table.left_out[UNOBSERVED] += lacking[UNOBSERVED]
        return table


def _all_cells(table: Table) -> Iterator[Entries]:
    """A generator, so that they are frozen only if somebody reads them."""
    yield from table.frozen().chunks()


def complete_part(state: Held, start: Any = None, end: Any = None) -> tuple[Held, str | None]:
    """A state without its windows whose labels are incomplete, and a sentence on those in range."""
    window = state.settings.window
    with held(state) as table:
        if table.label_status is None:
            return state, None
        view = View(table, *time_range(table, start, end, window))
        panes = view.incomplete_panes
        rest = without_panes(table, panes) if len(panes) else None
    note = incomplete_text(view.starts[panes[view.in_range[panes]]], window)
    return state if rest is None else holding(type(state), rest), note


def unreadable(counts: Table) -> Counter[str]:
    """Events that are in the cells, but lack their truth or turned out to be unusable."""
    reading, reasons = counts.reading(), Counter[str]()
    if (reading.rows < 0).any() or (reading.columns < 0).any():
        for part in counts.frozen().chunks():
            reasons += reading.unreadable(part)
            if counts.label_status is None:  # nothing says that a label is to come for these
                part = marked(part[reading.rows[part.codes[ROW]] == MISSING], UNOBSERVED, False)
                empty = reading.unanswered_in(
                    part.at(part.codes[ROW], reading.columns[part.codes[COLUMN]])
                )
                reasons.update(missing_label=-empty, missing_prediction=empty)
    return reasons


def time_range(
    counts: Table, start: Any, end: Any, window: Window | None
) -> tuple[int | None, int | None]:
    first, last = boundary(counts, start, "start", window), boundary(counts, end, "end", window)
    if first is not None and last is not None and first > last:
        raise InputError("start is after end")
    return first, last


def boundary(counts: Table, time: Any, name: str, window: Window | None) -> int | None:
    """One end of a range, which must be where one of the window's panes begins."""
    settings = counts.settings
    if time is None:
        return None
    if window is None:
        raise InputError(f"{name}= needs windows of time, and this monitor has none")
    # Whoever asks for a day of a Berlin monitor means Berlin's; the data's format is no matter.
    zone = window.tz if window.tz != "UTC" else settings.input_tz
    is_number = not isinstance(time, str) and settings.time_reader.pattern is None
    try:
        instant = TimeReader(zone, settings.time_format if is_number else None).one(time)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    if instant is None:
        raise InputError(f"{name}: {shown(time)} is not a time")
    horizon = counts.panes.horizon
    if horizon is not None and instant < horizon:
        raise InputError(
            f"{name}={iso(instant, window.tz)} is in the windows that keep={settings.keep!r} has "
            f"folded together; the nearest valid time is {iso(horizon, window.tz)}"
        )
    (before,), (after,) = window.panes([instant])
    if instant != before:
        raise InputError(
            f"{name}={iso(instant, window.tz)} falls inside a pane of {window.every}; the nearest "
            f"valid times are {iso(before, window.tz)} and {iso(after, window.tz)}"
        )
    return instant


def _loosely(value: Any, is_text: bool) -> Any:
    spelled = as_spelling(value)
    if spelled is None or not spelled.text:
        return None
    return composed(spelled.text) if is_text else comparable(spelled)


def _check_kinds(name: str, values: Sequence[Any], wanted: Sequence[Any]) -> None:
    held = next((value for value in values if value is not None), None)
    for value in wanted:
        if None not in (held, value) and isinstance(held, str) != isinstance(value, str):
            raise InputError(
                f"where gives {shown(value)} for {shown(name)}, whose values are like {shown(held)}"
            )


def reading_of(state: Holder) -> Reading:
    with held(state) as table:
        return table.reading()
