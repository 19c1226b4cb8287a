"""What every public state shares: merging, copying and saving; and what those that count do."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import streamcm
from streamcm.counting import reverting
from streamcm.counting.holder import Holder, held, holding
from streamcm.counting.live.log import BITS, LONGEST, MASK, Log
from streamcm.counting.retention.windows import Decay, Last
from streamcm.counting.rows import Rows
from streamcm.counting.table import Checked, Export, Table
from streamcm.errors import InputError, shown
from streamcm.inputs.columns import Column
from streamcm.inputs.labels import can_be_a_key
from streamcm.inputs.numbers import as_weight, weights_of
from streamcm.query.whole import Whole
from streamcm.runtime.interrupts import uninterrupted
from streamcm.runtime.threads import HAS_GIL

_MOST_NUMBERS = 1 << 15  # in one log


class State(Holder):
    """Counts that add. Snapshots are states; so are accumulators and monitors."""

    _saved_as: ClassVar[str]

    def _export(self, **options: bool) -> Export:
        with held(self) as table:
            return table.export(**options)

    def _copy(self) -> Self:
        return holding(type(self), self._table.filled_from(self._export(in_use=True)))

    def _absorb(self, other: object) -> None:
        """Add another state's counts, or raise and change nothing."""
        export = self._alike(other)._export()
        with held(self, exactly=False) as table:
            self._changed()
            table.absorb(export)
            table.expire(exactly=False)

    def _alike(self, other: object) -> State:
        """Two monitors are told apart by their settings."""
        if isinstance(other, State) and other.settings.is_alone == self.settings.is_alone:
            is_same_kind = type(other._table.kind) is type(self._table.kind)
            if is_same_kind or not self.settings.is_alone:
                return other
        raise InputError(f"cannot merge a {type(self).__name__} with a {type(other).__name__}")

    def _changed(self) -> None:
        """Forget what was worked out from the table. Hold the lock."""

    def __add__(self, other: State) -> Self:
        if not isinstance(other, State):
            return NotImplemented
        total = self._copy()
        total._absorb(other)
        return total

    def __radd__(self, other: int) -> Self:
        # sum() starts from 0.
        return self._copy() if type(other) is int and other == 0 else NotImplemented

    def __copy__(self) -> Self:
        return self._copy()

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self._copy()

    def __reduce__(self) -> tuple[object, ...]:
        # A pickle names only the public loader, so that the classes are free to move.
        return streamcm.load, (self.to_bytes(),)

    def to_bytes(self) -> bytes:
        """The saved form, which `streamcm.load` reads."""
        from streamcm.codec.tables import to_bytes

        return to_bytes(self._table, self._export(in_use=True), self._saved_as)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the state to a file. If that fails, an older file there stays whole."""
        from streamcm.runtime.atomic import replacing

        data = self.to_bytes()
        with replacing(path) as file:
            file.write(data)


class Single(State):
    """A state that has no windows of time or slices, and so reads as one group."""

    _known: Whole | None = None

    def _changed(self) -> None:
        self._known = None

    def _whole(self) -> Whole:
        with self._lock:
            table = self._settled()
            known = self._known = self._known or Whole(table)
            return known

    def _frozen(self) -> Table:
        """The present counts, without the window."""
        return self._table.filled_from(self._export(windowed=False, in_use=True))

    @property
    def n(self) -> int:
        """The number of events."""
        with held(self) as table:
            return table.events

    @property
    def total_weight(self) -> float:
        """The weighted or decayed sum of the events."""
        whole = self._whole()
        return float(whole.cells.amounts[whole.reading.whole_events(whole.cells.codes[1])].sum())

    @property
    def weighted(self) -> bool:
        """Whether the cells hold weights rather than plain counts."""
        with held(self) as table:
            return table.ledger.cells.weighted

    @property
    def unanswered(self) -> int:
        """How many of the events have no usable prediction, and count as misses."""
        whole = self._whole()
        return whole.reading.unanswered_in(whole.cells)

    @property
    def tally(self) -> dict[str, int]:
        """The events received, those counted now, and the rest by reason."""
        with held(self) as table:
            return table.tally()

    @property
    def window(self) -> Last | Decay | None:
        return self.settings.retention


class Frozen(Single):
    """A snapshot."""

    def __init__(self, *arguments: object) -> None:
        raise TypeError(f"a {type(self).__name__} comes from an accumulator's snapshot()")

    def snapshot(self) -> Self:
        return self


class LiveState(State):
    """A state that changes in place. Its single events wait in a log until they are read."""

    _known: Whole | None
    _log: Log
    _rows: dict[object, int]
    _columns: dict[object, int]

    def _start(self, table: Table) -> None:
        super()._start(table)
        self._rows, self._columns = {}, {}
        self._log = self._new_log(1)

    def merge(self, other: State) -> Self:
        """Add another state's counts to this one, matching classes by value."""
        self._absorb(other)
        return self

    def __iadd__(self, other: State) -> Self:
        return self.merge(other)

    def _new_log(self, room: int) -> Log:
        settings, width = self.settings, self._table.kind.width
        by_time = isinstance(settings.retention, Decay) and settings.retention.by_time
        return Log(room, width, by_time or settings.window is not None)

    def _settled(self, *, exactly: bool = True) -> Table:
        if self._log.used:
            self._empty_log()
        return super()._settled(exactly=exactly)

    def _make_room(self, needed: int) -> None:
        """A log grows with the run of events that nobody reads, and is then counted."""
        log = self._log
        longest = min(LONGEST, _MOST_NUMBERS // max(log.width, 1))
        if log.used and log.used + needed > longest:
            self._empty_log()
            self._table.expire(exactly=False)
        log = self._log
        if log.used + needed > log.room:
            log.grow(max(min(8 * len(log.keys) + 24, longest), len(log.keys), log.used + needed))

    @uninterrupted
    def _empty_log(self) -> None:
        log = self._next_log()
        if log.used:
            self._changed()
            self._table.add_log(log)

    def _next_log(self) -> Log:
        """Returns the closed one."""
        log = self._log
        log.close()
        self._log = self._new_log(max(log.used, 1))
        return log

    def _log_event(self, table: Table, values: Mapping[str, Any], weight: float, t: object) -> None:
        """Check an event, and learn its values for the quick way. Hold the lock."""
        event = table.one(values, weight, t)
        if isinstance(event, str):
            table.left_out[event] += 1
            self._known = None  # it has the tally
            return
        self._learn(values, event)
        while not self._log.add_event(*event):
            self._make_room(len(event.keys))

    def _learn(self, values: Mapping[str, Any], event: Checked) -> None:
        true, key = values[self.settings.true], event.keys[-1]
        if HAS_GIL and can_be_a_key(true) and not (self._log.is_timed and self.settings.is_alone):
            self._rows[true] = key & MASK << BITS


class Accumulator(LiveState, Single):
    """Counts events that come as arguments: a truth, a prediction, a weight and perhaps a time."""

    def advance(self, t: object) -> None:
        """Under decay by time, let the clock run on to `t`, however far that is."""
        with held(self) as table:
            self._changed()
            table.ledger.run_on_to(t)

    def _values(self, y_true: object, guess: object) -> dict[str, Any]:
        true, predicted = self.settings.columns
        return {true: y_true, predicted: guess}

    def _add_checked(self, y_true: object, guess: object, w: object, t: object) -> None:
        values, weight = self._values(y_true, guess), as_weight(w)
        with self._lock:
            self._log_event(self._table, values, weight, t)

    def _rows_of(self, y_true: Column, guesses: Column, w: object) -> Rows:
        true, predicted = self.settings.columns
        columns = {true: y_true, predicted: guesses}
        weights, rows = weights_of(w, columns), Rows(columns, len(y_true), (), False)
        rows.weights = weights
        return rows

    @uninterrupted
    def _add_rows(self, rows: Rows, t: object) -> None:
        with self._lock:
            table = self._settled()
            self._changed()
            if rows.codes.size:
                table.add_rows(rows, t)

    @uninterrupted
    def _revert(self, y_true: object, guess: object, w: object) -> None:
        values, weight = self._values(y_true, guess), as_weight(w)
        with held(self) as table, table.growing():
            reverting.check_revertible(table)
            self._changed()
            if isinstance(event := table.one(values, weight), str):
                reverting.take_left_out(table, event)
                return
            (log := self._new_log(len(event.keys))).add_event(*event)
            cells = table.kind.cells_of(table.rows_of(log))
            reverting.take_back(table, cells, weight, f"true {shown(y_true)}, with {shown(guess)}")
