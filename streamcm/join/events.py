"""Joined predictions as the rows that a monitor would have been given."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamcm.arrays import Array
from streamcm.counting.kind import predicted_in
from streamcm.counting.marks import HOLDS_DEFAULT
from streamcm.counting.table import Table
from streamcm.inputs.arrow import to_arrow
from streamcm.inputs.labels import Spelling
from streamcm.join.records import number_fields
from streamcm.join.rules import Events


def count_events(
    counts: Table,
    events: Events,
    slices: Sequence[tuple[Any, ...]],
    truths: Sequence[Any],
    predicted: Sequence[Any],
) -> None:
    """Add events whose codes point into these values. What a cell holds is left to `counts`."""
    settings, records = counts.settings, events.records
    if not len(records):
        return
    used, places = np.unique(records["slice"], return_inverse=True)
    coded = {
        name: _Coded([slices[code][at] for code in used.tolist()], places)
        for at, name in enumerate(settings.by)
    }
    coded[settings.true] = _Coded([*truths, None], events.truths)  # NO_TRUTH takes the last
    if settings.pred:
        coded[settings.pred] = _Coded(list(map(predicted_in, predicted)), records["code"])
    numbers: dict[str, Any] = {n: records[field] for field, n in number_fields(settings).items()}
    if settings.unobserved:
        numbers[settings.unobserved] = records["unobserved"]
    if settings.sampling_weight:
        numbers[settings.sampling_weight] = events.sampling_weights
    if events.holds_default.any() and not settings.is_inherited:  # whose earlier ones have no mark
        numbers[HOLDS_DEFAULT] = events.holds_default
    # A column is typed or spelled as a whole, so rows go in groups that agree on which.
    groups = np.zeros(len(records), np.int64)
    for column in coded.values():
        if column.is_spelled.any() and not column.is_spelled.all():
            groups = np.unique(2 * groups + column.is_spelled, return_inverse=True)[1]
    for group in range(int(groups.max()) + 1):
        rows = np.flatnonzero(groups == group)
        columns = {name: values[rows] for name, values in numbers.items()}
        if settings.probabilities:
            chances, names = records["probabilities"][rows], settings.predictions
            columns |= dict(zip(names, chances.T if len(names) > 1 else [chances], strict=True))
        if settings.window and settings.time:
            columns[settings.time] = to_arrow(records["time"][rows], kind=pa.timestamp("us", "UTC"))
        columns |= {name: column.values[rows].tolist() for name, column in coded.items()}
        counts.add(columns, [name for name, column in coded.items() if column.is_spelled[rows[0]]])


class _Coded:
    def __init__(self, values: Sequence[object], codes: Array) -> None:
        plain = np.empty(len(values), object)
        plain[:] = [value.text if isinstance(value, Spelling) else value for value in values]
        self.values = plain[codes]
        self.is_spelled = np.array([isinstance(value, Spelling) for value in values], bool)[codes]
