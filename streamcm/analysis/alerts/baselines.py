"""The windows that each slice is compared with: its own first ones, or those of a saved state."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamcm.analysis.alerts.rules import USUAL_BASELINE
from streamcm.analysis.history import History
from streamcm.arrays import Array, ranks_in, ratio
from streamcm.counting.holder import Holder
from streamcm.counting.retention.baseline_panes import BASELINE_WINDOWS
from streamcm.errors import InputError, shown
from streamcm.inputs.times.windows import Window
from streamcm.metrics.evidence.episodes import Reference
from streamcm.metrics.evidence.variation import Shares


@dataclass(frozen=True)
class Baseline:
    """Rows of a history, in order of the slice that each one serves, and the rows to judge."""

    history: History
    rows: Array
    slices: Array
    known_after: Array  # a window of the monitor under watch
    judged: Array

    @property
    def has_windows(self) -> bool:
        """Whether it shows how windows vary."""
        return bool((self.history.windows[self.rows] > 0).sum() > len(np.unique(self.slices)))

    def only(self, kept: Array) -> Baseline:
        """With just these places among its rows."""
        rows, slices, known_after = self.rows[kept], self.slices[kept], self.known_after[kept]
        return replace(self, rows=rows, slices=slices, known_after=known_after)

    def rows_of(self, code: int) -> Array:
        return self.rows[slice(*self.slices.searchsorted([code, code + 1]))]


def baselines_of(
    history: History, usable: Array, count: Any, saved: History | None, sound: Array
) -> list[Baseline]:
    """A slice that the saved state lacks is compared with its own first windows."""
    if saved is None:
        found = [first_windows(history, usable, count)]
    else:
        matched = _saved_windows(history, usable, saved, np.flatnonzero(sound))
        others = usable[~np.isin(history.slices[usable], matched.slices)]
        found = [matched, first_windows(history, others, USUAL_BASELINE)]
    return [baseline for baseline in found if len(baseline.judged)]


def first_windows(history: History, usable: Array, count: int) -> Baseline:
    """`usable` are ascending rows. A slice is judged from the first one after its baseline."""
    slices = history.slices[usable]
    ranks = ranks_in(slices)
    complete = np.full(history.slice_count, len(history.starts))
    complete[slices[ranks == count - 1]] = history.windows[usable[ranks == count - 1]]
    first = ranks < count
    return Baseline(history, usable[first], slices[first], complete[slices[first]], usable[~first])


def saved_history(
    state: Holder, history: History, window: Window, where: Mapping[str, Any] | None
) -> History:
    """By the slice columns that it shares with the monitor, in windows of the same length."""
    if state.settings.is_alone:
        return History(state, None, ())
    by, own = [name for name in history.columns if name in state.settings.by], state.settings.window
    where = {name: value for name, value in (where or {}).items() if name in state.settings.by}
    if own is not None and own.nominal_pane <= window.nominal_pane:
        try:
            return History(state, window, by, where)
        except InputError:
            pass  # its panes do not make such windows, so it serves as a whole
    return History(state, None, by, where)


def _saved_windows(history: History, usable: Array, saved: History, sound: Array) -> Baseline:
    """Those `sound` rows of the saved state that match a slice. Other slices are not judged."""
    if not len(sound):
        raise InputError("the baseline has no events on which the rule is defined")
    codes = {key: code for code, key in enumerate(saved.keys(saved.columns))}
    matches = np.array([codes.get(key, -1) for key in history.keys(saved.columns)], np.int64)
    starts, stops = (saved.slices[sound].searchsorted(matches + step) for step in (0, 1))
    slices = np.arange(len(matches)).repeat(stops - starts)
    rows = sound[starts[slices] + ranks_in(slices)]
    judged = usable[(stops > starts)[history.slices[usable]]]
    return Baseline(saved, rows, slices, np.zeros(len(rows), np.int64), judged)


def reference_of(lessons: Shares, count: int) -> Reference:
    """For each of `count` slices."""

    def total(values: Array | None) -> Array:
        return np.bincount(lessons.series, values, count)

    trials = total(lessons.trials)
    share, size = total(lessons.share * lessons.trials), total(lessons.trials**2)
    return Reference(ratio(share, trials), trials, ratio(size, trials), total(None))


def check_kept(count: int, keep: str | None) -> None:
    if keep is not None and count > BASELINE_WINDOWS:
        raise InputError(
            f"keep={shown(keep)} spares only each slice's first {BASELINE_WINDOWS} windows, "
            f"so baseline={count} would not last; give fewer, longer windows or a saved state"
        )
