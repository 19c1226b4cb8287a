"""Dates that would pass for seconds since 1970: a spreadsheet's 45306, or 2024010210."""

from __future__ import annotations

import numpy as np

from streamcm.arrays import Array
from streamcm.inputs.columns import Column
from streamcm.inputs.times.durations import SECOND
from streamcm.inputs.times.text import TimeSettingError, read_number
from streamcm.inputs.times.zones import Times

_FIRST, _LAST = 20_000 * SECOND, 60_000 * SECOND  # as days, the years 1954 to 2064
_LAST_MONTH, _FIRST_HOUR = 209_912 * SECOND, 2_000_010_100 * SECOND
_SAMPLE = 256


def are_like_days(column: Column, times: Times) -> bool:
    """Whether a batch that was read without a `time_format` reads as dates too."""
    rows: Array = np.arange(0, len(times.micros), 1 + len(times.micros) // _SAMPLE)
    if unusable := [flags for flags in (times.missing, times.bad) if flags is not None]:
        rows = np.flatnonzero(~np.logical_or.reduce(unusable))
        rows = rows[:: 1 + len(rows) // _SAMPLE]
    micros = times.micros[rows]
    if not len(rows) or _LAST_MONTH < micros.min() <= micros.max() < _FIRST_HOUR:
        return False  # the usual way out, as times of today lie between those
    dates = rows[_read_as_dates(micros)]
    # Nine in ten will do, so that a stray 0 does not turn the dates into seconds.
    are_most = len(dates) > 0.9 * len(rows)
    return are_most and read_number(str(column[int(dates[0])]).strip()) is not None


def _read_as_dates(micros: Array) -> Array:
    """Which read as day numbers, or as YYYYMM or YYYYMMDDHH in this century."""
    numbers, fractions = np.divmod(micros, SECOND)
    hours = np.where(numbers < 10**6, numbers * 10_000 + 100, numbers)
    month, day = hours // 10_000 % 100, hours // 100 % 100
    is_compact = (fractions == 0) & (hours // 10**8 == 20) & (hours % 100 < 24)
    is_compact &= (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
    is_date: Array = is_compact | ((micros >= _FIRST) & (micros <= _LAST))
    return is_date


def days_or_seconds(place: str) -> TimeSettingError:
    return TimeSettingError(
        f"{place}: the times read as dates too: a spreadsheet's day numbers of 20,000 to "
        "60,000, YYYYMM or YYYYMMDDHH. Save day numbers as dates; else give time_format "
        '(--time-format) as "%Y%m", "%Y%m%d%H", or "s" for seconds since 1970'
    )
