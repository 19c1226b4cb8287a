"""The time axis: a code for each pane that has had an event."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from streamcm.arrays import Array, run_starts
from streamcm.counting.codes.vocabulary import Vocabulary
from streamcm.counting.rows import NO_TIME, PANE, Rows
from streamcm.counting.settings import Settings
from streamcm.errors import InputError, place_of
from streamcm.inputs.times.zones import EARLIEST, LATEST
from streamcm.runtime.jit import kernel

if TYPE_CHECKING:
    from streamcm.inputs.times.windows import Window

# The start of the one pane that has no time: it holds what expired, or all if there is no window.
TIMELESS = -(2**63)
_ROWS_IN_A_CALL = 2048  # what a call costs, whatever its size
_RUN = 256  # rows
_NO_INDEX = np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.int32)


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
    for first in range(0, len(micros), _RUN):
        run, found_codes, outside = micros[first : first + _RUN], out[first : first + _RUN], False
        for row in range(len(run)):  # neighbours usually share a pane, and this loop vectorises
            outside |= (run[row] < start) | (run[row] >= end)
            found_codes[row] = code
        for row in range(len(run) if outside else 0):
            # Where panes adjoin, arithmetic finds the place; a search is for gaps.
            instant = run[row]
            guess = anchor + (instant - origin) * rate
            place = np.uint64(min(max(guess, 0.0), float(last)))
            if not (instant >= starts[place]) & (instant < ends[place]):
                found = np.searchsorted(starts, instant, side="right") - 1
                if found < 0 or instant >= ends[found]:
                    return first + row
                place, anchor, origin = np.uint64(found), found, float(starts[found])
            start, end, code = starts[place], ends[place], codes[place]
            found_codes[row] = code
    return len(micros)


class Panes:
    """Panes are named by their start. Those before `horizon` are folded into the timeless one.

    A few early ones may stay, as baselines for alerts. Everything else reads them as timeless.
    Until the timeless pane has events and is `sealed`, all early ones stay, and nothing is lost.
    """

    def __init__(self, window: Window | None, horizon: int | None = None) -> None:
        self.window, self.horizon, self.sealed = window, horizon, False
        self.vocabulary = Vocabulary([TIMELESS] if window is None or horizon is not None else [])
        # The starts, ends and codes of the first so many panes, in order of time. Updating that
        # passes over them all, so it waits until as many rows have come.
        self._index: tuple[Array, Array, Array] = _NO_INDEX
        self._indexed = self._credit = 0

    def __len__(self) -> int:
        return len(self.vocabulary)

    def starts(self, first: int = 0) -> Array:
        return np.array(self.vocabulary.values[first:], np.int64)

    def encode(self, rows: Rows, settings: Settings, from_file: bool = False) -> bool:
        """Fill in a batch's panes. Returns whether its times may be a spreadsheet's day numbers."""
        if self.window is None or settings.time is None:
            return False
        out, like_days = rows.codes[PANE], False
        column, place = rows.columns[settings.time], place_of(settings.time)
        # Checking the range costs a pass, so that waits until a stray pane shows the need.
        for check_range in (False, True):
            try:
                times = settings.time_reader.many(column, check_range=check_range)
            except InputError as error:
                raise InputError(f"{place}: {error}") from None
            if from_file and settings.time_format is None:
                from streamcm.inputs.times.days import are_like_days

                like_days = are_like_days(column, times)
            if times.missing is None and times.bad is None:
                if self.locate(times.micros, out):
                    break
                continue
            unusable = [flags for flags in (times.missing, times.bad) if flags is not None]
            usable = ~np.logical_or.reduce(unusable)
            codes = np.empty(np.count_nonzero(usable), np.int32)
            if len(codes) and not self.locate(times.micros[usable], codes):
                continue
            out.fill(NO_TIME)
            out[usable], rows.all_count = codes, False
            if times.bad is not None:
                rows.refuse(times.bad, place, lambda row, cause=times.cause: cause)  # type: ignore[misc]
            break
        return like_days

    def locate(self, micros: Array, out: Array) -> bool:
        """Write each instant's code to `out`. False if one lies outside the years 1 to 9999."""
        assert self.window is not None
        rows, done = len(micros), 0
        if locate := _locate.if_worthwhile(5e-5 + 1e-8 * rows):
            self._credit += rows + _ROWS_IN_A_CALL
            rate = 1 / self.window.nominal_pane
            done = locate(micros, *self._index, rate, out)
            # A sample of the rest nearly always brings in every new pane. NumPy keeps the GIL for
            # a small one, which saves threads a wait at every call.
            for sample in (400, 400, rows // 8 + 1):
                if done == rows or self._credit < len(self):
                    break
                some = np.append(micros[done :: -(-(rows - done) // sample)], micros[-1])
                if some.min() < EARLIEST or some.max() > LATEST:
                    return False
                starts = self.window.panes(some)[0].tolist()
                self.adopt(np.array(sorted(set(starts))))
                self._update_index()
                done += locate(micros[done:], *self._index, rate, out[done:])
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
        if fold and self.sealed and self.horizon is not None:
            starts = np.where(starts < self.horizon, TIMELESS, starts)
        return np.array(list(map(self.vocabulary.code, starts.tolist())), np.int32)

    def drop_unused(self, first: int, codes: Array) -> None:
        """Take back the panes from `first` on that `codes` lacks, and renumber it in place."""
        rows = np.flatnonzero(codes >= first)
        places = codes[rows] - first
        used = np.bincount(places, minlength=len(self) - first) > 0
        if not used.all():
            starts = self.starts(first)[used]
            self.vocabulary.truncate(first)
            self.forget()
            self.adopt(starts)
            codes[rows] = (used.cumsum() + first - 1)[places]

    def forget(self) -> None:
        """Call when codes were taken back."""
        if self._indexed > len(self):
            self._index, self._indexed = _NO_INDEX, 0

    def _update_index(self) -> None:
        assert self.window is not None
        starts = self.starts(self._indexed)
        places = np.flatnonzero(~self.is_early(starts) if self.sealed else starts != TIMELESS)
        starts, codes = starts[places], (places + self._indexed).astype(np.int32)
        timeless = starts == TIMELESS
        starts = starts.clip(min=EARLIEST)
        ends = self.window.panes(starts)[1].clip(max=LATEST + 1)
        ends[timeless] = self.horizon or 0
        new = starts, ends, codes
        starts, ends, codes = map(np.concatenate, zip(self._index, new, strict=True))
        order = starts.argsort(kind="stable")  # quick on what is nearly sorted
        self._index, self._indexed = (starts[order], ends[order], codes[order]), len(self)
        self._credit -= len(self)
