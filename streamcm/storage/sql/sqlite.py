"""A store in an SQLite file, with a write-ahead log so that readers never wait."""

from __future__ import annotations

import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy import Connection

from streamcm.errors import InputError, shown
from streamcm.storage.sql.database import LOCK_WAIT, Columns, Database, Row, T
from streamcm.storage.sql.errors import StoreError
from streamcm.storage.sql.locations import has_log

_PASSING = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_PROTOCOL", "SQLITE_IOERR")


class SQLite(Database):
    _begin_read, _begin_write = ("BEGIN",), ("BEGIN IMMEDIATE",)

    def __init__(self, path: str, durable: bool) -> None:
        if path in ("", ":memory:"):
            raise InputError("a store needs the path of a file")
        self.name, self._path, self._durable = shown(path, 300), Path(path).resolve(), durable
        self._has_written = False
        self._file: os.stat_result | None = None  # as last seen
        self.engine = sa.create_engine("sqlite://", creator=self._writer, poolclass=sa.QueuePool)
        # Even a read-only connection would leave a log and its index beside a resting file.
        self._when_busy, self._when_resting = (
            sa.create_engine(
                "sqlite://", creator=partial(self._connect, how), poolclass=sa.NullPool
            )
            for how in ("mode=ro", "mode=ro&immutable=1")
        )

    def exists(self) -> bool:
        return self._path.exists()

    def read(self, work: Callable[[Connection], T]) -> T:
        return super().read(work) if self._has_written else self._read_afresh(work)

    def probe(self) -> object:
        self._read_afresh(self.server)  # a writer's connection would answer from its cache
        return self._resting_state()

    def _read_afresh(self, work: Callable[[Connection], T]) -> T:
        while True:
            # Without a log the file is read with no locks, so a writer's arrival voids the read.
            before = self._resting_state()
            try:
                engine = self._when_busy if before is None else self._when_resting
                with self._transaction(engine, self._begin_read) as connection:
                    found = work(connection)
            except Exception:
                if before == self._resting_state():
                    raise
            else:
                if before is None or before == self._resting_state():
                    return found

    def select_in(
        self, connection: Connection, table: sa.Table, columns: str, keys: list[int]
    ) -> list[Row]:
        (key,) = table.primary_key
        cursor = connection.connection.cursor()
        cursor.execute(
            f"SELECT {columns} FROM json_each(?) AS wanted "
            f"CROSS JOIN {table.name} ON {key.name} = wanted.value",
            (str(keys),),
        )
        return cursor.fetchall()  # type: ignore[return-value]

    def _insert(
        self, connection: Connection, opening: str, given: Columns, rows: Iterable[Row], ending: str
    ) -> None:
        statement = f"{opening} VALUES ({', '.join('?' * len(given))}) {ending}"
        connection.connection.cursor().executemany(statement, rows)  # type: ignore[arg-type]

    def _is_transient(self, error: object) -> bool:
        return getattr(error, "sqlite_errorname", "").startswith(_PASSING)

    def _advice(self, error: object) -> str:
        if getattr(error, "sqlite_errorname", "") != "SQLITE_BUSY":
            return ""
        return (
            f". Another process has been writing to it for {LOCK_WAIT} s. "
            "If it is suspended, resume or kill it"
        )

    @contextmanager
    def _transaction(self, engine: sa.Engine, begin: Sequence[str]) -> Iterator[Connection]:
        """An open connection would go on writing to a file that is deleted or cut short."""
        before, now = self._file, self._path.stat() if self.exists() else None
        if before is not None and (now is None or not os.path.samestat(before, now)):
            raise self._replaced()
        if before and now and now.st_size < before.st_size and not self._is_whole():  # or VACUUM
            raise StoreError(f"the store {self.name} is damaged: its file has been cut short")
        self._file = now
        with super()._transaction(engine, begin) as connection:
            yield connection

    def _is_whole(self) -> bool:
        engine = self._when_busy if has_log(self._path) else self._when_resting
        with super()._transaction(engine, self._begin_read) as connection:
            return connection.exec_driver_sql("PRAGMA quick_check(1)").scalar() == "ok"

    def _resting_state(self) -> tuple[int, int] | None:
        """What shows a change to a file that nobody has open, or None if somebody has."""
        if has_log(self._path) or not self.exists():
            return None
        status = self._path.stat()
        return status.st_mtime_ns, status.st_size

    def _writer(self) -> sqlite3.Connection:
        connection = self._connect("mode=rwc")
        deadline = time.monotonic() + LOCK_WAIT
        while True:
            try:
                connection.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:  # this statement ignores the busy timeout
                if not self._is_transient(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
        connection.execute(f"PRAGMA synchronous = {'FULL' if self._durable else 'OFF'}")
        connection.execute(f"PRAGMA journal_size_limit = {1 << 30}")
        self._has_written = True
        return connection

    def _connect(self, options: str) -> sqlite3.Connection:
        return sqlite3.connect(
            f"{self._path.as_uri()}?{options}",
            uri=True,
            timeout=LOCK_WAIT,
            isolation_level=None,
            check_same_thread=False,
        )
