"""Running totals that some reads need: the events of each pane, and of each value."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.entries import Entries
from streamcm.counting.rows import PANE


class Activity:
    """Indexed by pane code. Keeping it costs a pass over each batch, so it starts on demand."""

    def __init__(self) -> None:
        self.revision = 0
        self.events: Array = np.zeros(0, np.int64)
        self.changed_at: Array = np.zeros(0, np.int64)

    def reserve(self, panes: int) -> None:
        if panes > len(self.events):
            room = np.zeros(max(panes, 2 * len(self.events)) - len(self.events), np.int64)
            self.events = np.concatenate([self.events, room])
            self.changed_at = np.concatenate([self.changed_at, room])

    def note(self, entries: Entries) -> None:
        entries = entries.counted()
        self.revision += 1
        self.reserve(int(entries.codes[PANE].max(initial=-1)) + 1)
        np.add.at(self.events, entries.codes[PANE], entries.events)
        self.changed_at[entries.codes[PANE]] = self.revision

    def fold(self, codes: Array, panes: int) -> None:
        """Move each pane to a new code. Code 0, which gathers those that expire, has changed."""
        self.reserve(len(codes))
        events, changed_at = np.zeros((2, panes), np.int64)
        np.add.at(events, codes, self.events[: len(codes)])
        changed_at[codes] = self.changed_at[: len(codes)]
        self.revision += 1
        changed_at[0] = self.revision
        self.events, self.changed_at = events, changed_at


class ValueEvents:
    """The events of each code on the last two axes. Like `Activity`, it starts on demand."""

    def __init__(self, parts: Iterable[Entries]) -> None:
        self._events: list[Array] = [np.zeros(0, np.int64)] * 2
        for part in parts:
            self.note(part)

    def note(self, entries: Entries) -> None:
        entries = entries.counted()
        for side, codes in enumerate(entries.codes[-2:]):
            added = np.bincount(codes, entries.counts).astype(np.int64)
            self._events[side] = events = self._padded(side, len(added))
            events[: len(added)] += added

    def of(self, sizes: tuple[int, int]) -> tuple[Array, Array]:
        return self._padded(0, sizes[0])[: sizes[0]], self._padded(1, sizes[1])[: sizes[1]]

    def _padded(self, side: int, size: int) -> Array:
        events = self._events[side]
        more = size - len(events)
        return np.concatenate([events, np.zeros(more, np.int64)]) if more > 0 else events
