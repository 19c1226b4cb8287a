"""A spreadsheet's day numbers, such as 45306, which would pass for seconds of 1 January 1970."""

from __future__ import annotations

from typing import Any

import numpy as np

from streamcm.counting.durations import DAY, SECOND
from streamcm.counting.time_text import TimeSettingError, read_number
from streamcm.counting.timestamps import Times

_FIRST, _LAST = 20_000 * SECOND, 60_000 * SECOND  # as days, the years 1954 to 2064
MAY_BE_DAYS, LOOK_LIKE_DAYS = "may_be_days", "look_like_days"


def day_number_signs(column: Any, times: Times, pane: int) -> list[str]:
    """What speaks for days in a batch that was read without a `time_format`."""
    micros, first = times.micros, 0
    if unusable := [flags for flags in (times.missing, times.bad) if flags is not None]:
        usable = ~np.logical_or.reduce(unusable)
        micros, first = micros[usable], int(usable.argmax())
    if not len(micros) or not _FIRST <= micros[0] <= _LAST:  # the usual way out, without a pass
        return []
    is_number = read_number(str(column[first]).strip()) is not None
    if not is_number or micros.min() < _FIRST or micros.max() > _LAST:
        return []
    # As seconds they would all share one daily window; and times of day give days a fraction.
    return (
        [MAY_BE_DAYS, LOOK_LIKE_DAYS] if pane >= DAY or (micros % SECOND).any() else [MAY_BE_DAYS]
    )


def days_or_seconds(place: str) -> TimeSettingError:
    return TimeSettingError(
        f"{place}: every time is a number from 20,000 to 60,000, like a spreadsheet's day numbers. "
        'Format the column as dates and save it again, or give time_format="s" (--time-format) '
        "if they are seconds since 1970"
    )
