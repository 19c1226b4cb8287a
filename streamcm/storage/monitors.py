"""The saved form of a monitor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from streamcm.accumulators.monitor import Monitor
from streamcm.arrays import Array
from streamcm.codec.columns import (
    INSTANT,
    coded_column,
    edge_column,
    quantity_columns,
    read_coded,
    read_edges,
    read_entries,
    read_reasons,
    reason_details,
    require,
)
from streamcm.codec.container import Contents
from streamcm.counting.axes.panes import TIMELESS
from streamcm.counting.axes.slices import as_slice
from streamcm.counting.label_status import LabelStatus
from streamcm.counting.rows import COLUMN, PANE, ROW, SLICE
from streamcm.counting.sets.label_sets import unpacked
from streamcm.counting.settings import Settings
from streamcm.counting.table import Table
from streamcm.inputs.arrow import nulls_of, numbers_of, to_arrow
from streamcm.inputs.labels import Spelling, as_label
from streamcm.inputs.spellings import any_spelled, as_spelling
from streamcm.inputs.times.windows import Sliding, Tumbling, Window
from streamcm.storage.multilabel import check_consistent


def write(monitor: Monitor) -> tuple[dict[str, Any], dict[str, pa.Array]]:
    export = monitor._export()
    cells, settings = export.cells.entries(), export.settings
    starts = export.starts[cells.codes[PANE]]
    columns, spelled = {"pane_start": to_arrow(starts, starts != TIMELESS, INSTANT)}, []
    axes = [
        (name, values, SLICE)
        for name, values in zip(_slice_names(settings), export.slices, strict=True)
    ]
    outcomes = monitor._counts.outcomes
    axes += [(outcomes.row_name, export.rows, ROW), (outcomes.column_name, export.columns, COLUMN)]
    for name, values, axis in axes:
        if name == "edge":  # thousands exist, and most are empty
            columns[name] = edge_column(cells.codes[axis], np.array(values[:-1]))
            continue
        if any_spelled(values):
            spelled.append(name)
            values = [None if value is None else str(_text(value)) for value in values]
        distinct = {value: place for place, value in enumerate(dict.fromkeys(values))}
        places = np.array([distinct[value] for value in values], np.int32)
        columns[name] = coded_column(places[cells.codes[axis]], list(distinct))
    details = {
        "settings": settings_to_json(settings),
        "spelled": spelled,
        "horizon": export.horizon,
        "labels": None if export.label_status is None else export.label_status.as_json(),
        "left_out": reason_details(export.left_out),
    }
    if export.like_days:  # a worker's share, whose times only the whole can judge
        details["like_days"] = export.like_days
    return details, columns | quantity_columns(cells)


def read(contents: Contents) -> Monitor:
    details, columns = contents.details, contents.columns
    counts = Table(settings_from_json(details["settings"]))

    def coded(name: str, check: Any) -> tuple[Array, list[Any]]:
        if name == "edge":
            return read_edges(columns[name])
        codes, values = read_coded(columns[name])
        if name in details["spelled"]:
            return codes, [None if value is None else Spelling(value + "") for value in values]
        return codes, list(map(check, values))

    outcomes = counts.outcomes
    rows, true = coded(outcomes.row_name, as_label)
    places, predicted = coded(outcomes.column_name, as_label)
    starts, panes = _read_starts(columns["pane_start"], counts.settings.window)
    if details["horizon"] is not None:
        require(counts.settings.keep and type(details["horizon"]) is int, "the horizon is invalid")
        counts.fold_before(details["horizon"])
    require(TIMELESS not in starts or len(counts.panes), "a pane has no start")
    slices, slice_values = _combinations(
        [coded(n, as_slice) for n in _slice_names(counts.settings)], len(rows)
    )
    with counts.growing():
        maps = counts.panes.adopt(starts, fold=False), counts.slices.adopt(slice_values)
        cells = read_entries(columns, [panes, slices, rows, places], outcomes.sum_names)
        cells = cells.mapped(*maps, *outcomes.adopt(true, predicted))
    require(not len(cells) or cells.sums.keys() >= {*outcomes.sum_names}, "a sum is absent")
    if counts.settings.multilabel:
        labels, triples = outcomes.values()
        places = cells.codes[PANE].astype(np.int64) << 32 | cells.codes[SLICE]
        groups = np.unique(places, return_inverse=True)[1]
        sizes = unpacked(np.array(triples, np.int64)[cells.codes[COLUMN]])
        check_consistent(groups, cells.codes[ROW], sizes, cells.events, len(labels) - 1)
    counts.add_entries(cells, int(outcomes.events_in(cells).events.sum()))
    if details["labels"] is not None:
        counts.label_status = LabelStatus.from_json(details["labels"])
    counts.like_days = int(details.get("like_days", 0))
    counts.left_out = read_reasons(details["left_out"])
    return Monitor._around(counts)


def settings_to_json(settings: Settings) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        if isinstance(value, Window):
            every = {"every": value.every} if isinstance(value, Sliding) else {}
            return {"length": value.length, **every, "tz": value.tz}
        return {"spelled": value.text} if isinstance(value, Spelling) else value

    keywords = settings.as_keywords()
    if settings.is_inherited:
        del keywords["unanswered"]
    return {name: plain(value) for name, value in keywords.items()}


def settings_from_json(keywords: dict[str, Any]) -> Settings:
    def rich(value: Any) -> Any:
        if isinstance(value, list):
            return [rich(item) for item in value]
        if not isinstance(value, dict):
            return value
        if "spelled" in value:
            return Spelling(value["spelled"] + "")
        return Sliding(**value) if "every" in value else Tumbling(**value)

    given = {name: rich(value) for name, value in keywords.items()}
    settings = Settings.checked(**{"unanswered": "skip"} | given)
    return replace(settings, is_inherited="unanswered" not in given)


def _slice_names(settings: Settings) -> list[str]:
    return [f"by.{name}" for name in settings.by]


def _text(value: Any) -> str:
    spelled = as_spelling(value)
    assert spelled is not None
    return spelled.text


def _read_starts(column: pa.Array, window: Window | None) -> tuple[Array, Array]:
    require(column.type == INSTANT, "pane_start is not a timestamp")
    starts, nulls = numbers_of(column, np.int64), nulls_of(column)
    starts, panes = np.unique(
        starts if nulls is None else np.where(nulls, TIMELESS, starts), return_inverse=True
    )
    if len(timed := starts[starts != TIMELESS]):
        require(window and (window.panes(timed)[0] == timed).all(), "a pane is not the window's")
    return starts, panes


def _combinations(
    columns: Sequence[tuple[Array, list[Any]]], rows: int
) -> tuple[Array, list[list[Any]]]:
    """Each row's slice, and each column's value in each slice."""
    if len(columns) == 1:
        return columns[0][0], [columns[0][1]]
    slices, first_rows = np.zeros(rows, np.int64), np.zeros(0, np.int64)
    for codes, values in columns:
        _, first_rows, slices = np.unique(slices * len(values) + codes, True, True)
    return slices, [
        [values[code] for code in codes[first_rows].tolist()] for codes, values in columns
    ]
