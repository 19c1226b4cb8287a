"""How many events each pane has, and when it last changed."""

from __future__ import annotations

import numpy as np

from streamcm.counting.entries import Entries
from streamcm.metrics.margins import Array
from streamcm.monitoring.rows import PANE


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
