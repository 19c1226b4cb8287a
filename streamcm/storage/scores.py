"""The saved form of a score histogram or its snapshot."""

from __future__ import annotations

from typing import Any

import pyarrow as pa

from streamcm.accumulators.score_counts import ScoreCounts
from streamcm.accumulators.score_reads import ScoreReads
from streamcm.accumulators.scores import ScoreHistogram, ScoreSnapshot
from streamcm.codec.columns import (
    coded_column,
    edge_column,
    read_coded,
    read_edges,
    read_entries,
    read_reasons,
    reason_details,
    require,
)
from streamcm.codec.container import Contents
from streamcm.counting.axes.bins import bins_for, edge_codes
from streamcm.counting.class_rules import ClassRules
from streamcm.metrics.score_cells import SCORE_SUMS
from streamcm.storage.matrices import fill_ledger, ledger_columns, ledger_details, read_window


def write(scores: ScoreReads) -> tuple[dict[str, Any], dict[str, pa.Array]]:
    counts = scores._copied_counts()
    cells = counts.ledger.contents()
    details = {
        "classes": counts.rules.as_settings(),
        "bins": counts.bins.as_settings(),
        "threshold": counts.threshold,
        "left_out": reason_details(counts.left_out),
        **ledger_details(counts.ledger),
    }
    true = coded_column(cells.codes[0], counts.classes.values)
    edge = edge_column(cells.codes[1], counts.bins.edges)
    return details, {"true": true, "edge": edge, **ledger_columns(counts.ledger, cells)}


def read(contents: Contents) -> ScoreReads:
    details, columns = contents.details, contents.columns
    bins, threshold = bins_for(**details["bins"]), details["threshold"]
    require(threshold is None or float(threshold) in bins.edges, "the threshold is not an edge")
    rules = ClassRules.checked(**details["classes"])
    counts = ScoreCounts(rules, bins, read_window(details), threshold)
    rows, truths = read_coded(columns["true"])
    places, edges = read_edges(columns["edge"])
    codes = edge_codes(bins.edges, edges, bins.high)[places]
    cells = read_entries(columns, [rows, codes], SCORE_SUMS)
    require(not len(cells) or cells.sums.keys() >= {*SCORE_SUMS}, "a sum of scores is absent")
    cells = counts.recoded(truths, cells)
    require(cells.codes.min(initial=0) >= 0, "a class is null or ignored")
    fill_ledger(counts.ledger, cells, contents)
    counts.left_out = read_reasons(details["left_out"])
    if contents.kind == "ScoreHistogram":
        return ScoreHistogram._around(counts)
    require(counts.ledger.window is None, "a snapshot has a window")
    return ScoreSnapshot._around(counts)
