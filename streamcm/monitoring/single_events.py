"""One event at a time: checked at once, but counted together with its neighbours."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from streamcm.counting.codes.vocabulary import CLASS_BITS
from streamcm.counting.entries import Entries
from streamcm.counting.rows import COLUMN, NO_TIME, PANE, SKIPPED, place_of, reason_for
from streamcm.counting.settings import Settings
from streamcm.counting.table import Table
from streamcm.errors import InputError
from streamcm.inputs.numbers import as_weight
from streamcm.inputs.tables import path_getter, quick_getter
from streamcm.inputs.times.reader import TimeSettingError

# The tail is a flat list: each cell's time, its codes in one number, then any score and weight.
LONGEST_TAIL = 1 << 15
# A plain epoch integer waits as it came. Any other time is read at once, and waits as its
# microseconds less this, which is negative.
READ_TIME = 1 << 62
SLICE_SHIFT, ROW_SHIFT = 2 * CLASS_BITS, CLASS_BITS
_as_weight = partial(as_weight, text=True)


class EventFields:
    """Where `update` finds each value: under a key, unless it has a function to get it."""

    def __init__(self, settings: Settings) -> None:
        self.true, self.guess = settings.true, settings.pred or settings.score or ""
        self.time, self.weight = settings.time or "", settings.weight or ""
        self.by = settings.by[0] if len(settings.by) == 1 else ""
        self.get_true, self.get_guess, self.get_time, self.get_weight, self.get_by = (
            path_getter(name) if "." in name else None
            for name in (self.true, self.guess, self.time, self.weight, self.by)
        )
        if len(settings.by) != 1:
            self.get_by = quick_getter(settings.by)
        self.has_time, self.times = settings.window is not None, settings.time_reader
        self.low, self.high = self.times.plain_integers
        self.has_score, self.has_weight = settings.score is not None, settings.weight is not None


class AnyScore:
    """Stands in for the predictions that `update` has checked. Bins are found later, in bulk."""

    def __init__(self, low: float, high: float) -> None:
        self._low, self._high = low, high

    def __getitem__(self, score: Any) -> int:
        if isinstance(score, float) and self._low <= score <= self._high:
            return 0
        raise KeyError


def checked_predictions(counts: Table) -> Any:
    bins = getattr(counts.outcomes, "bins", None)
    return {} if bins is None else AnyScore(bins.low, bins.high)


def checked_event(counts: Table, values: dict[str, Any]) -> tuple[Any, ...] | str:
    """What to add to the tail, or the reason for leaving the event out."""
    settings = counts.settings
    skip_bad = settings.bad_rows == "skip"

    def read(name: str, convert: Any) -> Any:
        try:
            return convert(values[name])
        except InputError as error:
            if skip_bad and not isinstance(error, TimeSettingError):
                faults.append(SKIPPED)
                return 0
            raise InputError(f"{place_of(name)}: {error}") from None

    faults: list[int] = []
    micros = (
        read(settings.time, settings.time_reader.one) if settings.window and settings.time else 0
    )
    with counts.growing() as lengths:
        slice_code, cells = counts.slices.one(values), counts.outcomes.one(values)
        weight = [] if settings.weight is None else [read(settings.weight, _as_weight)]
    codes = [NO_TIME if micros is None else 0, slice_code, *cells[0], *faults]
    if min(codes) < 0:
        counts.take_back(lengths)
        return reason_for(codes)
    score = []
    if settings.score is not None:
        score = [counts.outcomes.bins.score(values[settings.score], text=True)]  # type: ignore[attr-defined]
    keys = (slice_code << SLICE_SHIFT | row << ROW_SHIFT | column for row, column in cells)
    return tuple(part for key in keys for part in (micros - READ_TIME, key, *score, *weight))


def count_tail(counts: Table, tail: list[Any]) -> None:
    settings = counts.settings
    width = 2 + len(settings.number_columns)
    times, keys, *numbers = (
        np.fromiter(tail[place::width], kind, len(tail) // width)
        for place, kind in enumerate("qqdd"[:width])
    )
    mask = (1 << CLASS_BITS) - 1
    codes = np.array(
        [keys * 0, keys >> SLICE_SHIFT, keys >> ROW_SHIFT & mask, keys & mask], np.int32
    )
    if settings.window is not None:
        micros = np.where(times < 0, times + READ_TIME, times * settings.time_reader.scale)
        with counts.growing():
            counts.panes.locate(micros, codes[PANE])
    cells = Entries(codes)
    if settings.score is not None:
        cells.sums = counts.outcomes.place(numbers[0], codes[COLUMN])  # type: ignore[attr-defined]
    if settings.weight is not None:
        cells = cells.scaled(numbers[-1])
    counts.add_entries(cells, len(counts.outcomes.events_in(cells)))
