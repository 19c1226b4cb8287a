"""What the counts of labels and of scores share: classes, a ledger, copying and merging."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, Generic, Self

import numpy as np

from streamcm.accumulators.base import check_room, check_same_settings
from streamcm.arrays import Array
from streamcm.counting.class_rules import ClassRules
from streamcm.counting.entries import Entries
from streamcm.counting.retention.ledgers import DecayLedger, LastLedger, Ledger, Store
from streamcm.counting.retention.timed_ledger import TimedLedger
from streamcm.counting.retention.windows import Decay, Last, check_window_merges
from streamcm.errors import InputError, shown
from streamcm.inputs.labels import Label


class LedgerCounts(ABC, Generic[Store]):
    """Not thread-safe: its owner holds the lock."""

    def __init__(self, rules: ClassRules, window: Last | Decay | None, store: type[Store]) -> None:
        self.rules, self.classes = rules, rules.new_classes()
        self.ledger: Ledger[Store] = _new_ledger(window, store, *self._sizes())
        self.left_out: Counter[str] = Counter()

    @abstractmethod
    def _sizes(self) -> tuple[int, int]: ...

    @abstractmethod
    def _empty(self) -> Self:
        """Counts with these settings, but no window."""

    @abstractmethod
    def recoded(self, values: Sequence[Label | None], entries: Entries) -> Entries:
        """Entries whose classes point into `values`, under our codes. New classes join, or none."""

    def settings(self) -> dict[str, Any]:
        return {**self.rules.as_settings(), "window": self.ledger.window}

    def reserve(self) -> None:
        """Call after classes have joined."""
        self.ledger.reserve(*self._sizes())

    def copy(self, *, windowed: bool = True) -> Self:
        """Classes that no longer occur are dropped. Without the window, the present counts."""
        twin = self._empty()
        if windowed:
            twin.ledger = self.ledger.like(*twin._sizes())
        twin.ledger.expired, twin.left_out = self.ledger.expired, self.left_out.copy()
        entries = self.ledger.contents() if windowed else self.ledger.present()
        twin.ledger.restore(twin.recoded(self.classes.values, entries), self.ledger.dates())
        return twin

    def absorb(self, other: Self) -> None:
        for counts in (self, other):
            check_window_merges(counts.ledger.window)
        check_same_settings(self.settings(), other.settings())
        check_room(self.ledger.n + other.ledger.n)
        self._add_cells_of(other)
        self.ledger.expired += other.ledger.expired
        if other.left_out:
            self.left_out.update(other.left_out)

    def _add_cells_of(self, other: Self) -> None:
        entries = self.recoded(other.classes.values, other.ledger.contents())
        if isinstance(self.ledger, TimedLedger) and isinstance(other.ledger, TimedLedger):
            self.ledger.absorb(entries, other.ledger)
        else:
            self.ledger.add(entries)

    def _codes_for(
        self, values: Sequence[Label | None], used: Array, code: Callable[[Any], int]
    ) -> Array:
        """Our code for each of `values` that is among the `used` places."""
        is_used, codes = np.zeros(len(values), bool), np.zeros(len(values), np.int32)
        is_used[used], known = True, len(self.classes)
        try:
            codes[is_used] = [code(values[place]) for place in np.flatnonzero(is_used).tolist()]
        except InputError:
            self.classes.truncate(known)
            raise
        self.reserve()
        return codes


def _new_ledger(window: Last | Decay | None, store: type[Store], *sizes: int) -> Ledger[Store]:
    if window is None:
        return Ledger(store, *sizes)
    if isinstance(window, Last):
        return LastLedger(window, store, *sizes)
    if isinstance(window, Decay):
        return (TimedLedger if window.by_time else DecayLedger)(window, store, *sizes)
    raise InputError(
        f"window must be Last(n) or Decay(half_life), not {shown(window)}; "
        "windows of event time belong to a Monitor"
    )
