"""Dates that would pass for seconds since 1970: a spreadsheet's 45306, or 2024010210."""

from __future__ import annotations

from typing import Any

import numpy as np

from streamcm.counting.durations import DAY, SECOND
from streamcm.counting.time_text import TimeSettingError, read_number
from streamcm.counting.timestamps import Times
from streamcm.metrics.margins import Array

_FIRST, _LAST = 20_000 * SECOND, 60_000 * SECOND  # as days, the years 1954 to 2064
MAY_BE_DAYS, LOOK_LIKE_DAYS = "may_be_days", "look_like_days"


def day_number_signs(column: Any, times: Times, pane: int) -> list[str]:
    """What speaks for days in a batch that was read without a `time_format`."""
    micros, first = times.micros, 0
    if unusable := [flags for flags in (times.missing, times.bad) if flags is not None]:
        usable = ~np.logical_or.reduce(unusable)
        micros, first = micros[usable], int(usable.argmax())
    # The first row is the usual way out, without a pass.
    if not len(micros) or not (_FIRST <= micros[0] <= _LAST or _are_compact(micros[:1])):
        return []
    if read_number(str(column[first]).strip()) is None:
        return []
    if _are_compact(micros):
        return [MAY_BE_DAYS, LOOK_LIKE_DAYS]
    if micros.min() < _FIRST or micros.max() > _LAST:
        return []
    # As seconds they would all share one daily window; and times of day give days a fraction.
    return (
        [MAY_BE_DAYS, LOOK_LIKE_DAYS] if pane >= DAY or (micros % SECOND).any() else [MAY_BE_DAYS]
    )


def _are_compact(micros: Array) -> bool:
    """Whether all read as YYYYMM, or all as YYYYMMDDHH, in this century."""
    first = int(micros[0]) // SECOND
    if not (200_001 <= first <= 209_912 or 2_000_010_100 <= first <= 2_099_123_123):
        return False
    numbers, fractions = np.divmod(micros, SECOND)
    months, rest = np.divmod(numbers, 10_000) if first > 209_912 else (numbers, 100)
    fields = (
        (months // 100, 2000, 2099),
        (months % 100, 1, 12),
        (rest // 100, 1, 31),
        (rest % 100, 0, 23),
    )
    return not fractions.any() and all(np.all((low <= f) & (f <= high)) for f, low, high in fields)


def days_or_seconds(place: str) -> TimeSettingError:
    return TimeSettingError(
        f"{place}: all the times read as dates too: a spreadsheet's day numbers of 20,000 to "
        "60,000, YYYYMM or YYYYMMDDHH. Save them as dates, give a pattern such as "
        'time_format="%Y%m%d%H" (--time-format), or time_format="s" for seconds since 1970'
    )
