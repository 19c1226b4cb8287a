"""The saved form of any table: a row for each cell, and the rest in JSON."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamcm.arrays import Array
from streamcm.codec.columns import Columns, require
from streamcm.codec.container import Contents, pack
from streamcm.codec.settings import saved_settings, settings_details
from streamcm.counting.axes.panes import TIMELESS
from streamcm.counting.axes.slices import as_slice
from streamcm.counting.entries import Entries
from streamcm.counting.kind import Coded
from streamcm.counting.label_status import LabelStatus
from streamcm.counting.retention.decay_clock import DecayClock
from streamcm.counting.retention.ledgers import Kept
from streamcm.counting.retention.windows import Decay, Last
from streamcm.counting.rows import COLUMN, PANE, ROW, SLICE
from streamcm.counting.table import Export, Table
from streamcm.inputs.numbers import as_weight
from streamcm.kinds.tables import new_table


def to_bytes(table: Table, export: Export, kind: str) -> bytes:
    """`export` is the table's, and `kind` names the class of its owner."""
    settings, kept, out = export.settings, export.kept, Columns({})
    cells = export.cells.entries() if kept.cells is None else kept.cells
    if not settings.is_alone:
        starts = export.starts[cells.codes[PANE]]
        out.write_instants("pane_start", starts, starts != TIMELESS)
    for name, values in zip(settings.by, export.slices, strict=True):
        out.write_coded(f"by.{name}", cells.codes[SLICE], values)
    table.kind.save(out, (cells.codes[-2], export.rows), (cells.codes[-1], export.columns))
    if kept.dates is not None:
        out.write_instants("as_of", kept.dates)
    out.write_quantities(cells)
    details = settings_details(settings) | {"left_out": dict(sorted((+export.left_out).items()))}
    if settings.is_alone:
        details |= {"expired": kept.expired, "decayed": kept.decayed}
        details |= {"heaviest_reverted": kept.heaviest_reverted, "clock": kept.clock}
    else:
        labels = export.label_status and export.label_status.as_json()
        details |= {"spelled": out.spelled, "horizon": export.horizon, "labels": labels}
    if export.like_days:  # a worker's share, whose times only the whole can judge
        details["like_days"] = export.like_days
    if kind == "ProbabilitySnapshot":
        kind, details["snapshot"] = "ClassProbabilities", True
    return pack(Contents(kind, details, out.arrays))


def from_contents(contents: Contents) -> Table:
    details = contents.details if contents.kind == "Monitor" else _completed(contents.details)
    table = new_table(saved_settings(contents.kind, details))
    saved = Columns(contents.columns, () if table.settings.is_alone else details["spelled"])
    (rows, true), (columns, predicted) = table.kind.load(saved)
    with table.growing():
        outer = _read_outer_axes(table, saved, details, len(rows))
        codes = table.kind.adopt(true, predicted)
    cells = saved.read_quantities([*outer, codes[0][rows], codes[1][columns]], table.kind.sum_names)
    table.kind.check_loaded(cells)
    if table.settings.is_alone:
        _fill_ledger(table, cells.at(*cells.codes[ROW : COLUMN + 1]), saved, details)
    else:
        table.add_entries(cells)
        table.like_days = int(details.get("like_days", 0))
        if details["labels"] is not None:
            table.label_status = LabelStatus.from_json(details["labels"])
    reasons = details["left_out"]
    require(not reasons.keys() & {"received", "counted"}, "a reason has a reserved name")
    table.left_out = Counter({reason: _count(events) for reason, events in reasons.items()})
    return table


def _completed(details: dict[str, Any]) -> dict[str, Any]:
    """In format 1, each kind of accumulator had only the details that it needed then."""
    if "skipped" in details:
        classes = {name: details[name] for name in ("labels", "missing")}
        details = {"classes": classes, "left_out": {"missing": details["skipped"]}}
    return {"window": None, "expired": 0, "decayed": False, "heaviest_reverted": 0.0} | details


def _read_outer_axes(
    table: Table, saved: Columns, details: dict[str, Any], cells: int
) -> list[Array]:
    """Each cell's pane and slice."""
    settings, window = table.settings, table.settings.window
    if settings.is_alone:
        return [np.zeros(cells, np.int32)] * 2
    starts, panes = np.unique(saved.read_instants("pane_start", TIMELESS), return_inverse=True)
    if len(timed := starts[starts != TIMELESS]):
        require(window and (window.panes(timed)[0] == timed).all(), "a pane is not the window's")
    if details["horizon"] is not None:
        require(settings.keep and type(details["horizon"]) is int, "the horizon is invalid")
        table.fold_before(details["horizon"])
    require(TIMELESS not in starts or len(table.panes), "a pane has no start")
    slices, values = _combinations(
        [saved.read_coded(f"by.{n}", as_slice) for n in settings.by], cells
    )
    return [table.panes.adopt(starts, fold=False)[panes], table.slices.adopt(values)[slices]]


def _combinations(columns: Sequence[Coded], rows: int) -> tuple[Array, list[list[Any]]]:
    """Each row's slice, and each column's value in each slice."""
    if len(columns) == 1:
        return columns[0][0], [list(columns[0][1])]
    slices, first_rows = np.zeros(rows, np.int64), np.zeros(0, np.int64)
    for codes, values in columns:
        _, first_rows, slices = np.unique(slices * len(values) + codes, True, True)
    return slices, [
        [values[code] for code in codes[first_rows].tolist()] for codes, values in columns
    ]


def _fill_ledger(table: Table, cells: Entries, saved: Columns, details: dict[str, Any]) -> None:
    window, events = table.settings.retention, int(table.kind.events_in(cells).events.sum())
    own: tuple[Entries | None, Array | None, dict[str, Any] | None] = None, None, None
    if isinstance(window, Last):
        marks = table.kind.counts_events(cells.codes[0, -1:])
        fits = events <= window.n and (cells.events == 1).all() and (marks is None or marks.all())
        require(fits, "the rows are not the events of the window")
        own = cells, None, None
    elif isinstance(window, Decay):
        own = cells, *_read_clock(window, saved, details["clock"], len(cells), events)
    heaviest = as_weight(details["heaviest_reverted"])
    kept = Kept(_count(details["expired"]), bool(details["decayed"]), heaviest, *own)
    table.ledger.restore(kept, [] if window else [cells], events)


def _read_clock(
    window: Decay, saved: Columns, clock: dict[str, Any], cells: int, events: int
) -> tuple[Array, dict[str, Any]]:
    """The moment as of which each cell has its weights, and where the stream stands."""
    if not cells and clock["now"] is None:
        return np.empty(0, np.int64), {"now": None, "landmark": 0, "earlier": 0, "reached": None}
    if window.by_time and "as_of" in saved:
        dates, ticks = saved.read_instants("as_of"), clock["ticks"]
        _check_moments(
            clock["now"], clock["reached"] or 0, *dates.tolist(), *(at for at, _ in ticks)
        )
        seen = _count(clock["earlier"]) + sum(_count(count) for _, count in ticks)
        require(ticks and ticks == sorted(ticks) and seen <= events, "the clock is invalid")
        return dates, clock
    _check_moments(now := clock["now"], landmark := clock["landmark"])
    (check := DecayClock(window)).advance(landmark)
    require(landmark <= now and not check.must_rescale_for(now), "the clock is invalid")
    if window.by_time:  # format 1, whose clock never went back
        clock = {"now": None, "earlier": events, "reached": now}
    return np.full(cells, landmark), clock


def _check_moments(*moments: object) -> None:
    require(all(type(at) is int and abs(at) < 2**61 for at in moments), "the clock is invalid")


def _count(value: Any) -> int:
    require(type(value) is int and value >= 0, "a tally is not a count")
    return int(value)
