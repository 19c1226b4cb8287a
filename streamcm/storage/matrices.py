"""The saved form of a confusion matrix or its snapshot."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa

from streamcm.accumulators.confusion import ConfusionMatrix
from streamcm.accumulators.matrix_counts import MatrixCounts
from streamcm.accumulators.matrix_reads import MatrixReads
from streamcm.accumulators.snapshot import Snapshot
from streamcm.codec.columns import (
    INSTANT,
    coded_column,
    plain_column,
    quantity_columns,
    read_coded,
    read_count,
    read_entries,
    read_reasons,
    reason_details,
    require,
)
from streamcm.codec.container import Contents
from streamcm.counting.class_rules import ClassRules
from streamcm.counting.entries import Entries
from streamcm.counting.retention.ledgers import DecayLedger, LastLedger, Ledger
from streamcm.counting.retention.stream_clock import Clock
from streamcm.counting.retention.timed_ledger import TimedLedger
from streamcm.counting.retention.windows import Decay, Last
from streamcm.inputs.arrow import to_arrow
from streamcm.inputs.labels import as_label
from streamcm.inputs.numbers import as_weight


def write(matrix: MatrixReads) -> tuple[dict[str, Any], dict[str, pa.Array]]:
    counts = matrix._copied_counts()
    cells = counts.ledger.contents()
    details = {
        "classes": counts.rules.as_settings(),
        "left_out": reason_details(counts.left_out),
        "decayed": counts.decayed,
        "heaviest_reverted": counts.heaviest_reverted,
        **ledger_details(counts.ledger),
    }
    true, predicted = (coded_column(axis, counts.classes.values) for axis in cells.codes)
    return details, {"true": true, "predicted": predicted, **ledger_columns(counts.ledger, cells)}


def read(contents: Contents) -> MatrixReads:
    details, columns = contents.details, contents.columns
    counts = MatrixCounts(ClassRules.checked(**details["classes"]), read_window(details))
    (rows, true), (places, predicted) = (read_coded(columns[n]) for n in ("true", "predicted"))
    labels: list[Any] = [as_label(value) for value in true + predicted]
    require(None not in labels[: len(true)], "a true class is null")
    require(all(c is None or counts.rules.allows(c) for c in labels), "a class is not declared")
    cells = counts.recoded(labels, read_entries(columns, [rows, places + len(true)]))
    fill_ledger(counts.ledger, cells, contents)
    counts.left_out, counts.decayed = read_reasons(details["left_out"]), bool(details["decayed"])
    counts.heaviest_reverted = as_weight(details["heaviest_reverted"])
    kind = ConfusionMatrix if contents.kind == "ConfusionMatrix" else Snapshot
    require(kind is ConfusionMatrix or counts.ledger.window is None, "a snapshot has a window")
    return kind._around(counts)


def ledger_details(ledger: Ledger[Any]) -> dict[str, Any]:
    window = None if ledger.window is None else asdict(ledger.window)
    details: dict[str, Any] = {"window": window, "expired": ledger.expired}
    if isinstance(ledger, TimedLedger):
        details["clock"] = vars(ledger.stream) | {"reached": ledger.reached}
    elif isinstance(ledger, DecayLedger):
        details["clock"] = {"now": ledger.clock.now, "landmark": ledger.clock.landmark}
    return details


def ledger_columns(ledger: Ledger[Any], cells: Entries) -> dict[str, pa.Array]:
    dates = ledger.dates()
    as_of = {} if dates is None else {"as_of": to_arrow(dates, kind=INSTANT)}
    return as_of | quantity_columns(cells)


def read_window(details: dict[str, Any]) -> Last | Decay | None:
    window = details["window"]
    return None if window is None else Last(**window) if "n" in window else Decay(**window)


def fill_ledger(ledger: Ledger[Any], cells: Entries, contents: Contents) -> None:
    details = contents.details
    ledger.expired = read_count(details["expired"])
    if isinstance(ledger, LastLedger):
        fits = len(cells) <= ledger.window.n and (cells.events == 1).all()
        require(fits, "the rows are not the events of the window")
    if not isinstance(ledger, DecayLedger) or not (
        len(cells) or details["clock"]["now"] is not None
    ):
        ledger.add(cells)
        return
    clock = details["clock"]
    if isinstance(ledger, TimedLedger) and "as_of" in contents.columns:
        dates, ticks = plain_column(contents.columns["as_of"], INSTANT), clock["ticks"]
        ledger.stream = Clock(clock["now"], ticks, read_count(clock["earlier"]))
        ledger.reached = clock["reached"]
        _check_moments(clock["now"], *dates.tolist(), *(start for start, _ in ticks))
        _check_moments(0 if ledger.reached is None else ledger.reached)
        events = ledger.stream.earlier + sum(read_count(count) for _, count in ticks)
        is_sound = ticks and ticks == sorted(ticks) and events <= int(cells.events.sum())
        require(is_sound, "the clock is invalid")
        ledger.restore(cells, dates)
        return
    _check_moments(now := clock["now"], landmark := clock["landmark"])
    ledger.advance(landmark)
    require(landmark <= now and not ledger.clock.must_rescale_for(now), "the clock is invalid")
    ledger.advance(now)
    if isinstance(ledger, TimedLedger):  # format 1, whose clock never went back
        ledger.stream.earlier = int(cells.events.sum())
        ledger.reach(now)
    ledger.restore(cells, np.full(len(cells), landmark))


def _check_moments(*moments: object) -> None:
    require(all(type(at) is int and abs(at) < 2**61 for at in moments), "the clock is invalid")
