"""The rows of a results table as one series for each slice, ready to draw."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from streamcm.arrays import Array, ratio
from streamcm.display.tables import estimated_rows, spelled
from streamcm.display.tables import numbers as numbers
from streamcm.display.text import clipped, value_text
from streamcm.errors import InputError
from streamcm.inputs.times.durations import DAY
from streamcm.metrics.names import higher_is_better

# A stretch with no events sets strays apart if it dwarfs the windows and the data before it,
# and either little lies beyond it or it is longer than any model's life.
_GAP_IN_WINDOWS, _GAP_IN_SPANS = 200, 10
_STRAY_SHARE, _LIFETIME = 0.05, 20 * 365 * DAY
_PRIOR_EVENTS = 20


def slices_of(table: pa.Table, columns: Sequence[str]) -> tuple[list[str], Array]:
    """The name of each slice, and each row's place among them."""
    texts = [spelled(table[name], value_text) for name in columns]
    keys = zip(*texts, strict=True) if texts else [("all",)] * len(table)
    places: dict[tuple[str, ...], int] = {}
    codes = np.array([places.setdefault(key, len(places)) for key in keys], np.int64)
    return [", ".join(clipped(part, 28) for part in key) for key in places], codes


def estimates(table: pa.Table, metric: str) -> Array:
    """The estimates, their lows and their highs; NaN in the rows that lack no label."""
    names = [f"{metric}_estimate{end}" for end in ("", "_low", "_high")]
    if names[0] not in table.column_names:
        return np.full((3, len(table)), np.nan)
    return np.where(estimated_rows(table), [numbers(table, name) for name in names], np.nan)


def best_known(table: pa.Table, metric: str) -> Array:
    """For ranking rows: the estimate where there is one, and elsewhere the measured value."""
    estimated = estimates(table, metric)[0]
    return np.where(np.isnan(estimated), numbers(table, metric), estimated)


def goodness(metric: str, values: Array) -> Array:
    """The values, negated where lower is better."""
    try:
        return values if higher_is_better(metric) else -values
    except InputError:  # a column such as n
        return values


def worst_first(goodness: Array, events: Array, slices: Array, starts: Array) -> Array:
    """The slices that occur, by their worst tenth of the period, so that a collapse shows."""
    tenths = ((starts - starts.min()) / (np.ptp(starts) + 1) * 10).astype(int).clip(max=9)
    weights = events * np.isfinite(goodness)
    sums = np.where(weights > 0, goodness, 0) * weights
    cells, size = slices * 10 + tenths, (slices.max() + 1) * 10
    sizes = np.bincount(cells, weights, size)
    # Drawn towards the overall mean, or a slice with one unlucky event would always lead.
    prior = _PRIOR_EVENTS * ratio(sums.sum(), weights.sum())
    means = (np.bincount(cells, sums, size) + prior) / (sizes + _PRIOR_EVENTS)
    order = np.argsort(np.where(sizes > 0, means, np.inf).reshape(-1, 10).min(1), kind="stable")
    return np.asarray(order[np.bincount(slices)[order] > 0])


def strays(starts: Array, ends: Array, events: Array) -> Array:
    """Which rows lie so far from the rest that showing them would crush it into a point."""
    times, window = np.unique(starts, return_inverse=True)
    behind = np.cumsum(np.bincount(window, events)) / max(events.sum(), 1)
    middle = times[min(int(np.searchsorted(behind, 0.5)), len(times) - 1)]
    later = times[:-1] >= middle
    span = np.where(later, times[:-1] - middle, middle - times[1:]).astype(float)
    beyond = np.where(later, 1 - behind[:-1], behind[:-1])
    gaps = np.diff(times)
    apart = gaps > np.maximum(_GAP_IN_SPANS * span, _GAP_IN_WINDOWS * np.median(ends - starts))
    apart &= (beyond < _STRAY_SHARE) | (gaps > _LIFETIME)
    first = times[1:][apart & ~later].max(initial=times[0])
    last = times[:-1][apart & later].min(initial=times[-1])
    return np.asarray((starts < first) | (starts > last))


def breaks(starts: Array, ends: Array, slices: Array) -> Array:
    """Where a line must lift, in rows ordered by slice and time: at a new slice or a gap."""
    steps, same = np.diff(starts), np.diff(slices) == 0
    apart = starts[1:] > ends[:-1]
    overlapping = same & (starts[1:] < ends[:-1]) & (steps > 0)
    if overlapping.any():  # sliding windows, whose step a clock change may stretch
        apart = steps > 1.5 * steps[overlapping].min()
    return np.flatnonzero(apart | ~same) + 1
