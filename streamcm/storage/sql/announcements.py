"""What the workers of one store must agree on, so that each incident is announced once."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from sqlalchemy import Connection, select

from streamcm.storage.sql import reading, schema
from streamcm.storage.sql.store import Store

_ANNOUNCED, _CAUGHT_UP = "alerts.announced", "alerts.caught_up."


class Announced(NamedTuple):
    version: int
    incidents: dict[str, Any]  # as `notices` gave them
    unsent: list[str]  # lines that are saved, and perhaps not yet written


def announced(store: Store) -> Announced:
    return store.database.read(_announced)


def replace_announced(
    store: Store, old: Announced, incidents: dict[str, Any], unsent: list[str]
) -> Announced | None:
    """None if another worker has announced something since `old` was read."""
    new = Announced(old.version + 1, incidents, unsent)
    with store.database.writing() as connection:
        store.database.lock_store(connection)
        if _announced(connection).version != old.version:
            return None
        store.database.upsert(connection, schema.facts, [(_ANNOUNCED, json.dumps(new))])
    return new


def note_caught_up(store: Store, partitions: Iterable[object], at: float) -> None:
    """All that was in these partitions at that second of the wall clock has been saved."""
    rows = [(f"{_CAUGHT_UP}{name}", json.dumps(at)) for name in partitions]
    with store.database.writing() as connection:
        store.database.upsert(connection, schema.facts, rows)


def caught_up_at(store: Store) -> float | None:
    """The time of the partition that is furthest behind, once each has caught up."""

    def earliest(connection: Connection) -> float | None:
        notes = select(schema.facts).where(schema.facts.c.name.startswith(_CAUGHT_UP))
        times = {name: json.loads(at) for name, at in connection.execute(notes)}
        found = [
            times.get(_CAUGHT_UP + n) for n in connection.scalars(select(schema.partitions.c.name))
        ]
        return None if None in found else min((at for at in found if at is not None), default=None)

    return store.database.read(earliest)


def _announced(connection: Connection) -> Announced:
    return Announced(*reading.fact(connection, _ANNOUNCED) or (0, {}, []))
