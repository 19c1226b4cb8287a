"""The only holder of counts: cells by pane, slice, row and column, and the tally of other rows.

An accumulator's table is `is_alone`. It has one pane and one slice, and may have a retention.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from streamcm.arrays import Array, viewed
from streamcm.counting.activity import Activity, ValueEvents
from streamcm.counting.axes.panes import Panes
from streamcm.counting.axes.slices import Slices
from streamcm.counting.cells import Cells, FrozenCells, check_room
from streamcm.counting.codes.vocabulary import MISSING
from streamcm.counting.entries import Entries
from streamcm.counting.kind import Kind
from streamcm.counting.live.log import BITS, MASK, Log
from streamcm.counting.marks import SAMPLING_WEIGHT, marks_of
from streamcm.counting.retention.ledgers import DecayLedger, Kept, LastLedger, Ledger
from streamcm.counting.retention.windows import Decay, Last
from streamcm.counting.rows import (
    COLUMN,
    NO_TIME,
    PANE,
    ROW,
    SKIPPED,
    SLICE,
    Rows,
    reason_for,
    tally_of,
)
from streamcm.counting.settings import Settings
from streamcm.errors import InputError, RowError, place_of
from streamcm.inputs.columns import Column, check_lengths
from streamcm.inputs.numbers import as_numbers, as_weight, bad_weight, bad_weights
from streamcm.runtime.interrupts import uninterrupted

if TYPE_CHECKING:
    from streamcm.counting.label_status import LabelStatus
    from streamcm.kinds.reading import Reading

_MISSING = "missing_prediction", "missing_label"  # which an accumulator does not tell apart


@dataclass(frozen=True)
class Export:
    """Counts with what each of their codes stands for: all that a merge or a save needs."""

    settings: Settings
    horizon: int | None
    starts: Array
    slices: list[list[Any]]
    rows: Sequence[Any]
    columns: Sequence[Any]
    cells: FrozenCells
    left_out: Counter[str]
    events: int
    label_status: LabelStatus | None
    like_days: int
    kept: Kept


class Checked(NamedTuple):
    """One event, as a `Log` takes it."""

    keys: list[int]
    weight: float
    time: int
    numbers: Sequence[float]


class Table:
    """Not thread-safe: its owner holds the lock."""

    label_status: LabelStatus | None = None  # where labels were joined by id
    # The events whose times may be a spreadsheet's. One share of a file cannot tell.
    like_days = 0
    is_share = True
    _activity: Activity | None = None
    _by_value: ValueEvents | None = None
    _panes_when_folded = 0
    _expired_at = 0, -1  # so many panes and events

    def __init__(self, kind: Kind) -> None:
        self.kind = kind
        self.settings = settings = kind.settings
        self.panes = Panes(settings.window)
        self.slices = Slices(settings.by, settings.max_slices, settings.bad_rows == "skip")
        self._vocabularies = [*self.slices.vocabularies, *kind.vocabularies]
        self._first_axis = ROW if settings.is_alone else PANE
        self.ledger = _ledger(settings.retention, self._sizes(), kind)
        self.left_out: Counter[str] = Counter()

    def like(self, settings: Settings | None = None) -> Table:
        """An empty table of this kind."""
        return Table(type(self.kind)(settings or self.settings))

    # Counting.

    @uninterrupted
    def add(self, columns: Mapping[str, Column], untyped: Collection[str] | None = None) -> None:
        """Count a batch, or raise and change nothing. A file's names its `untyped` columns."""
        if size := check_lengths(columns):
            rows = Rows(columns, size, untyped or (), self.settings.bad_rows == "skip")
            self.add_rows(rows, from_file=untyped is not None)

    def add_rows(self, rows: Rows, times: object = None, *, from_file: bool = False) -> None:
        """As `add`, for a caller that holds Ctrl-C back. `times` are for decay by time."""
        with self.growing() as lengths:
            like_days = self.panes.encode(rows, self.settings, from_file)
            if like_days and not (self.is_share or self.events):
                from streamcm.inputs.times.days import days_or_seconds

                raise days_or_seconds(place_of(self.settings.time or ""))
            left_out = self.encode(rows)
            size = rows.codes.shape[1] if rows.repeats is None else int(rows.repeats.sum())
            counted, moments = size - left_out.total(), self.ledger.moments(times, rows)
            named = self.kind.spread(rows)
            if counted < size and self._lengths() != lengths:
                self._forget_unused_values(rows, named, lengths)
        self._count(rows, counted, moments)
        if left_out:
            self.left_out.update(left_out)
        self.like_days += counted * like_days

    def encode(self, rows: Rows) -> Counter[str]:
        """All but the panes, inside `growing`. Returns the rows to leave out, by reason."""
        self.slices.encode(rows)
        self.kind.encode(rows)
        if (name := self.settings.weight) is not None:
            weights, causes = as_numbers(rows.columns[name], text=True)
            if (bad := bad_weights(weights)) is not None:
                rows.refuse(bad, place_of(name), lambda r: causes.get(r) or bad_weight(weights[r]))
            rows.weights = weights if bad is None else np.where(bad, 0.0, weights)
        rows.marks = marks_of(rows, self.settings)
        left_out = rows.left_out()
        if self.settings.is_alone and (missing := sum(left_out.pop(r, 0) for r in _MISSING)):
            if self.settings.rules.missing == "raise":
                row = next(
                    r
                    for r in np.flatnonzero(~rows.counted()).tolist()
                    if reason_for(rows.codes[:, r].tolist()) in _MISSING
                )
                place, hint = self._missing(rows.codes.item(ROW, row))
                raise RowError(hint, row, place)
            left_out["missing"] = missing
        return left_out

    def one(
        self, values: Mapping[str, Any], weight: float = 1.0, t: object = None
    ) -> Checked | str:
        """One event, ready for the log; or the reason to leave it out. Nothing is counted."""
        settings, lengths = self.settings, self._lengths()
        try:
            time: int | None = 0
            if settings.window is not None:
                time = self._read(values, settings.time, settings.time_reader.one)
            slice_code = self.slices.one(values) if settings.by else 0
            rows, columns, numbers = self.kind.one(values)
            if settings.weight is not None:
                weight = self._read(values, settings.weight, _as_weight)
            row, column = rows[-1], columns[-1]
            if (
                min(slice_code, row, column) >= 0
                and time is not None
                and _BAD not in (time, weight)
            ):
                if t is not None or settings.retention:
                    time = self.ledger.moment(t)
                keys = [
                    (slice_code << BITS | r) << BITS | c for r, c in zip(rows, columns, strict=True)
                ]
                return Checked(keys, weight, time, numbers)
            faults = [NO_TIME * (time is None), SKIPPED * (_BAD in (time, weight))]
            reason = reason_for([slice_code, row, column, *faults])
            if settings.is_alone and reason in _MISSING:
                if settings.rules.missing == "raise":
                    raise InputError(": ".join(self._missing(row)))
                reason = "missing"
        except BaseException:
            self._truncate(lengths)
            raise
        self.take_back(lengths)
        return reason

    def _read(self, values: Mapping[str, Any], name: str | None, convert: Any) -> Any:
        try:
            return convert(values[name or ""])
        except InputError as error:
            from streamcm.inputs.times.reader import TimeSettingError

            if self.settings.bad_rows == "skip" and not isinstance(error, TimeSettingError):
                return _BAD
            raise InputError(f"{place_of(name or '')}: {error}") from None

    def _missing(self, row: int) -> tuple[str, str]:
        """The argument that lacks its value, and what to do about that."""
        side = int(row >= 0)
        return self.settings.columns[side], self.kind.missing_hints[side]

    def rows_of(self, log: Log) -> Rows:
        """A log's events, in the first pane."""
        keys = viewed(log.keys, np.int64)[: log.used]
        rows = Rows({}, len(keys), (), False)
        if self.settings.by:
            np.right_shift(keys, 2 * BITS, out=rows.codes[SLICE], casting="unsafe")
        np.bitwise_and(keys >> BITS, MASK, out=rows.codes[ROW], casting="unsafe")
        np.bitwise_and(keys, MASK, out=rows.codes[COLUMN], casting="unsafe")
        if log.is_weighted or self.settings.weight is not None:
            rows.weights = viewed(log.weights)[: log.used]
        if self.settings.sampling_weight is not None:
            rows.marks = {SAMPLING_WEIGHT: np.ones(len(keys))}
        if log.width:
            rows.numbers = viewed(log.numbers).reshape(-1, log.width)[: log.used]
        return rows

    def add_log(self, log: Log) -> None:
        rows, moments = self.rows_of(log), None
        marks = self.kind.counts_events(rows.codes[ROW])
        if log.is_timed:
            moments = viewed(log.times, np.int64)[: log.used]
            if self.settings.window is not None:
                with self.growing():
                    self.panes.locate(moments, rows.codes[PANE])
            moments = moments if marks is None else moments[marks]
        self.reserve()
        self._count(rows, log.used if marks is None else int(marks.sum()), moments)

    def _count(self, rows: Rows, events: int, moments: Array | None) -> None:
        parts = map(self._own_axes, self.kind.cells_of(rows))
        if self.settings.retention is not None:
            self.ledger.add_events(parts, moments)
            return
        for part in parts:
            self.add_entries(part, 0)
        self.ledger.n += events

    def _own_axes(self, cells: Entries) -> Entries:
        codes = cells.codes[self._first_axis - 4 :]
        return Entries(codes, cells.counts, cells.sums)

    def add_entries(self, entries: Entries, events: int | None = None) -> None:
        """Add cells under our codes, for which there is room. Not under a retention."""
        once = self.kind.events_in
        events = int(once(entries).counted().events.sum()) if events is None else events
        self.ledger.cells.add(self._own_axes(entries))
        self.ledger.n += events
        if self._activity is not None:
            self._activity.note(once(entries))
        if self._by_value is not None:
            self._by_value.note(entries)

    def add_square(self, codes: list[int], block: Array, events: int) -> None:
        """Add plain counts among distinct classes, to an accumulator's table of labels."""
        self.reserve()
        self.ledger.cells.add_square(codes, block, events)
        self.ledger.n += events

    # Axes that grow.

    @contextmanager
    def growing(self) -> Iterator[list[int]]:
        """Panes, slices and classes may join inside. If that fails, they are all forgotten."""
        lengths = self._lengths()
        try:
            yield lengths
            self.reserve()
        except BaseException:
            self._truncate(lengths)
            raise

    def reserve(self) -> None:
        self.ledger.reserve(*self._sizes())

    def take_back(self, lengths: list[int]) -> None:
        """Forget any values that joined since `growing` gave these lengths."""
        if self._lengths() != lengths:
            self._truncate(lengths)

    def _sizes(self) -> tuple[int, ...]:
        inner = self.kind.sizes
        return inner if self._first_axis else (len(self.panes), len(self.slices), *inner)

    def _lengths(self) -> list[int]:
        return [len(each.values) for each in (self.panes.vocabulary, *self._vocabularies)]

    def _truncate(self, lengths: list[int]) -> None:
        vocabularies = self.panes.vocabulary, *self._vocabularies
        for vocabulary, length in zip(vocabularies, lengths, strict=True):
            vocabulary.truncate(length)
        for axis in (self.panes, self.slices, self.kind):
            axis.forget()

    def _forget_unused_values(self, rows: Rows, named: Array, lengths: list[int]) -> None:
        """A row that is left out must bring no class or slice: it could change what others mean."""
        codes, is_counted = rows.codes, rows.counted()
        codes[:, ~is_counted] = MISSING
        self.panes.drop_unused(lengths[PANE], codes[PANE])
        lengths = [len(self.panes), *lengths[1:]]
        if self._lengths() == lengths:
            return
        slices, (true, predicted) = self.slices.values(), self.kind.values()
        self._truncate(lengths)
        if not is_counted.any():
            return
        used = [np.flatnonzero(np.bincount(axis[is_counted])) for axis in codes[SLICE:]]
        used[1] = np.union1d(used[1], named)

        def chosen(values: Sequence[Any], axis: int) -> list[Any]:
            return [values[code] for code in used[axis - SLICE].tolist()]

        new_codes = (
            self.slices.adopt([chosen(column, SLICE) for column in slices]),
            *self.kind.adopt(chosen(true, ROW), chosen(predicted, COLUMN)),
        )
        for axis, old, new in zip(codes[SLICE:], used, new_codes, strict=True):
            table = np.full(old[-1] + 2, MISSING, np.int32)
            table[old] = new
            axis[:] = table[axis]

    # Reading.

    @property
    def events(self) -> int:
        """In the cells, unlabelled ones included."""
        return self.ledger.n

    @property
    def is_untouched(self) -> bool:
        return not (self.events or self.left_out or self._activity)

    def tally(self, unreadable: Mapping[str, int] | None = None) -> dict[str, int]:
        """The rows received, those counted, and the rest by reason. Some may be in the cells."""
        reasons = self.left_out + Counter(unreadable) + Counter(expired=self.ledger.expired)
        return tally_of(self.events - sum((unreadable or {}).values()), reasons)

    def frozen(self, panes: Array | None = None) -> FrozenCells:
        """The cells of all panes or of these, with their present weights."""
        return self.ledger.present(panes).with_axes(4)

    def reading(self) -> Reading:
        return self.kind.reading(self._events_by_value)

    def _events_by_value(self, cells: FrozenCells | None = None) -> tuple[Array, Array]:
        by_value = self._by_value or ValueEvents((cells or self.ledger.cells.frozen()).chunks())
        if not self.settings.is_alone:  # whose events never leave
            self._by_value = by_value
        return by_value.of(self.kind.sizes)

    def activity(self) -> Activity:
        if self._activity is None:
            self._activity = Activity()
            for part in self.frozen().chunks():
                self._activity.note(self.kind.events_in(part))
        self._activity.reserve(len(self.panes))
        return self._activity

    def latest_pane(self, *, expires: bool = False) -> int | None:
        """The start of the pane in which the stream's clock stands."""
        from streamcm.counting.retention import expiry

        panes, events = self.panes, self.activity().events[: len(self.panes)]
        return expiry.pane_of_clock(
            self.settings, panes.starts(), events, panes.horizon, expires=expires
        )

    def check_not_day_numbers(self) -> None:
        if 0 < self.like_days == self.events:
            from streamcm.inputs.times.days import days_or_seconds

            raise days_or_seconds(place_of(self.settings.time or ""))

    # Merging.

    def export(self, *, windowed: bool = True, in_use: bool = False) -> Export:
        """Without the window, it has the present weights. It may have only the classes `in_use`."""
        kind, kept = self.kind, self.ledger.kept(windowed)
        cells = self.frozen() if kept.cells is None else None
        events = partial(self._events_by_value, cells)
        rows, columns = kind.values_in_use(events) if in_use else kind.values()
        is_plain = windowed or self.settings.retention is None
        return Export(
            settings=self.settings if is_plain else replace(self.settings, retention=None),
            horizon=self.panes.horizon,
            starts=self.panes.starts(),
            slices=self.slices.values(),
            rows=rows,
            columns=columns,
            cells=NO_CELLS if cells is None else cells,
            left_out=self.left_out.copy(),
            events=self.events,
            label_status=self.label_status,
            like_days=self.like_days,
            kept=kept,
        )

    def filled_from(self, export: Export) -> Table:
        """A new table of this kind that holds just these counts, whatever their retention."""
        twin = self.like(export.settings)
        twin._take(export)
        twin.is_share = False
        return twin

    @uninterrupted
    def absorb(self, other: Export) -> None:
        settings = self.settings.merged(other.settings, self.left_out, other.left_out)
        check_room(self.events + other.events)
        is_unmarked = _has_unmarked_defaults(self) or _has_unmarked_defaults(other)
        self._take(other)
        self.settings = self.kind.settings = settings
        if is_unmarked and self.label_status and not settings.is_inherited:
            # Readers then show no count of defaults, which would be too low.
            self.label_status = replace(self.label_status, default=None)

    def _take(self, other: Export) -> None:
        with self.growing():
            slices = self.slices.adopt(other.slices)
            inner = self.kind.adopt(other.rows, other.columns)
        if self.settings.is_alone:
            parts = [self._own_axes(part).mapped(*inner) for part in other.cells.chunks()]
            self.ledger.restore(other.kept.mapped(*inner), parts, other.events)
        else:
            self._take_panes(other, slices, *inner)
        if other.left_out:
            self.left_out.update(other.left_out)

    def _take_panes(self, other: Export, *codes: Array) -> None:
        if other.horizon is not None and len(other.cells.only(np.zeros(1, np.int64))):
            self.fold_before(other.horizon)  # what it has folded cannot be told apart again
        with self.growing():
            panes = self.panes.adopt(other.starts, fold=False)
        for part in other.cells.chunks():
            self.add_entries(part.mapped(panes, *codes), 0)
        if self.panes.is_early(other.starts).any():
            self.fold_again()
        self.ledger.n += other.events
        self.like_days += other.like_days
        if other.label_status is not None:
            ours = self.label_status
            self.label_status = other.label_status if ours is None else ours + other.label_status

    # Letting old panes go, under keep=.

    def expire(self, *, exactly: bool = True) -> None:
        """That passes over every cell, so unless it must be exact it waits for several panes."""
        panes, events = self._expired_at
        if self.settings.keep is None or self.events == events:
            return
        if exactly or len(self.panes) > 1.125 * panes + 2:
            from streamcm.counting.retention import expiry

            filled = self.panes.starts()[self.activity().events[: len(self.panes)] > 0]
            clock = self.latest_pane(expires=True)
            self._move_horizon(expiry.horizon_of(self.settings, filled, clock))
            self.hold_expiry()

    def hold_expiry(self) -> None:
        """Nothing expires until these counts change."""
        self._expired_at = len(self.panes), self.events

    def fold_before(self, horizon: int) -> None:
        """Fold the panes that start before `horizon` into the timeless one."""
        if self.panes.horizon is None or horizon > self.panes.horizon:
            self._fold(horizon)

    def fold_again(self) -> None:
        """Call after panes before the horizon were adopted unfolded."""
        if self.panes.horizon is not None:
            self._fold(self.panes.horizon)

    def _move_horizon(self, horizon: int | None) -> None:
        """As `fold_before`, but it goes back too while nothing is lost: the clock was wrong."""
        panes = self.panes
        panes.sealed |= panes.horizon is not None and bool(self.activity().events[0])
        if panes.sealed or panes.horizon is None:
            if horizon is not None:
                self.fold_before(horizon)
        elif horizon != panes.horizon or len(panes) > self._panes_when_folded:
            self._fold(horizon)

    @uninterrupted
    def _fold(self, horizon: int | None) -> None:
        from streamcm.counting.retention.baseline_panes import folded

        starts, panes = self.panes.starts(), Panes(self.settings.window, horizon)
        if horizon is None:  # no pane moves, and the timeless one stays empty
            panes.adopt(starts)
            self.panes = panes
            return
        activity = self.activity()
        before, sizes = activity.events[: len(starts)], self._sizes()[SLICE:]
        self.ledger.replace(folded(self.frozen(), starts, before, panes, sizes))
        self.panes, self._panes_when_folded = panes, len(panes)
        codes = np.array([panes.vocabulary.codes.get(at, 0) for at in starts.tolist()], np.int32)
        activity.fold(codes, len(panes))


_BAD = -(2**63)  # neither a time nor a weight
NO_CELLS = Cells(1, 1, 1, 1).frozen()


def _has_unmarked_defaults(counts: Table | Export) -> bool:
    """As 0.1.0 counted them."""
    status = counts.label_status
    if status is None or not status.predictions.get("defaulted"):
        return False
    return counts.settings.is_inherited or status.default is None


def _as_weight(value: object) -> float:
    return as_weight(value, text=True)


def _ledger(retention: Last | Decay | None, sizes: tuple[int, ...], kind: Kind) -> Ledger:
    if retention is None:
        return Ledger(sizes, kind.counts_events)
    if isinstance(retention, Last):
        return LastLedger(sizes, kind.counts_events, retention)
    from streamcm.counting.retention.timed_ledger import TimedLedger

    return (TimedLedger if retention.by_time else DecayLedger)(sizes, kind.counts_events, retention)
