"""The time axis: a code for each pane that has had an event."""

from __future__ import annotations

import numpy as np

from streamcm.counting.jit import kernel
from streamcm.counting.stores import run_starts
from streamcm.counting.timestamps import EARLIEST, LATEST
from streamcm.counting.vocabulary import Vocabulary
from streamcm.metrics.margins import Array
from streamcm.monitoring.windows import Window

# The start of the one pane that has no time: it holds what expired, or all if there is no window.
TIMELESS = -(2**63)


@kernel()
def _locate(
    micros: Array, starts: Array, ends: Array, codes: Array, rate: float, out: Array
) -> int:
    """Write each instant's pane to `out`, up to the first that has none. Returns the rows done."""
    last = len(starts) - 1
    anchor = np.searchsorted(starts, micros[0], side="right") - 1
    if anchor < 0:
        return 0
    origin = float(starts[anchor])
    start, end, code = starts[anchor], ends[anchor], codes[anchor]
    for row in range(len(micros)):
        instant = micros[row]
        if not (instant >= start) & (instant < end):  # neighbours usually share a pane
            # Where panes adjoin, arithmetic finds the place; a search is for gaps.
            guess = anchor + (instant - origin) * rate
            place = np.uint64(min(max(guess, 0.0), float(last)))
            if not (instant >= starts[place]) & (instant < ends[place]):
                found = np.searchsorted(starts, instant, side="right") - 1
                if found < 0 or instant >= ends[found]:
                    return row
                place, anchor, origin = np.uint64(found), found, float(starts[found])
            start, end, code = starts[place], ends[place], codes[place]
        out[row] = code
    return len(micros)


class Panes:
    """Panes are named by their start. Those before `horizon` are folded into the timeless one.

    A few early ones may stay, as baselines for alerts. Everything else reads them as timeless.
    """

    def __init__(self, window: Window | None, horizon: int | None = None) -> None:
        self.window, self.horizon = window, horizon
        self.vocabulary = Vocabulary([TIMELESS] if window is None or horizon is not None else [])
        self._index: tuple[Array, Array, Array] | None = None

    def __len__(self) -> int:
        return len(self.vocabulary)

    def starts(self) -> Array:
        return np.array(self.vocabulary.values, np.int64)

    def locate(self, micros: Array, out: Array) -> bool:
        """Write each instant's code to `out`. False if one lies outside the years 1 to 9999."""
        assert self.window is not None
        rows, done = len(micros), 0
        if locate := _locate.if_worthwhile(5e-5 + 1e-8 * rows):
            # A sample of the rest nearly always brings in every new pane. NumPy keeps the GIL for
            # a small one, which saves threads a wait at every call.
            for sample in (0, 400, 400, rows // 8 + 1):
                stride = -(-(rows - done) // sample) if sample else 0
                if sample and self.codes_of(np.append(micros[done::stride], micros[-1])) is None:
                    return False
                if len(self):
                    rate = 1 / self.window.nominal_pane
                    done += locate(micros[done:], *self._sorted(), rate, out[done:])
                if done == rows:
                    return True
        codes = self.codes_of(micros[done:])
        if codes is not None:
            out[done:] = codes
        return codes is not None

    def codes_of(self, micros: Array) -> Array | None:
        """As `locate`, through the window's own arithmetic, which also finds new panes."""
        assert self.window is not None
        if micros.min() < EARLIEST or micros.max() > LATEST:
            return None
        starts = self.window.panes(micros)[0]
        runs = run_starts(starts)
        distinct = np.unique(starts[runs])
        codes = self.adopt(distinct)[distinct.searchsorted(starts[runs])]
        return np.repeat(codes, np.diff(runs, append=len(starts)))

    def is_early(self, starts: Array) -> Array:
        horizon = TIMELESS if self.horizon is None else self.horizon
        early: Array = (starts != TIMELESS) & (starts < horizon)
        return early

    def adopt(self, starts: Array, *, fold: bool = True) -> Array:
        """The codes of these panes."""
        if fold and self.horizon is not None:
            starts = np.where(starts < self.horizon, TIMELESS, starts)
        known = len(self)
        codes = np.array(list(map(self.vocabulary.code, starts.tolist())), np.int32)
        if len(self) > known and self._index is not None:
            self._index = self._with(self._index, known)
        return codes

    def forget(self) -> None:
        self._index = None

    def _sorted(self) -> tuple[Array, Array, Array]:
        if self._index is None:
            nothing = np.empty(0, np.int64)
            self._index = self._with((nothing, nothing, nothing.astype(np.int32)), 0)
        return self._index

    def _with(self, index: tuple[Array, Array, Array], first: int) -> tuple[Array, Array, Array]:
        """The index of starts, ends and codes, with the panes from code `first` on."""
        assert self.window is not None
        starts = np.array(self.vocabulary.values[first:], np.int64)
        codes: Array = np.arange(first, first + len(starts), dtype=np.int32)[~self.is_early(starts)]
        starts = starts[codes - first]
        timeless = starts == TIMELESS
        starts = starts.clip(min=EARLIEST)
        ends = self.window.panes(starts)[1].clip(max=LATEST + 1)
        ends[timeless] = self.horizon or 0
        starts, ends, codes = map(np.concatenate, zip(index, (starts, ends, codes), strict=True))
        order = starts.argsort(kind="stable")  # quick on what is nearly sorted
        return starts[order], ends[order], codes[order]
