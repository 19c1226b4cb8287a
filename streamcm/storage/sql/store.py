"""A monitor on disk, which workers add to exactly once and anybody can read meanwhile."""

from __future__ import annotations

import json
import os
import uuid
from dataclasses import replace
from typing import Any, Self

import pyarrow as pa

from streamcm.accumulators.monitor import Monitor
from streamcm.codec.settings import settings_from_json, settings_to_json
from streamcm.counting.label_status import LabelStatus
from streamcm.counting.rows import SLICE
from streamcm.counting.settings import PER_RUN, Settings
from streamcm.errors import InputError, import_extra, shown
from streamcm.inputs.spellings import comparable
from streamcm.join.records import record_type
from streamcm.join.screening import check_default
from streamcm.join.settings import KEYWORDS, JoinSettings
from streamcm.kinds.tables import new_table

import_extra("sqlalchemy", "store")

# ruff: noqa: E402
from sqlalchemy import Connection, func, insert, inspect, make_url, select, update
from sqlalchemy.exc import ArgumentError

from streamcm.storage.sql import reading, schema
from streamcm.storage.sql.database import Database
from streamcm.storage.sql.joining import JoiningPartition
from streamcm.storage.sql.partition import Partition, Progress
from streamcm.storage.sql.postgresql import PostgreSQL
from streamcm.storage.sql.sqlite import SQLite
from streamcm.storage.sql.terms import Terms, from_json, to_json

__all__ = ["Partition", "Store"]

_Setup = tuple[Settings, JoinSettings | None]


class Store:
    """An SQLite file, or a PostgreSQL database given by URL.

        store = Store("state.db", true="label", pred="guess")   # creates it, or reopens it
        part = store.claim("0")
        part.add(read_from(part.offsets.get("events", 0)))
        part.save({"events": next_offset})
        Store("state.db").monitor().results()

    The keywords are `Monitor`'s, and those below to join late labels. Without any, the store
    must exist and keeps its settings, and nothing is written until `claim` or `shared`.
    A store of predicted classes that was made without `positive` takes one for this opening.

    id:            the column by which labels meet their predictions.
    truth_time:    the labels' time. The greatest wins; without it, the latest in the log.
    model:         with `id`, what identifies a prediction; by default, its slice does.
                   It is a slice column too.
    default_label, default_after: the truth of a prediction that has had no label for that long.
    horizon:       how long after its prediction an id is remembered; by default, for ever.
    durable:       False skips waiting for the disk, for an SQLite file that is only temporary.
    """

    settings: Settings
    join: JoinSettings | None

    def __init__(
        self, location: str | os.PathLike[str], *, durable: bool = True, **keywords: Any
    ) -> None:
        keywords = {name: value for name, value in keywords.items() if value is not None}
        wanted = _checked(keywords) if keywords.keys() - {*PER_RUN, "positive"} else None
        self.database = _open_database(location, durable)
        self.name = self.database.name  # free of credentials
        try:
            self._open(wanted, keywords)
        except BaseException:
            self.close()
            raise

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that `Partition.add` reads."""
        return self.join.prediction_columns(self.settings) if self.join else self.settings.columns

    @property
    def label_columns(self) -> tuple[str, ...]:
        """The columns that `Partition.add_labels` reads."""
        return self.join.label_columns(self.settings) if self.join else ()

    @property
    def slices_seen(self) -> int:
        """How many slices the store had at this process's last read or save."""
        return len(self.terms.values(SLICE))

    def shared(self, key: str, default: Any = None) -> Any:
        """A small JSON value that all workers agree on: the first `default` that is not None."""
        name = f"shared.{key}"
        found = self.database.read(lambda connection: reading.fact(connection, name))
        if found is not None or default is None:
            return found
        with self.database.writing() as connection:
            self.database.lock_store(connection)
            if reading.fact(connection, name) is None:
                _set_fact(connection, name, default)
            return reading.fact(connection, name)

    def claim(self, name: str) -> Partition:
        """Take a partition, new or not. Whoever held it before can save no more."""
        table, name = schema.partitions, str(name)
        is_named = table.c.name == name
        with self.database.writing() as connection:
            # Version 1's tables serve as they are. This stops its readers misreading new rows.
            is_older = (schema.facts.c.name == "version") & (schema.facts.c.value == "1")
            connection.execute(
                update(schema.facts).where(is_older).values(value=str(schema.VERSION))
            )
            take = update(table).where(is_named).values(epoch=table.c.epoch + 1)
            if not connection.execute(take).rowcount:
                self.database.lock_store(connection)
                if not connection.execute(take).rowcount:
                    number = connection.scalar(select(func.count()).select_from(table))
                    connection.execute(insert(table).values((number, name, 1, Progress().text())))
            row = connection.execute(select(table).where(is_named)).one()
        self.database.read(self.terms.refresh)
        if self.join is None:
            return Partition(self.database, self.terms, self.settings, row)
        return JoiningPartition(self.database, self.terms, self.settings, row, self.join)

    def offsets(self) -> dict[str, dict[str, Any]]:
        """Every partition's saved offsets, without claiming any."""
        found = self.database.read(reading.progress_by_name)
        return {name: progress.offsets for name, progress in found.items()}

    def monitor(self, start: object = None, *, last: int | None = None) -> Monitor:
        """The sum of all partitions at one moment.

        `start`, a time, or `last`, a number of windows, reads only the newest windows. The
        tally then counts only their events, beside all the rows that were ever left out.
        """
        return self.database.read(
            lambda connection: reading.monitor(
                connection, self.terms, self.settings, self.join, start, last
            )
        )

    def label_status(self) -> LabelStatus:
        """What became of the labels, without reading any counts."""
        if self.join is None:
            return LabelStatus()
        parts = self.database.read(reading.progress_by_name)
        return reading.label_status(list(parts.values()), self.join)

    def misplaced(self, sample: int = 200) -> tuple[int, int]:
        """Look for the predictions of up to `sample` labels of each partition.

        Returns how many were found, and how many of those only in another partition, where
        their label will never meet them.
        """
        if self.join is None:
            return 0, 0
        kind = record_type(self.settings, self.join)
        return self.database.read(
            lambda connection: reading.misplaced(connection, self.database, kind, sample)
        )

    def rejected(self, limit: int = 100) -> pa.Table:
        """Each partition's newest rejects: partition, source, offset, reason, payload (bytes)."""
        return self.database.read(lambda connection: reading.rejected(connection, limit))

    def close(self) -> None:
        """Let go of the connections. What partitions have not saved is not kept."""
        self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Store {self.name}>"

    def _open(self, wanted: _Setup | None, keywords: dict[str, Any]) -> None:
        saved = self.database.read(self._saved_settings) if self.database.exists() else None
        if saved is None:
            if wanted is None:
                raise InputError(f"there is no store at {self.name}")
            with self.database.writing() as connection:
                self.database.lock_store(connection)
                saved = self._saved_settings(connection) or _create(connection, *wanted)
        if wanted is None or saved[0].rules.positive is None:
            saved = saved[0].with_positive(keywords.get("positive")), saved[1]
        per_run = {name: keywords[name] for name in PER_RUN if name in keywords}
        if wanted is not None:
            self._check_alike(saved, (_as_made(wanted[0], saved[0], keywords), wanted[1]))
        self.settings, self.join = saved[0].changed(**per_run), saved[1]
        self.terms = Terms(self.database, self.settings)

    def _saved_settings(self, connection: Connection) -> _Setup | None:
        if not inspect(connection).has_table(schema.facts.name):
            return None
        version = reading.fact(connection, "version")
        if version not in range(1, schema.VERSION + 1):
            raise InputError(
                f"the store {self.name} has schema version {shown(version)}, and this streamcm "
                f"reads versions up to {schema.VERSION}: it needs a newer streamcm"
            )
        saved = reading.fact(connection, "settings")
        settings = settings_from_json(saved["monitor"])
        join = {name: from_json(value) for name, value in saved["join"].items()}
        return settings, JoinSettings.checked(settings, **join)

    def _check_alike(self, *both: _Setup) -> None:
        saved, wanted = (
            settings.meaning()
            | dict.fromkeys(KEYWORDS)
            | {name: comparable(v) for name, v in (join.as_keywords() if join else {}).items()}
            for settings, join in both
        )
        if unlike := [name for name in saved if saved[name] != wanted[name]]:
            theirs, ours = (
                ", ".join(f"{name}={shown(values[name], 200)}" for name in unlike)
                for values in (saved, wanted)
            )
            raise InputError(
                f"the store {self.name} was made with {theirs}, and cannot go on with {ours}; "
                "give its own settings, or start another store"
            )


def _checked(keywords: dict[str, Any]) -> _Setup:
    if "true" not in keywords:
        raise InputError("name the column of labels with true=, or give no settings to reopen")
    settings = Settings.checked(**{k: v for k, v in keywords.items() if k not in KEYWORDS})
    join = JoinSettings.checked(settings, **{k: v for k, v in keywords.items() if k in KEYWORDS})
    if join is not None and join.model is not None and join.model not in settings.by:
        settings = settings.changed(by=[*settings.by, join.model])  # never pooled unasked
    # Whatever the counts would refuse must be refused before a file is made.
    counts = new_table(replace(settings, bad_rows="raise"))
    if join is not None:
        check_default(counts, join.default_label)
    return settings, join


def _as_made(wanted: Settings, saved: Settings, keywords: dict[str, Any]) -> Settings:
    """A store keeps its own way where the keywords do not say: 0.1.0 had other defaults."""
    by = keywords.get("by") if saved.by != wanted.by and saved.is_inherited else wanted.by
    return wanted.changed(by=by, unanswered=keywords.get("unanswered", saved.unanswered))


def _create(connection: Connection, settings: Settings, join: JoinSettings | None) -> _Setup:
    schema.metadata.create_all(connection)
    joining = {name: to_json(v) for name, v in (join.as_keywords() if join else {}).items()}
    _set_fact(connection, "id", uuid.uuid4().hex)
    _set_fact(connection, "version", schema.VERSION)
    _set_fact(connection, "settings", {"monitor": settings_to_json(settings), "join": joining})
    return settings, join


def _set_fact(connection: Connection, name: str, value: object) -> None:
    connection.execute(insert(schema.facts).values(name=name, value=json.dumps(value)))


def _open_database(location: str | os.PathLike[str], durable: bool) -> Database:
    if not isinstance(location, str | os.PathLike):
        raise InputError(f"a store is a path or a database URL, not a {type(location).__name__}")
    if not isinstance(location, str) or "://" not in location:
        return SQLite(os.fspath(location), durable)
    try:
        url = make_url(location)
    except (ArgumentError, ValueError):
        url = None
    kind = url and url.get_backend_name().lower()
    if url and kind == "sqlite":
        return SQLite(url.database or "", durable)
    # With a bare @ in a password, the rest of it would pass for the host, and be shown.
    if url and kind in ("postgres", "postgresql") and "@" not in (url.host or ""):
        return PostgreSQL(url)
    raise InputError(
        "a store's URL is postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
        "with special characters percent-encoded, or sqlite:///PATH"
    )
