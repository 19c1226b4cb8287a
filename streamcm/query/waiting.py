"""The columns that say how many predictions of each row of results still wait for a label."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa

from streamcm.arrays import Array
from streamcm.counting.codes.vocabulary import MISSING
from streamcm.counting.entries import Entries
from streamcm.errors import InputError
from streamcm.inputs.arrow import to_arrow, values_to_arrow
from streamcm.query.view import View
from streamcm.query.window_plan import WindowPlan

Grouped = Callable[[View], Iterable[tuple[Array, Array, Entries]]]


class Waiting:
    """The unlabelled predictions, under the keys of their rows: window x slices + slice."""

    def __init__(self, view: View, plan: WindowPlan, grouped: Grouped, slice_count: int) -> None:
        self._view, self._plan = view, plan
        try:
            matrix, _, predicted = view.reading.as_matrix("")
            self._labels = matrix.labels
        except InputError:  # scores without a threshold predict no class
            predicted, self._labels = np.zeros(view.reading.sizes[1], np.int32), []
        unlabelled = copy.copy(view)
        reading = unlabelled.reading = copy.copy(view.reading)
        reading.rows = (reading.rows == MISSING).astype(np.int32) - 1
        reading.columns = np.append(predicted, np.int32(-1))[reading.columns.clip(min=-1)]
        reading.sizes = 1, len(self._labels) + 1
        keys, parts = [np.empty(0, np.int64)], [Entries.none(3)]
        for windows, slices, cells in grouped(unlabelled):
            keys.append((windows.astype(np.int64) * slice_count + slices)[cells.codes[0]])
            parts.append(cells)
        self.keys, self._cells = np.concatenate(keys), Entries.joined(parts)

    def columns(self, keys: Array, windows: Array) -> list[tuple[str, pa.Array]]:
        starts, stops = self.keys.searchsorted(keys), self.keys.searchsorted(keys, "right")
        totals = np.concatenate([[0], self._cells.events.cumsum()])
        unlabelled = totals[stops] - totals[starts]
        columns = [("unlabelled", to_arrow(unlabelled))]
        if self._labels:
            answered = self._cells.codes[2] < len(self._labels)
            cells, own = self._cells[answered], self.keys[answered]
            starts, stops = own.searchsorted(keys), own.searchsorted(keys, "right")
            offsets = np.concatenate([[0], (stops - starts).cumsum()]).astype(np.int32)
            chosen = np.repeat(starts - offsets[:-1], stops - starts) + np.arange(offsets[-1])
            classes = values_to_arrow(self._labels).take(to_arrow(cells.codes[2, chosen]))
            counts = to_arrow(cells.events[chosen])
            by_class = pa.MapArray.from_arrays(to_arrow(offsets), classes, counts)
            columns.append(("unlabelled_by_class", by_class))
        return [*columns, ("final", to_arrow((unlabelled == 0) | self._past_waiting()[windows]))]

    def _past_waiting(self) -> Array:
        """The windows whose labels can no longer come."""
        status, horizon, ends = self._view.label_status, self._view.horizon, self._plan.ends
        if status is None or status.final_before is None:
            return np.zeros(len(ends), bool)
        is_past: Array = ends <= status.final_before
        has_expired_row = horizon is not None and self._plan.window is not None
        is_past[0] = has_expired_row and (horizon or 0) <= status.final_before
        return is_past


def incomplete_keys(view: View, plan: WindowPlan, grouped: Grouped, slice_count: int) -> Array:
    """The keys of the rows that hold predictions whose labels are still coming."""
    if not len(view.incomplete_panes):
        return view.incomplete_panes
    part = copy.copy(view)
    part.cells = view.cells.only(view.incomplete_panes)
    return Waiting(part, plan, grouped, slice_count).keys
