"""Codes for slices, rows and columns that every partition of a store shares."""

from __future__ import annotations

import json
import threading
from collections.abc import Sequence
from dataclasses import replace
from datetime import date, datetime
from typing import Any

import numpy as np
from sqlalchemy import Connection, select

from streamcm.arrays import Array
from streamcm.counting.codes.vocabulary import Vocabulary
from streamcm.counting.rows import COLUMN, ROW, SLICE
from streamcm.counting.settings import Settings
from streamcm.counting.table import Table
from streamcm.errors import InputError
from streamcm.inputs.labels import Spelling, listed
from streamcm.kinds.tables import new_table
from streamcm.storage.sql import schema
from streamcm.storage.sql.database import Database
from streamcm.storage.sql.errors import StoreError

NO_LIMIT = 8_000_000


class Terms:
    """A slice is a tuple, with a value for each `by` column. Terms are only ever added."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._settings, self._lock = database, settings, threading.RLock()
        self.server: object = None  # that the terms were read from
        self._forget()

    def _forget(self) -> None:
        self._axes = {axis: Vocabulary() for axis in (SLICE, ROW, COLUMN)}
        # The first value of each type, which is enough to refuse text among numbers.
        self._examples: dict[int, dict[Any, Any]] = {axis: {} for axis in self._axes}

    def values(self, axis: int) -> list[Any]:
        return self._axes[axis].values

    def event_rows(self) -> Array | None:
        """Marks the rows whose cells count each event once; None if all do."""
        kind = new_table(self._settings).kind
        if kind.counts_events(np.empty(0, np.int32)) is None:
            return None
        return kind.counts_events(kind.adopt(self.values(ROW), [])[0])

    def refresh(self, connection: Connection) -> None:
        table = schema.terms
        with self._lock:
            # A failover can lose the newest terms, and others then take their codes.
            if (server := self._database.server(connection)) != self.server:
                self.server = server
                self._forget()
            newer = select(table.c.axis, table.c.value).where(table.c.number >= self._count())
            for axis, text in connection.execute(newer.order_by(table.c.number)).all():
                value = from_json(json.loads(text))
                self._axes[axis].code(value)
                kinds = tuple(map(type, value)) if isinstance(value, tuple) else type(value)
                self._examples[axis].setdefault(kinds, value)

    def new_counts(self) -> Table:
        """Empty counts that refuse values of another kind than the store's."""
        counts = new_table(replace(self._settings, bad_rows="raise", max_slices=NO_LIMIT))
        with self._lock:
            adopt(counts, *(list(found.values()) for found in self._examples.values()))
        return counts

    def codes(self, *wanted: Sequence[Any]) -> list[Array]:
        """The codes of some slices, rows and columns. New ones are saved at once."""
        if any(self._unknown(wanted)):
            with self._database.writing() as connection:
                self._database.lock_store(connection)
                self.refresh(connection)
                self._insert(connection, wanted)
            self._database.read(self.refresh)
            if any(self._unknown(wanted)):
                raise StoreError("a failover has lost what was just saved", transient=True)
        return [
            np.array([known.codes[value] for value in values], np.int32)
            for known, values in zip(self._axes.values(), wanted, strict=True)
        ]

    def _count(self) -> int:
        return sum(map(len, self._axes.values()))

    def _unknown(self, wanted: Sequence[Sequence[Any]]) -> list[list[Any]]:
        return [
            [value for value in dict.fromkeys(values) if value not in known.codes]
            for known, values in zip(self._axes.values(), wanted, strict=True)
        ]

    def _insert(self, connection: Connection, wanted: Sequence[Sequence[Any]]) -> None:
        new, limit = self._unknown(wanted), self._settings.max_slices
        if new[0] and len(self._axes[SLICE]) + len(new[0]) > limit:
            raise InputError(
                f"the store would have more than {limit:,} slices by {listed(self._settings.by)}. "
                "Nothing is lost: go on from the last save with a higher max_slices= "
                "(--max-slices), or start a new store that groups by something coarser"
            )
        try:
            adopt(self.new_counts(), *new)
        except InputError as error:
            # Read again, the rows that disagree with the other partition are bad rows.
            raise StoreError(f"two partitions disagree: {error}", transient=True) from None
        terms = [(axis, v) for axis, values in zip(self._axes, new, strict=True) for v in values]
        rows = [
            (number, axis, json.dumps(to_json(value)))
            for number, (axis, value) in enumerate(terms, self._count())
        ]
        self._database.upsert(connection, schema.terms, rows)


def adopt(
    counts: Table, slices: list[tuple[Any, ...]], rows: list[Any], columns: list[Any]
) -> tuple[Array, Array, Array]:
    """The codes of these terms in `counts`."""
    by_column = [[values[at] for values in slices] for at in range(len(counts.settings.by))]
    with counts.growing():
        return counts.slices.adopt(by_column), *counts.kind.adopt(rows, columns)


def to_json(value: object) -> object:
    if isinstance(value, tuple):
        return [to_json(item) for item in value]
    if isinstance(value, date):
        return {"datetime" if isinstance(value, datetime) else "date": value.isoformat()}
    return {"spelled": value.text} if isinstance(value, Spelling) else value


def from_json(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(from_json, value))
    if not isinstance(value, dict):
        return value
    ((kind, text),) = value.items()
    if kind == "spelled":
        return Spelling(text)
    return (date if kind == "date" else datetime).fromisoformat(text)
