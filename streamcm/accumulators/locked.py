"""A state whose counts sit behind a lock, so that threads may update and read it."""

from __future__ import annotations

import threading
from typing import Any, Generic, Self, TypeVar

from streamcm.accumulators.base import State, check_mergeable
from streamcm.accumulators.ledger_counts import LedgerCounts
from streamcm.counting.retention.windows import Decay, Last
from streamcm.runtime.interrupts import uninterrupted

Counts = TypeVar("Counts", bound=Any)
InLedger = TypeVar("InLedger", bound=LedgerCounts[Any])


class LockedState(State, Generic[Counts]):
    """The counts have `copy(windowed=)` and `absorb(other)`. States with like counts merge."""

    __slots__ = ("_counts", "_followers", "_lock")

    _counts: Counts

    def _start(self, counts: Counts) -> None:
        self._counts, self._lock = counts, threading.Lock()
        self._followers: dict[Any, Any] = {}  # cached answers, which any change makes stale

    @classmethod
    def _around(cls, counts: Counts) -> Self:
        state = cls.__new__(cls)
        state._start(counts)
        return state

    def _settled(self) -> Counts:
        """The counts with every event in them. Hold the lock."""
        return self._counts

    def _copied_counts(self, *, windowed: bool = True) -> Counts:
        with self._lock:
            return self._settled().copy(windowed=windowed)  # type: ignore[no-any-return]

    def _copy(self) -> Self:
        return self._around(self._copied_counts())

    @uninterrupted
    def _absorb(self, other: Any) -> None:
        is_alike = type(getattr(other, "_counts", None)) is type(self._counts)
        check_mergeable(self, other, LockedState if is_alike else ())
        # Both locks, in one order for everybody, so that a.merge(b) and b.merge(a) cannot jam.
        first, second = self._lock, other._lock
        if id(first) > id(second):
            first, second = second, first
        with first, threading.Lock() if second is first else second:
            self._settled().absorb(other._settled())
            self._followers = {}


class LedgerState(LockedState[InLedger]):
    """A state whose cells sit in a ledger, which may have a window."""

    __slots__ = ()

    @property
    def n(self) -> int:
        """The number of events."""
        with self._lock:
            return self._settled().ledger.n

    @property
    def weighted(self) -> bool:
        """Whether the cells hold weights rather than plain counts."""
        with self._lock:
            return bool(self._settled().ledger.cells.weighted)

    @property
    def window(self) -> Last | Decay | None:
        return self._counts.ledger.window
