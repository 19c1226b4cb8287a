"""The saved form of class probabilities: the cells of its three parts, one after another."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from streamcm.accumulators.probabilities import ClassProbabilities, ProbabilitySnapshot
from streamcm.accumulators.probability_counts import LOG_LOSS, ProbabilityCounts
from streamcm.codec.columns import (
    coded_column,
    quantity_columns,
    read_coded,
    read_entries,
    read_reasons,
    reason_details,
    require,
)
from streamcm.codec.container import Contents
from streamcm.counting.class_rules import ClassRules
from streamcm.counting.entries import Entries
from streamcm.inputs.arrow import numbers_of, to_arrow

_AXES = ("row", "column")


def write(probabilities: ClassProbabilities) -> tuple[dict[str, Any], dict[str, pa.Array]]:
    counts = probabilities._copied_counts()
    parts = [cells.entries() for cells in counts.parts.values()]
    cells = Entries.joined(parts)
    details = {
        "classes": counts.rules.as_settings(),
        "left_out": reason_details(counts.left_out),
        "snapshot": isinstance(probabilities, ProbabilitySnapshot),
    }
    places = np.arange(len(parts), dtype=np.int32).repeat([len(part) for part in parts])
    axes = dict(zip(_AXES, map(to_arrow, cells.codes), strict=True))
    part = coded_column(places, list(counts.parts))
    return details, {"part": part, **axes, **quantity_columns(cells)}


def read(contents: Contents) -> ClassProbabilities:
    details, columns = contents.details, contents.columns
    counts = ProbabilityCounts(ClassRules.checked(**details["classes"]))
    axes = [columns[name] for name in _AXES]
    require(all(a.type == pa.int32() and not a.null_count for a in axes), "a code is invalid")
    cells = read_entries(columns, [numbers_of(axis) for axis in axes], [LOG_LOSS])
    require(not len(cells) or LOG_LOSS in cells.sums, "the log loss is absent")
    places, names = read_coded(columns["part"])
    require(names == list(counts.parts), "a part is unknown")
    counts.n = int(cells.events[places == 0].sum())
    for place, name in enumerate(names):
        part = cells[places == place]
        inside = (part.codes >= 0) & (part.codes < np.array(counts.sizes[name])[:, None])
        require(inside.all(), "a code is out of range")
        if name != "ranks":
            part.sums.pop(LOG_LOSS, None)
        if name == "scores":
            by_class = np.zeros(len(counts.labels), np.int64)
            np.add.at(by_class, part.codes[0] >> 1, part.events)
        whole = by_class if name == "scores" else part.events.sum()
        require(np.all(whole == counts.n), "the parts differ in their events")
        counts.parts[name].add(part)
    counts.left_out = read_reasons(details["left_out"])
    return (ProbabilitySnapshot if details["snapshot"] else ClassProbabilities)._around(counts)
