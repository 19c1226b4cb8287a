"""One event at a time: checked at once, but counted together with its neighbours."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from streamcm.counting.entries import Entries
from streamcm.counting.numbers import HEAVIEST, as_number, as_weight
from streamcm.counting.timestamps import TimeSettingError
from streamcm.counting.vocabulary import CLASS_BITS
from streamcm.errors import InputError
from streamcm.monitoring.counts import MonitorCounts
from streamcm.monitoring.rows import COLUMN, NO_TIME, PANE, SKIPPED, place_of, reason_for
from streamcm.monitoring.settings import Settings
from streamcm.monitoring.tables import optional_getter, quick_getter

# The tail is a flat list: each cell's time, its codes in one number, then any score and weight.
LONGEST_TAIL = 8192
SLICE_SHIFT, ROW_SHIFT = 2 * CLASS_BITS, CLASS_BITS


def event_fields(settings: Settings) -> tuple[Any, ...]:
    """How `update` gets an event's values: by keys if they are flat, else by functions."""
    true, pred, time = (
        settings.true,
        settings.pred or settings.score or "",
        settings.window and settings.time,
    )
    is_flat = "." not in f"{true}{pred}{time}"
    getters = optional_getter(true), quick_getter([pred]), quick_getter([time]) if time else None
    return (
        is_flat,
        *((true, pred, time) if is_flat else getters),
        quick_getter(settings.by),
        _numbers_getter(settings),
        settings.time_reader.one,
    )


class AnyScore:
    """Stands in for the predictions that `update` has checked. Bins are found later, in bulk."""

    def __init__(self, low: float, high: float) -> None:
        self._low, self._high = low, high

    def __getitem__(self, score: Any) -> int:
        if isinstance(score, float) and self._low <= score <= self._high:
            return 0
        raise KeyError


def checked_predictions(counts: MonitorCounts) -> Any:
    bins = getattr(counts.outcomes, "bins", None)
    return {} if bins is None else AnyScore(bins.low, bins.high)


def _numbers_getter(settings: Settings) -> Any:
    score, weight = (name and quick_getter([name]) for name in (settings.score, settings.weight))
    if score and weight:
        return lambda event: (score(event), event_weight(weight(event)))
    if weight:
        return lambda event: (event_weight(weight(event)),)
    return (lambda event: (score(event),)) if score else None


def checked_event(counts: MonitorCounts, values: dict[str, Any]) -> tuple[Any, ...] | str:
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
        weight = [read(settings.weight, event_weight)] if settings.weight is not None else []
    codes = [NO_TIME if micros is None else 0, slice_code, *cells[0], *faults]
    if min(codes) < 0:
        counts.take_back(lengths)
        return reason_for(codes)
    score = [as_number(values[settings.score], text=True)] if settings.score is not None else []
    keys = (slice_code << SLICE_SHIFT | row << ROW_SHIFT | column for row, column in cells)
    return tuple(part for key in keys for part in (micros, key, *score, *weight))


def count_tail(counts: MonitorCounts, tail: list[Any]) -> None:
    settings, numbers = counts.settings, []
    for width in range(2 + len(settings.number_columns), 2, -1):
        numbers.append(np.array(tail[width - 1 :: width], np.float64))
        del tail[width - 1 :: width]
    micros, keys = np.frombuffer(struct.pack(f"{len(tail)}q", *tail), np.int64).reshape(-1, 2).T
    mask = (1 << CLASS_BITS) - 1
    codes = np.array(
        [keys * 0, keys >> SLICE_SHIFT, keys >> ROW_SHIFT & mask, keys & mask], np.int32
    )
    if settings.window is not None:
        with counts.growing():
            counts.panes.locate(np.ascontiguousarray(micros), codes[PANE])
    cells = Entries(codes)
    if settings.score is not None:
        cells.sums = counts.outcomes.place(numbers.pop(), codes[COLUMN])  # type: ignore[attr-defined]
    if settings.weight is not None:
        cells = cells.scaled(numbers.pop())
    counts.add_entries(cells, len(counts.outcomes.events_in(cells)))


def event_weight(value: Any) -> float:
    if type(value) is float and 0 <= value <= HEAVIEST:
        return value
    return as_weight(value, text=True)
