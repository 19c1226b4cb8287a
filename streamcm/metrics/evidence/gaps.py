"""Runs of empty windows that a series' own past does not account for."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from streamcm.arrays import Array

_HISTORY = 400  # windows with events: two weekends of hourly ones
_FEWEST_WINDOWS, _FEWEST_EVENTS = 3, 20


class Gap(NamedTuple):
    after: int  # the place of the last window with events
    fired: int  # a window's number, as is `resolved`
    resolved: int | None
    usual: float  # events a window


def surprising_gaps(
    series: Array, numbers: Array, events: Array, judged: range, budgets: Array, shortest: int
) -> list[Gap]:
    """Windows with events come by series and then by number. Only `judged` numbers can be empty.

    `budgets` holds the chance of a false alarm for a gap after each window.
    """
    places = np.arange(len(series))
    goes_on = np.diff(series, append=-1) == 0
    starts = np.maximum(numbers + 1, judged.start)
    stops = np.where(goes_on, np.roll(numbers, -1), judged.stop)
    lengths = (np.minimum(stops, judged.stop) - starts).clip(min=0)
    habits = np.where(stops < judged.start, stops - numbers - 1, lengths)
    oldest = np.maximum(series.searchsorted(series), places - _HISTORY + 1)
    known = places - oldest + 1

    def recent_mean(values: Array) -> Array:
        sums = np.append(0, values.cumsum())
        means: Array = (sums[places + 1] - sums[oldest]) / known
        return means

    # For Poisson counts of any rates, the mean of 2 ** -count exceeds the chance of none.
    halves = recent_mean(1 << (30 - events.clip(max=30))) / 2.0**30
    usual = recent_mean(events)
    needed = np.maximum(np.ceil(np.log(budgets) / np.log(halves)), shortest)
    is_established = (known >= _FEWEST_WINDOWS) & (usual * known >= _FEWEST_EVENTS)
    gaps = []
    for place in np.flatnonzero(is_established & (lengths >= needed)).tolist():
        # The longest earlier gap may have been an outage. One that came twice is a rhythm.
        earlier = np.sort(habits[oldest[place] : place])[:-1]
        wait = max(int(needed[place]), int(1.5 * earlier[-1]) + 1)
        if empty := int(earlier.sum()):
            chance = empty / (empty + int(known[place]))
            wait = max(wait, math.ceil(math.log(budgets[place]) / math.log(chance)))
        if lengths[place] >= wait:
            resolved = int(stops[place]) if goes_on[place] and stops[place] <= judged.stop else None
            gaps.append(Gap(place, int(starts[place]) + wait - 1, resolved, float(usual[place])))
    return gaps
