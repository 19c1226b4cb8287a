"""How single events and reverts get into the counts of a confusion matrix."""

from __future__ import annotations

from collections.abc import Sequence
from operator import add, itemgetter
from typing import Any

import numpy as np

from streamcm.accumulators.batches import Batches
from streamcm.accumulators.counters import Counter, Counters, empty_cell
from streamcm.accumulators.encoded_batches import MISSING_HINT, NO_ANSWER_HINT
from streamcm.accumulators.matrix_counts import MatrixCounts
from streamcm.accumulators.matrix_reads import MatrixReads
from streamcm.accumulators.tail import CLASS_MASK, LONGEST_TAIL, as_entries
from streamcm.counting.codes.vocabulary import CLASS_BITS, IGNORED, MISSING
from streamcm.counting.retention.ledgers import DecayLedger
from streamcm.counting.retention.timed_ledger import TimedLedger
from streamcm.counting.retention.windows import Last
from streamcm.errors import InputError
from streamcm.inputs.labels import can_be_a_key
from streamcm.inputs.numbers import HEAVIEST, as_number, as_weight
from streamcm.runtime.interrupts import uninterrupted
from streamcm.runtime.threads import HAS_GIL

_FEW_CLASSES = 32  # with more, the tail is quicker than counters, unless there are reverts
_RUN_OF_REVERTS = 32
_COUNTED: Any = object()
_REASONS = {IGNORED: "ignored", MISSING: "missing"}


class SingleEvents(MatrixReads):
    """Events wait in the tail or, after a long run without a read, go to counters."""

    __slots__ = ("_batches", "_by_value", "_columns", "_counters", "_dated", "_rows", "_tail")

    def _start(self, counts: MatrixCounts) -> None:
        super()._start(counts)
        self._batches = Batches(counts)
        # A value's share of an event's number, for the values that `update` has checked.
        self._rows: dict[Any, int] = {}
        self._columns: dict[Any, int] = {}
        self._tail: list[Any] = []
        # Under decay by time: the tail's events again, each with its own weight and moment.
        self._dated: list[tuple[int, float, int]] = []
        self._counters: Counters | None = None
        # Set while events go straight to the counters, where no follower would see them.
        self._by_value: dict[Any, dict[Any, Counter]] | None = None

    def update(self, y_true: Any, y_pred: Any, w: float = 1, t: Any = None) -> None:
        """Count one event of weight `w`. Under decay by time, `t` is when it happened."""
        try:
            if t is None:
                if w == 1:
                    if self._by_value is not None:
                        self._by_value[y_true][y_pred].plain += 1.0
                        return
                    event: Any = self._rows[y_true] + self._columns[y_pred]
                elif 0.0 <= (weight := w if type(w) is float else as_number(w)) <= HEAVIEST:
                    if self._by_value is not None:
                        event = self._by_value[y_true][y_pred]  # its `add`, without the call
                        event.weighed += 1
                        event.weight += weight
                        event.squares += weight * weight
                        return
                    event = self._rows[y_true] + self._columns[y_pred], weight
                else:
                    raise ValueError
                self._tail.append(event)
                if len(self._tail) < LONGEST_TAIL:
                    return
                w = _COUNTED
        except (KeyError, TypeError, ValueError, RuntimeError):
            pass
        with self._lock:
            if w is not _COUNTED:
                self._update_checked(y_true, y_pred, as_weight(w), t)
            if len(self._tail) >= LONGEST_TAIL:
                self._empty_full_tail()
                if len(self._counts.classes) <= _FEW_CLASSES:
                    self._skip_the_tail()

    def revert(self, y_true: Any, y_pred: Any, w: float = 1) -> None:
        """Take back one event, with the weight that it was counted with."""
        try:
            if self._by_value is not None:
                weight = w if type(w) is float else 1.0 if w == 1 else as_number(w)
                if self._by_value[y_true][y_pred].take(weight):
                    return
        except (KeyError, TypeError, ValueError, RuntimeError):
            pass
        with self._lock:
            if (window := self._counts.ledger.window) is not None:
                raise InputError(f"cannot revert under {window}: events leave it")
            try:
                event = self._rows[y_true] + self._columns[y_pred]
            except (KeyError, TypeError):
                event = self._known_event(y_true, y_pred)
            if event < 0:
                self._take_left_out(_REASONS[event])
                return
            weight = w if type(w) is float and w > 0.0 else as_weight(w)
            counters = self._counters = self._counters or Counters(self._counts, self._tail)
            if not counters.take(event, weight):
                counters = self._take_afresh(event, weight)
            if self._by_value is not None:
                self._counter(y_true, y_pred, event)
                return
            if weight:
                self._tail.append((event, -1 if weight == 1.0 else -weight))
            else:
                self._settled()  # a follower could not tell this from an update
                self._followers = {}
            if len(self._tail) >= LONGEST_TAIL:
                self._empty_full_tail()
            elif not self._followers:
                counters.unread_reverts += 1
                if counters.unread_reverts > _RUN_OF_REVERTS:
                    self._skip_the_tail()

    @property
    def n(self) -> int:
        """The number of events."""
        with self._lock:
            if self._counters or self._batches.are_waiting:
                self._settled()
            ledger = self._counts.ledger
            events = ledger.n + len(self._tail)
            return min(events, ledger.window.n) if isinstance(ledger.window, Last) else events

    def _update_checked(self, y_true: Any, y_pred: Any, weight: float, t: Any) -> None:
        counts = self._counts
        ledger, known = counts.ledger, len(counts.classes.values)
        try:
            event = self._event(y_true, y_pred)
            if isinstance(ledger, DecayLedger):
                moment = ledger.clock.moment(t) if event >= 0 else 0
            elif t is not None:
                raise InputError("t= belongs to decay by time, as in Decay(half_life='10m')")
        except InputError:
            self._batches.forget_classes_after(known)
            raise
        if counts.classes.codes.get(None, -1) >= known:
            self._followers = {}  # they would take it for a class
        if max(known - 1, 0).bit_length() < (len(counts.classes.values) - 1).bit_length():
            counts.reserve()  # room comes in powers of two
            if self._by_value is not None:
                self._settled()  # the classes may no longer be few
        if event < 0:
            counts.left_out[_REASONS[event]] += 1
        elif isinstance(ledger, TimedLedger):
            ledger.clock.note_latest(moment)
            self._dated.append((event, weight, moment))
            # A weight of 0 ends every follower, so the ledger will answer.
            boost = ledger.clock.boost(moment) if ledger.leaves_clock(moment) else 0.0
            self._tail.append((event, weight * boost))
        elif (counter := self._counter(y_true, y_pred, event)) is None:
            self._tail.append(event if weight == 1 else (event, weight))
        else:
            counter.add(weight)

    def _take_afresh(self, event: int, weight: float) -> Counters:
        """With counters that lack nothing."""
        self._counters = counters = Counters(self._settled(), self._tail)
        if not counters.take(event, weight):
            raise counters.refusal(event, weight)
        return counters

    def _take_left_out(self, reason: str) -> None:
        if not self._counts.left_out[reason]:
            raise InputError(f"cannot revert this event: none was left out as {reason}")
        self._counts.left_out[reason] -= 1

    def _know(self, value: Any, code: int) -> bool:
        """Let this value take the quick way from now on, if it can."""
        if not (HAS_GIL and (type(value) in (int, str) or can_be_a_key(value))):
            return False
        self._columns[value] = code
        if code not in self._counts.unaveraged:
            self._rows[value] = code << CLASS_BITS
        return True

    def _counter(self, y_true: Any, y_pred: Any, event: int) -> Counter | None:
        """Get to know both values, and their counter if events go straight there."""
        are_known = self._know(y_true, event >> CLASS_BITS) & self._know(y_pred, event & CLASS_MASK)
        if self._counters and self._counters.crowded:
            self._settled()
        if self._by_value is None or not (self._counters and are_known):
            return None
        counter = self._by_value.setdefault(y_true, {})[y_pred] = self._counters.of(event)
        return counter

    def _joined_the_tail(self, y_true: Sequence[Any], y_pred: Sequence[Any]) -> bool:
        """A short batch of known values is quicker as so many single events."""
        try:
            rows, columns = itemgetter(*y_true)(self._rows), itemgetter(*y_pred)(self._columns)
        except (KeyError, TypeError, ValueError, RuntimeError):
            return False
        # This runs no Python code, so a reader sees all of it or none.
        self._tail += map(add, rows, columns) if len(y_true) > 1 else [rows + columns]
        if len(self._tail) >= LONGEST_TAIL:
            self._empty_full_tail()
        return True

    def _event(self, y_true: Any, y_pred: Any) -> int:
        """The event's number, or the code of the reason to leave it out."""
        true, predicted = self._batches.codes(y_true, y_pred)
        if true == IGNORED:
            return IGNORED
        if MISSING in (true, predicted):
            if self._counts.rules.missing == "raise":
                raise InputError(
                    f"y_true: {MISSING_HINT}" if true == MISSING else f"y_pred: {NO_ANSWER_HINT}"
                )
            return MISSING
        return true << CLASS_BITS | predicted

    def _known_event(self, y_true: Any, y_pred: Any) -> int:
        if self._batches.are_waiting:
            self._settled()  # their classes have no codes yet
        counts, known = self._counts, len(self._counts.classes)
        try:
            event = self._event(y_true, y_pred)
            if event >= 0 and len(counts.classes) > known:
                raise empty_cell(y_true, y_pred)
            if event >= 0:
                self._counter(y_true, y_pred, event)
            return event
        finally:
            self._batches.forget_classes_after(known)

    def _settled(self) -> MatrixCounts:
        if self._tail or self._counters or self._batches.are_waiting:
            self._count_what_waits()
        return self._counts

    @uninterrupted
    def _count_what_waits(self) -> None:
        tail: list[Any] = []
        counters = self._counters
        self._counters = self._by_value = None
        if self._tail:
            self._followers = {}
            tail, self._tail = self._tail, tail
        if counters:
            counters.close()
            tail = counters.rest_of(tail)
        if self._batches.are_waiting:
            self._batches.settle()
        if tail:
            ledger = self._counts.ledger
            if isinstance(ledger, TimedLedger):
                dated, self._dated = self._dated, []
                moments = np.array([each[2] for each in dated])
                ledger.add_dated(as_entries([each[:2] for each in dated]), moments)
            elif isinstance(ledger, DecayLedger):
                ledger.add_events(as_entries(tail))  # their order gives their ages
            else:
                ledger.add(as_entries(tail))

    def _empty_full_tail(self) -> None:
        followed = bool(self._followers.keys() - {None})
        self._settled()
        self._drop_expired_classes()
        if followed:
            self._followers = {None: None}  # so that the next read starts its follower at once

    def _skip_the_tail(self) -> None:
        if self._rows and not self._followers and self._counts.ledger.window is None:
            self._counters = counters = self._counters or Counters(self._counts, self._tail)
            # Meeting the cells one by one takes three times as long, but many never occur.
            rows = self._rows if len(self._columns) <= _FEW_CLASSES // 2 else {}
            self._by_value = {
                true: {value: counters.of(row + column) for value, column in self._columns.items()}
                for true, row in rows.items()
            }

    def _drop_expired_classes(self) -> None:
        """A window over ever new classes must not grow for ever."""
        counts, window = self._counts, self._counts.ledger.window
        crowded = isinstance(window, Last) and len(counts.classes) > 4 * window.n + LONGEST_TAIL
        if crowded and counts.rules.labels is None:
            self._rows, self._columns = {}, {}  # writers now wait for the lock
            self._counts = self._settled().copy()
            self._batches, self._followers = Batches(self._counts), {}
