"""The confusion matrix that counts events as they come."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np

from streamcm.accumulators.base import Accumulator
from streamcm.accumulators.batches import MISSING_HINT, Batches
from streamcm.accumulators.class_rules import ClassRules
from streamcm.accumulators.existing import counts_from_matrix
from streamcm.accumulators.followers import new_follower, outcomes
from streamcm.accumulators.ledgers import DecayLedger
from streamcm.accumulators.matrix_counts import MatrixCounts
from streamcm.accumulators.metric_methods import NO_QUICK_ANSWER
from streamcm.accumulators.reverts import Reverts
from streamcm.accumulators.river_protocol import RiverProtocol
from streamcm.accumulators.tail import (
    CLASS_MASK,
    LONGEST_TAIL,
    Counter,
    as_entries,
    as_events,
    keyed,
)
from streamcm.accumulators.windows import Decay, Last
from streamcm.counting.entries import Entries
from streamcm.counting.integer_pairs import COUNTABLE, WEIGHABLE
from streamcm.counting.interrupts import uninterrupted
from streamcm.counting.labels import can_be_a_key
from streamcm.counting.numbers import HEAVIEST, as_number, as_weight
from streamcm.counting.vocabulary import CLASS_BITS, IGNORED, MISSING
from streamcm.errors import InputError
from streamcm.metrics.question import Question

_MOST_COUNTERS = 1024
_SHORT_TAIL = 256
# A known pair is counted without the lock, in one step that the GIL keeps whole.
_HAS_GIL = getattr(sys, "_is_gil_enabled", lambda: True)()


class ConfusionMatrix(RiverProtocol, Accumulator):
    """Counts of (true, predicted) pairs, with every label metric readable at any time.

    >>> cm = ConfusionMatrix(positive="spam")
    >>> cm.update("spam", "ham")
    >>> cm.update_many(["spam", "ham", "spam"], ["spam", "ham", "spam"])
    >>> cm.accuracy(), cm.precision(), cm["spam", "ham"]
    (0.75, 1.0, 1)

    positive: the class that binary metrics are about; 1 if the classes are 0 and 1.
    labels:   the classes, in order. Others are refused.
    window:   `Last(n)` or `Decay(half_life)`; by default every event counts.
    ignore:   a true class, or several, whose events are dropped.
    missing:  "skip" leaves out events with None or NaN, which are otherwise refused.
    """

    __slots__ = ("_batches", "_columns", "_counters", "_reverts", "_rows", "_tail")

    def __init__(
        self,
        *,
        positive: Any = None,
        labels: Iterable[Any] | None = None,
        window: Last | Decay | None = None,
        ignore: Any = None,
        missing: str = "raise",
    ) -> None:
        self._start(MatrixCounts(ClassRules.checked(positive, labels, ignore, missing), window))

    def _start(self, counts: MatrixCounts) -> None:
        super()._start(counts)
        self._batches = Batches(counts)
        # A value's share of an event's number, for the values that `update` has checked.
        self._rows: dict[Any, int] = {}
        self._columns: dict[Any, int] = {}
        self._tail: list[Any] = []
        self._counters: dict[Any, dict[Any, Counter]] | None = None
        self._reverts: Reverts | None = None

    @classmethod
    def from_matrix(
        cls, matrix: Any, labels: Iterable[Any] | None = None, **settings: Any
    ) -> ConfusionMatrix:
        """Start from counts whose rows are true classes: `labels`, or else 0, 1, 2 and so on."""
        return cls._around(counts_from_matrix(matrix, labels, **settings))

    def update(self, y_true: Any, y_pred: Any, w: float = 1, t: Any = None) -> None:
        """Count one event of weight `w`. Under decay by time, `t` is when it happened."""
        try:
            if t is None:
                if w == 1:
                    if self._counters is not None:
                        self._counters[y_true][y_pred].n += 1.0
                        return
                    event: Any = self._rows[y_true] + self._columns[y_pred]
                elif 0.0 <= (weight := w if type(w) is float else as_number(w)) <= HEAVIEST:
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
                self._update_checked(y_true, y_pred, w, t)
            if len(self._tail) >= LONGEST_TAIL:
                self._empty_full_tail()

    def update_many(self, y_true: Any, y_pred: Any, w: Any = None, t: Any = None) -> None:
        """Count a batch: lists, NumPy, Arrow, pandas or Polars. If it is refused, none counts."""
        with self._lock:
            if self._followers:
                self._followers = {}
            pairs = self._batches.pairs
            if (
                pairs is not None
                and t is None
                and type(y_true) is type(y_pred) is np.ndarray
                and y_true.ndim == 1 == y_pred.ndim
                and len(y_true) == len(y_pred)
                and y_true.dtype in COUNTABLE
                and y_pred.dtype in COUNTABLE
                and (
                    w is None
                    or (type(w) is np.ndarray and w.shape == y_true.shape and w.dtype in WEIGHABLE)
                )
                and pairs.add(y_true, y_pred, w)
            ):
                return
            short = self._batches.short_lists(y_true, y_pred) if w is None and t is None else None
            if short and self._joined_the_tail(*short):
                return
            window = self._counts.ledger.window
            if window is not None or self._reverts is not None:
                self._settled()  # order matters
            self._batches.add(y_true, y_pred, w, t)
            if short and not (isinstance(window, Decay) and window.by_time):
                codes = self._counts.classes.codes
                for value in chain(*short):
                    if type(value) in (int, str) and value in codes:
                        self._know(value, codes[value])
            self._drop_expired_classes()

    def revert(self, y_true: Any, y_pred: Any, w: float = 1) -> None:
        """Take back one event, with the weight that it was counted with."""
        try:
            if w == 1 and self._counters is not None:
                counter = self._counters[y_true][y_pred]
                if counter.n > counter.least:  # the GIL keeps this test and its step together
                    counter.n -= 1.0
                    return
        except (KeyError, TypeError, ValueError, RuntimeError):
            pass
        with self._lock:
            counts = self._counts
            if counts.ledger.window is not None:
                raise InputError(f"cannot revert under {counts.ledger.window}: events leave it")
            if self._counters is not None or self._batches.pairs is not None:
                self._settled()
            if self._reverts is None:
                self._reverts = Reverts(counts, self._tail)
            try:
                event = self._rows[y_true] + self._columns[y_pred]
            except (KeyError, TypeError):
                event = self._known_event(y_true, y_pred)
            if event < 0:
                self._reverts.take_left_out(_REASONS[event])
            elif self._reverts.can_wait(event, weight := _weight(w)):
                self._tail.append((event, -1 if weight == 1 else -weight))
                if len(self._tail) >= LONGEST_TAIL:
                    self._empty_full_tail()
            else:
                Reverts(self._settled(), []).take(event, weight)
                self._followers, self._reverts = {}, None

    def advance(self, t: Any) -> None:
        """Under decay by time, let the clock run on to `t`, however far that is."""
        with self._lock:
            ledger = self._settled().ledger
            if not isinstance(ledger, DecayLedger):
                raise InputError("advance belongs to decay by time, as in Decay(half_life='10m')")
            ledger.advance(ledger.clock.read(t))
            self._followers = {}

    @property
    def n(self) -> int:
        """The number of events."""
        with self._lock:
            ledger = self._counts.ledger
            if self._counters is not None or self._reverts or self._batches.pairs:
                self._settled()
            events = ledger.n + len(self._tail)
            return min(events, ledger.window.n) if isinstance(ledger.window, Last) else events

    def _update_checked(self, y_true: Any, y_pred: Any, w: Any, t: Any) -> None:
        counts, weight = self._counts, _weight(w)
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
        if max(known - 1, 0).bit_length() < (len(counts.classes.values) - 1).bit_length():
            counts.reserve()  # room comes in powers of two
        if event < 0:
            counts.left_out[_REASONS[event]] += 1
            return
        if isinstance(ledger, DecayLedger) and ledger.window.by_time:
            if ledger.clock.must_rescale_for(moment):
                self._settled()
                self._followers = {}
            ledger.advance(moment)
            self._tail.append((event, weight * ledger.clock.boost(moment)))
            return
        self._tail.append(event if weight == 1 else (event, weight))
        self._know(y_true, event >> CLASS_BITS)
        self._know(y_pred, event & CLASS_MASK)

    def _know(self, value: Any, code: int) -> None:
        is_key = type(value) in (int, str) or can_be_a_key(value)
        if _HAS_GIL and is_key and value not in self._columns:
            self._columns[value] = code
            if code not in self._counts.ignored:
                self._rows[value] = code << CLASS_BITS
            if self._counters is not None:
                self._settled()  # they lack this value

    def _joined_the_tail(self, y_true: Iterable[Any], y_pred: Iterable[Any]) -> bool:
        """A short batch of known values is quicker as so many single events."""
        rows, columns = self._rows, self._columns
        try:
            events = [rows[t] + columns[p] for t, p in zip(y_true, y_pred, strict=True)]
        except (KeyError, TypeError, ValueError, RuntimeError):
            return False
        self._tail.extend(events)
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
                raise InputError(f"{'y_true' if true == MISSING else 'y_pred'}: {MISSING_HINT}")
            return MISSING
        return true << CLASS_BITS | predicted

    def _known_event(self, y_true: Any, y_pred: Any) -> int:
        counts, known = self._counts, len(self._counts.classes)
        try:
            event = self._event(y_true, y_pred)
            if event >= 0 and len(counts.classes) > known:
                raise Reverts.empty_cell(y_true, y_pred)
            return event
        finally:
            self._batches.forget_classes_after(known)

    def _settled(self) -> MatrixCounts:
        if self._tail or self._counters is not None or self._batches.pairs is not None:
            self._count_what_waits()
        self._reverts = None
        return self._counts

    @uninterrupted
    def _count_what_waits(self) -> None:
        counts = self._counts
        if self._counters is not None:
            counters = [counter for row in self._counters.values() for counter in row.values()]
            self._counters = None
            closed = np.array([(counter.event, counter.close()) for counter in counters], np.int64)
            counts.ledger.add(keyed(*closed[closed[:, 1] != 0].T))
        if self._batches.pairs is not None:
            self._batches.settle()
        if self._tail:
            self._followers = {}
            tail, self._tail = self._tail, []
            window = counts.ledger.window
            if isinstance(window, Decay) and not window.by_time:
                counts.ledger.add_events(as_entries(tail))  # their order gives their ages
            else:
                counts.ledger.add(as_entries(tail))

    def _empty_full_tail(self) -> None:
        followed = bool(self._followers)
        last, ledger = self._tail[-1], self._counts.ledger
        plain = (type(last) is int or last[1] == -1) and ledger.window is None
        self._settled()
        self._drop_expired_classes()
        if followed:
            self._followers = {None: None}  # so that the next read starts its follower at once
        elif plain and self._rows and len(self._counts.classes) ** 2 <= _MOST_COUNTERS:
            cells = Entries.none(2) if ledger.cells.weighted else ledger.present()
            counted = dict(zip(as_events(cells), cells.events.tolist(), strict=True))
            self._counters = {
                true: {
                    predicted: Counter(row + column, counted.get(row + column, 0))
                    for predicted, column in self._columns.items()
                }
                for true, row in self._rows.items()
            }

    def _drop_expired_classes(self) -> None:
        """A window over ever new classes must not grow for ever."""
        counts, window = self._counts, self._counts.ledger.window
        crowded = isinstance(window, Last) and len(counts.classes) > 4 * window.n + LONGEST_TAIL
        if crowded and counts.rules.labels is None:
            self._rows, self._columns = {}, {}  # writers now wait for the lock
            self._counts = self._settled().copy()
            self._batches, self._followers = Batches(self._counts), {}

    def _followed_outcomes(self) -> dict[Any, Any]:
        try:
            if outcomes not in self._followers:
                follower = outcomes(self._settled(), self._tail)
                self._followers[outcomes] = follower
            return next(self._followers[outcomes])  # type: ignore[no-any-return]
        except NO_QUICK_ANSWER:
            self._followers.pop(outcomes, None)
            return {}

    def _locked_answer(self, question: Question, label: Any, keys: tuple[Any, ...]) -> Any:
        watched = self._followers or 0 < len(self._tail) <= _SHORT_TAIL
        if watched and self._counters is None and self._batches.pairs is None:
            follower = new_follower(self._counts, self._tail, question, label)
            if follower is not None and can_be_a_key(label):
                try:
                    value = next(follower)
                except NO_QUICK_ANSWER:
                    pass
                else:
                    self._followers.update(dict.fromkeys(keys, follower))
                    return value
        if self._tail or self._counters is not None:
            self._settled()
        if question.metric.name == "accuracy" and label is None:
            accuracy = self._batches.accuracy()
            if accuracy is not None:
                return accuracy
        return self._settled().answer(question, label)


def _weight(w: Any) -> float:
    return 1.0 if type(w) is int and w == 1 else as_weight(w)


_COUNTED: Any = object()
_REASONS = {IGNORED: "ignored", MISSING: "missing"}
