"""The columns that say how many predictions of each row of results still wait for a label."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from streamcm.arrays import Array, spans
from streamcm.counting.marks import UNOBSERVED
from streamcm.errors import InputError
from streamcm.inputs.arrow import to_arrow, values_to_arrow
from streamcm.query.grouped import Grouped


class Waiting:
    """The unlabelled predictions by predicted class, under the ascending keys of their groups.

    The unobserved are not among them, since they wait for nothing.
    """

    def __init__(self, grouped: Grouped, panes: Array | None = None) -> None:
        self._view, self._plan = grouped.view, grouped.plan
        try:
            matrix, _, predicted = grouped.view.reading.as_matrix("")
            self._labels = matrix.labels
        except InputError:  # scores without a threshold predict no class
            predicted, self._labels = np.zeros(grouped.view.reading.sizes[1], np.int32), []
        self.keys, self.cells = grouped.by_key(
            part.marked(UNOBSERVED, has_it=False) for part in grouped.unlabelled(predicted, panes)
        )

    def columns(self, keys: Array, windows: Array) -> list[tuple[str, pa.Array]]:
        starts, stops = self.keys.searchsorted(keys), self.keys.searchsorted(keys, "right")
        totals = np.concatenate([[0], self.cells.events.cumsum()])
        unlabelled = totals[stops] - totals[starts]
        columns = [("unlabelled", to_arrow(unlabelled))]
        if self._labels:
            answered = self.cells.codes[2] < len(self._labels)
            cells, own = self.cells[answered], self.keys[answered]
            starts, stops = own.searchsorted(keys), own.searchsorted(keys, "right")
            offsets = np.concatenate([[0], (stops - starts).cumsum()]).astype(np.int32)
            chosen = spans(starts, stops)[1]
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


def incomplete_keys(grouped: Grouped) -> Array:
    """The keys of the groups that hold predictions whose labels are still coming."""
    panes = grouped.view.incomplete_panes
    return Waiting(grouped, panes).keys if len(panes) else panes
