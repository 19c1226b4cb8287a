"""One event at a time: checked at once, but counted together with its neighbours."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from streamcm.counting.entries import Entries, weight_sums
from streamcm.counting.numbers import HEAVIEST, as_weight
from streamcm.counting.timestamps import TimeSettingError
from streamcm.counting.vocabulary import CLASS_BITS
from streamcm.errors import InputError
from streamcm.monitoring.counts import MonitorCounts
from streamcm.monitoring.rows import NO_TIME, PANE, SKIPPED, place_of, reason_for
from streamcm.monitoring.settings import Settings
from streamcm.monitoring.tables import optional_getter, quick_getter

# The tail is a flat list: each event's time, its codes in one number and, if weighted, its weight.
LONGEST_TAIL = 8192
SLICE_SHIFT, ROW_SHIFT = 2 * CLASS_BITS, CLASS_BITS


def event_fields(settings: Settings) -> tuple[Any, ...]:
    """How `update` gets an event's values: by keys if they are flat, else by functions."""
    true, pred, time = settings.true, settings.pred or "", settings.window and settings.time
    is_flat = "." not in f"{true}{pred}{time}"
    getters = optional_getter(true), quick_getter([pred]), quick_getter([time]) if time else None
    return (
        is_flat,
        *((true, pred, time) if is_flat else getters),
        quick_getter(settings.by),
        None if settings.weight is None else quick_getter([settings.weight]),
        settings.time_reader.one,
    )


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
        slice_code, (row, column) = counts.slices.one(values), counts.outcomes.one(values)
        weight = [read(settings.weight, event_weight)] if settings.weight is not None else []
    codes = [NO_TIME if micros is None else 0, slice_code, row, column, *faults]
    if min(codes) < 0:
        counts.take_back(lengths)
        return reason_for(codes)
    return micros, slice_code << SLICE_SHIFT | row << ROW_SHIFT | column, *weight


def count_tail(counts: MonitorCounts, tail: list[Any]) -> None:
    weights = None
    if counts.settings.weight is not None:
        weights = np.array(tail[2::3], np.float64)
        del tail[2::3]
    micros, keys = np.frombuffer(struct.pack(f"{len(tail)}q", *tail), np.int64).reshape(-1, 2).T
    mask = (1 << CLASS_BITS) - 1
    codes = np.array(
        [keys * 0, keys >> SLICE_SHIFT, keys >> ROW_SHIFT & mask, keys & mask], np.int32
    )
    if counts.settings.window is not None:
        with counts.growing():
            counts.panes.locate(np.ascontiguousarray(micros), codes[PANE])
    counts.add_entries(Entries(codes, None, weight_sums(weights)), len(keys))


def event_weight(value: Any) -> float:
    if type(value) is float and 0 <= value <= HEAVIEST:
        return value
    return as_weight(value, text=True)
