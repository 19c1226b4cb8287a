"""A change in a metric that confused pairs cannot account for, such as ROC AUC, slice by slice."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamcm.analysis.alerts.comparison import columns_of, went
from streamcm.analysis.alerts.history import History, slice_text


class SliceChanges:
    """Takes the whole for the mean of its slices, which is exact for a mean over events.

    Arrays of two rows are for before and after, but in `by_slice` for mix and within.
    """

    def __init__(self, histories: Sequence[History], metric: str) -> None:
        self.metric = metric
        sides = [(history, np.flatnonzero(history.labelled)) for history in histories]
        keys: dict[Any, tuple[Any, ...]] = {}
        own_keys = []
        for history, rows in sides:
            spelled, codes = history.keys(history.columns), history.slices[rows].tolist()
            own_keys.append([spelled[code] for code in codes])
            keys |= {spelled[c]: tuple(v[c] for v in history.columns.values()) for c in codes}
        self.columns = columns_of(list(histories[1].columns), keys)
        places = {key: place for place, key in enumerate(keys)}

        self.events, amounts = np.zeros((2, len(keys)), np.int64), np.zeros((2, len(keys)))
        self.slice_values, self.values = np.full((2, len(keys)), np.nan), []
        for side, ((history, rows), own) in enumerate(zip(sides, own_keys, strict=True)):
            at, measure = [places[key] for key in own], history.reading.measure
            found = measure(history.cells(rows), [metric], False)
            self.events[side, at], amounts[side, at] = found.n, found.total_weight
            self.slice_values[side, at] = found.metrics[metric]
            whole = measure(history.pooled(rows, np.zeros_like(rows)), [metric], False)
            self.values.append(float(whole.metrics[metric][0]))
        self.shares = amounts / amounts.sum(axis=1, keepdims=True)

        # A slice with a value on one side only has not changed within.
        values = np.where(np.isnan(self.slice_values), self.slice_values[::-1], self.slice_values)
        mix = (self.shares[1] - self.shares[0]) * (values.mean(axis=0) - np.mean(self.values))
        within = self.shares.mean(axis=0) * (values[1] - values[0])
        self.by_slice = np.nan_to_num([mix, within])

    def summary(self) -> str:
        code = int(abs(self.by_slice.sum(axis=0)).argmax())
        (mix, within), place = abs(self.by_slice[:, code]), slice_text(self.columns, code)
        if mix > within:
            return f"{place} {went(self.shares[:, code])} of the traffic"
        before, after = self.slice_values[:, code]
        change = f"{self.metric} went from {before:.4g} to {after:.4g}"
        return f"in {place}, {change}" if place else change
