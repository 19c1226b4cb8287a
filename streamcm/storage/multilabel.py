"""The saved form of a multilabel matrix or its snapshot. A null label marks whole events."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from streamcm.accumulators.multilabel import MultilabelMatrix, MultilabelReads, MultilabelSnapshot
from streamcm.accumulators.multilabel_counts import MultilabelCounts
from streamcm.arrays import Array
from streamcm.codec.columns import (
    coded_column,
    plain_column,
    quantity_columns,
    read_coded,
    read_count,
    read_entries,
    require,
)
from streamcm.codec.container import Contents
from streamcm.counting.class_rules import ClassRules
from streamcm.counting.sets.label_sets import NO_ANSWER, packed, unpacked
from streamcm.inputs.arrow import numbers_of, to_arrow
from streamcm.inputs.labels import as_label
from streamcm.metrics.multilabel import EVENT_ROW

_OUTCOMES = ("tp", "fp", "fn")


def write(matrix: MultilabelReads) -> tuple[dict[str, Any], dict[str, pa.Array]]:
    with matrix._lock:
        counts = matrix._counts
        (labels, triples, cells), skipped = counts.contents(), counts.skipped
    details = {"labels": counts.rules.labels, "missing": counts.rules.missing, "skipped": skipped}
    own = triples[cells.codes[1]]
    outcomes = map(to_arrow, unpacked(own))
    flags = {"unanswered": to_arrow(own >= NO_ANSWER)} if (own >= NO_ANSWER).any() else {}
    # The dictionary also keeps the labels that exist but have not occurred.
    return details, {
        "label": coded_column(cells.codes[0], [None, *labels]),
        **dict(zip(_OUTCOMES, outcomes, strict=True)),
        **flags,
        **quantity_columns(cells),
    }


def read(contents: Contents) -> MultilabelReads:
    details, columns = contents.details, contents.columns
    rules = ClassRules.checked(labels=details["labels"], missing=details["missing"])
    codes, values = read_coded(columns["label"])
    labels = [as_label(value) for value in values[: len(columns["label"].dictionary)]]
    require(None not in labels and len(set(labels)) == len(labels), "a label is null or repeated")
    for name in _OUTCOMES:
        is_whole = columns[name].type == pa.int64() and not columns[name].null_count
        require(is_whole, f"{name} is not all int64")
    outcomes = np.array([numbers_of(columns[name]) for name in _OUTCOMES])
    own = packed(outcomes)
    if "unanswered" in columns:
        no_answer = plain_column(columns["unanswered"], pa.bool_())
        require((codes[no_answer] == len(labels)).all(), "a label's cell is unanswered")
        own[no_answer] |= NO_ANSWER
    triples, places = np.unique(own, return_inverse=True)
    cells = read_entries(columns, [np.where(codes == len(labels), EVENT_ROW, codes + 1), places])
    groups = np.zeros(len(cells), np.int64)
    check_consistent(groups, cells.codes[0], outcomes, cells.events, len(labels))
    counts = MultilabelCounts(rules)
    counts.add_contents(labels, triples, cells)
    counts.skipped = read_count(details["skipped"])
    kind = MultilabelMatrix if contents.kind == "MultilabelMatrix" else MultilabelSnapshot
    return kind._around(counts)


def check_consistent(
    groups: Array, rows: Array, outcomes: Array, events: Array, labels: int
) -> None:
    """In each group, numbered from 0, the labels' cells must add up to what the events' say."""
    whole, sizes = rows == EVENT_ROW, outcomes.sum(axis=0)
    in_range = ((outcomes >= 0) & (outcomes <= labels)).all() and (sizes <= labels).all()
    require(in_range and (sizes[~whole] == 1).all(), "a cell has impossible outcomes")
    gaps = np.zeros((groups.max(initial=0) + 1, 3), np.int64)
    np.add.at(gaps, groups, (outcomes * np.where(whole, events, -events)).T)
    _, firsts, places = np.unique(groups * (labels + 1) + rows, True, True)
    sizes = np.bincount(groups, events * whole)
    agree = not gaps.any() and (np.bincount(places, events) <= sizes[groups[firsts]]).all()
    require(agree, "the counts of labels and of events disagree")
