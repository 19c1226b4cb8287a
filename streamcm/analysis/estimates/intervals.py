"""An estimate's interval: from copies of its group, and then from its own past errors."""

from __future__ import annotations

import numpy as np

from streamcm.arrays import Array, ratio
from streamcm.metrics.intervals import student_quantile
from streamcm.metrics.names import metric_named


def bounds_of(name: str, value: Array, copies: Array, z: float) -> Array:
    """The last copy has no noise. The scale evens out the spread of a share or a count."""
    metric, copies = metric_named(name), copies - np.nan_to_num(copies[-1] - value)
    is_bounded, span = np.isfinite(metric.highest), metric.highest - metric.lowest
    if is_bounded:
        evened = np.arcsin(np.sqrt(((copies - metric.lowest) / span).clip(0, 1)))
    else:
        evened = np.sqrt(copies.clip(min=0))
    is_known = ~np.isnan(evened[:-1])
    known = np.where(is_known, evened[:-1], 0.0)
    mean, square = (ratio((known**power).sum(axis=0), is_known.sum(axis=0)) for power in (1, 2))
    ends = mean + np.array([[-z], [z]]) * np.sqrt((square - mean**2).clip(min=0))
    top = np.pi / 2 if is_bounded else np.inf
    ends = np.where(is_known.any(axis=0), ends.clip(0, top), np.array([[0], [top]]))
    low, high = metric.lowest + span * np.sin(ends) ** 2 if is_bounded else ends**2
    return np.array([np.minimum(low, value), np.maximum(high, value)])


def widened(name: str, value: Array, bounds: Array, excess: Array, tests: Array, z: float) -> Array:
    """By a further variance, which so many tests have shown."""
    reach = student_quantile(z, np.fmax(tests, 1)) * np.sqrt(np.fmax(excess, 0))
    metric = metric_named(name)
    wider: Array = value + np.hypot(bounds - value, reach) * [[-1], [1]]
    return wider.clip(metric.lowest, metric.highest)
