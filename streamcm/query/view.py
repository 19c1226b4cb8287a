"""A monitor's counts at one moment, chosen by time and slice, to be read outside its lock."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from streamcm.accumulators.matrix_reads import AWAITING_LABEL
from streamcm.arrays import Array
from streamcm.counting.axes.slices import as_slice
from streamcm.counting.cells import Cells
from streamcm.counting.entries import Entries
from streamcm.counting.rows import COLUMN, PANE, ROW, SLICE
from streamcm.counting.table import Table
from streamcm.errors import InputError, shown
from streamcm.inputs.columns import is_scalar
from streamcm.inputs.labels import Spelling, composed, listed
from streamcm.inputs.spellings import any_spelled, as_spelling, comparable, resolved_slices
from streamcm.inputs.times.reader import TimeReader
from streamcm.inputs.times.windows import Window, iso
from streamcm.query.completeness import incomplete_panes

if TYPE_CHECKING:
    from streamcm.counting.kind import AnySnapshot


class View:
    def __init__(self, counts: Table, start: int | None = None, end: int | None = None):
        self.settings, self.horizon = counts.settings, counts.panes.horizon
        self.start, self.end, self.label_status = start, end, counts.label_status
        self.starts = counts.panes.starts()
        self.in_range = np.ones(len(self.starts), bool)
        if start is not None:
            self.in_range &= self.starts >= start
        if end is not None:
            self.in_range &= self.starts < end
        self.slice_count, self._slices = len(counts.slices), counts.slices.values()
        self.reading = counts.reading()
        self.incomplete_panes = incomplete_panes(counts, self.reading.rows)

    def freeze(self, counts: Table, panes: Array | None = None) -> View:
        """Take the cells of the marked panes, by default all in range. Hold the lock."""
        panes = self.in_range if panes is None else panes
        self.cells = counts.cells.frozen(None if panes.all() else np.flatnonzero(panes))
        return self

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
                is_text &= not all(
                    isinstance(comparable(as_spelling(v)), int | None) for v in values
                )
                values, wanted = ([_loosely(v, is_text) for v in part] for part in (values, wanted))
            else:
                _check_kinds(name, values, wanted)
            chosen &= np.fromiter(map(set(wanted).__contains__, values), bool, len(values))
        return chosen

    def resolved(self, panes: Array, slices: Array, only: Array | None = None) -> Iterator[Entries]:
        """The cells under other pane and slice codes, without those that get a negative one."""
        for part in (self.cells if only is None else self.cells.only(only)).chunks():
            yield part.mapped(panes, slices, self.reading.rows, self.reading.columns).counted()

    def snapshot(self, where: Mapping[str, Any] | None) -> AnySnapshot:
        total = Cells(*self.reading.sizes)
        slices = self.chosen_slices(where).astype(np.int32) - 1
        for part in self.resolved(np.zeros(len(self.starts), np.int32), slices):
            total.add(part.at(part.codes[ROW], part.codes[COLUMN]))
        snapshot = self.reading.snapshot(total.entries())
        if self.label_status is not None:
            counts: Any = snapshot._counts  # never those of label sets, which are not joined
            for part in self.cells.chunks():
                part = part[slices[part.codes[SLICE]] == 0]
                is_open = np.isin(part.codes[PANE], self.incomplete_panes)
                for reason, cells in (
                    ("unlabelled", part[~is_open]),
                    (AWAITING_LABEL, part[is_open]),
                ):
                    counts.left_out[reason] += self.reading.unreadable(cells)["missing_label"]
        return snapshot


def unanswered(view: View) -> int:
    """How many of a frozen view's events count as misses for want of a prediction."""
    everywhere = (np.zeros(size, np.int32) for size in (len(view.starts), view.slice_count))
    return sum(map(view.reading.unanswered_in, view.resolved(*everywhere)))


def unreadable(counts: Table) -> Counter[str]:
    """Events that are in the cells, but lack their truth or turned out to be unusable."""
    reading, reasons = counts.reading(), Counter[str]()
    if (reading.rows < 0).any() or (reading.columns < 0).any():
        for part in counts.cells.frozen().chunks():
            reasons += reading.unreadable(part)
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
