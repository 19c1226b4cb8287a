"""What readers get from a store: the sum of its partitions, and its rejected messages."""

from __future__ import annotations

import json
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import pyarrow as pa
from sqlalchemy import Connection, func, select

from streamcm.accumulators.monitor import Monitor
from streamcm.arrays import Array
from streamcm.counting.entries import Entries
from streamcm.counting.holder import holding
from streamcm.counting.label_status import LabelStatus
from streamcm.counting.rows import PANE, SLICE
from streamcm.counting.settings import Settings
from streamcm.counting.table import Table
from streamcm.errors import InputError, shown
from streamcm.inputs.spellings import as_spelling
from streamcm.inputs.times.reader import EARLIEST
from streamcm.join.records import LABEL
from streamcm.join.settings import JoinSettings
from streamcm.kinds.tables import new_table
from streamcm.query.view import time_range
from streamcm.storage.sql import blocks, schema
from streamcm.storage.sql.database import Database
from streamcm.storage.sql.id_rows import IdRows
from streamcm.storage.sql.partition import Progress
from streamcm.storage.sql.terms import Terms


def progress_by_name(connection: Connection) -> dict[str, Progress]:
    rows = connection.execute(select(schema.partitions).order_by(schema.partitions.c.number))
    return {row.name: Progress.parsed(row.progress) for row in rows}


def monitor(
    connection: Connection,
    terms: Terms,
    settings: Settings,
    join: JoinSettings | None,
    start: object,
    last: int | None,
) -> Monitor:
    terms.refresh(connection)
    if (slices := len(terms.values(SLICE))) > settings.max_slices:  # a writer raised the limit
        settings = replace(settings, max_slices=slices)
    counts, window = new_table(settings), settings.window
    first = time_range(counts, start, None, window)[0]
    if last is not None and (type(last) is not int or last < 1):
        raise InputError(f"last is a number of windows, not {shown(last)}")
    if window is not None and (settings.keep or last):
        outline = _outline(connection, settings)
        if last and (pane := outline.latest_pane()) is not None:
            for _ in range(min(last, len(outline.panes)) + window.span - 2):
                pane = int(window.panes([pane - 1])[0][0])
            first = pane if first is None else max(first, pane)
        outline.expire()
        if outline.panes.horizon is not None:
            counts.fold_before(outline.panes.horizon)
    blocks.add_saved(counts, connection, terms, first)
    parts = list(progress_by_name(connection).values())
    for part in parts:
        counts.left_out += part.left_out
    if join is not None:
        counts.label_status = label_status(parts, join)
    return holding(Monitor, counts)


def rejected(connection: Connection, limit: int) -> pa.Table:
    rejects, partitions = schema.rejects, schema.partitions
    query = select(partitions.c.name, rejects).join(rejects, rejects.c.part == partitions.c.number)
    age = func.row_number().over(partition_by=rejects.c.part, order_by=rejects.c.number.desc())
    newest = connection.execute(query.order_by(age, rejects.c.part).limit(max(limit, 0)))
    rows = sorted(newest, key=lambda row: (row.part, row.number))
    offsets = [json.loads(row.position) for row in rows]
    are_numbers = all(type(offset) is int and abs(offset) < 2**63 for offset in offsets)
    columns = {
        "partition": pa.array([row.name for row in rows], pa.string()),
        "source": pa.array([row.source for row in rows], pa.string()),
        "offset": pa.array(offsets, pa.int64()) if are_numbers else pa.array(map(str, offsets)),
        "reason": pa.array([row.reason for row in rows], pa.string()),
        "payload": pa.array([row.payload for row in rows], pa.binary()),
    }
    return pa.table(columns)


def misplaced(
    connection: Connection, database: Database, record_type: np.dtype[Any], sample: int
) -> tuple[int, int]:
    numbers = connection.scalars(select(schema.partitions.c.number)).all()
    parts = [IdRows(database, number, record_type) for number in numbers]
    matched, alone = 0, [np.empty(0, record_type)]
    for part in parts:
        records = part.sample(connection, 10 * sample)
        labels = records[records["state"] >= LABEL][:sample]
        met = _have_predictions(labels, records)
        matched += int(met.sum())
        alone.append(labels[~met])
    waiting = np.concatenate(alone)
    elsewhere = np.zeros(len(waiting), bool)
    for part in parts if len(waiting) else ():
        elsewhere |= _have_predictions(
            waiting, part.known(connection, np.unique(waiting["bucket"]))
        )
    return matched + int(elsewhere.sum()), int(elsewhere.sum())


def _have_predictions(labels: Array, records: Array) -> Array:
    return np.isin(labels["check"], records["check"][records["state"] < LABEL])


def _outline(connection: Connection, settings: Settings) -> Table:
    """Counts with one cell a pane: enough to tell which panes are recent."""
    starts, events = blocks.events_by_pane(connection)
    kind: dict[str, Any] = dict.fromkeys(["score", "probabilities", "confidence"])
    plain = replace(settings, pred=settings.true, multilabel=False, **kind)
    outline, codes = new_table(plain), np.zeros((4, len(starts)), np.int32)
    with outline.growing():
        codes[PANE] = outline.panes.adopt(starts)
    outline.add_entries(Entries(codes, events), int(events.sum()))
    return outline


def label_status(parts: list[Progress], join: JoinSettings) -> LabelStatus:
    default = as_spelling(join.default_label)
    each = (
        LabelStatus(
            p.labels,
            p.predictions,
            delays=p.delays,
            labels_until=p.label_clock.now,
            label_gap=p.label_clock.label_gap(),
        )
        for p in parts
    )
    total = reduce(add, each, LabelStatus(default=default.text if default else None))
    # The partition that is furthest behind decides; one with no predictions has no say.
    clocks = [part.aged_to for part in parts if len(part.clock.ticks)]
    if join.patience is None or not clocks or None in clocks:
        return replace(total, final_before=EARLIEST) if join.default_after else total
    return replace(total, final_before=min(c for c in clocks if c is not None) - join.patience)


def fact(connection: Connection, name: str) -> Any:
    text = connection.scalar(select(schema.facts.c.value).where(schema.facts.c.name == name))
    return None if text is None else json.loads(text)
