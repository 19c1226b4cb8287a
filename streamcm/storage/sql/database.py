"""Connections and transactions: all that differs between SQLite and PostgreSQL."""

from __future__ import annotations

import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy import Connection

from streamcm.errors import InputError, import_extra, shown
from streamcm.storage.sql.errors import StoreError
from streamcm.storage.sql.locations import has_log

T = TypeVar("T")

LOCK_WAIT = 30  # seconds that a write waits for another
FROZEN_AFTER = 20  # seconds of silence inside a write, after which PostgreSQL ends it
_PASSING_IN_SQLITE = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_PROTOCOL", "SQLITE_IOERR")
# Classes of SQLSTATE: connection, idle timeout, rollback, resources, lock timeout, shutdown.
_PASSING_IN_POSTGRES = ("08", "25P03", "40", "53", "55P03", "57")


def open_database(location: str | os.PathLike[str], *, durable: bool = True) -> Database:
    if not isinstance(location, str | os.PathLike):
        raise InputError(f"a store is a path or a database URL, not a {type(location).__name__}")
    if not isinstance(location, str) or "://" not in location:
        return SQLite(os.fspath(location), durable)
    try:
        url = sa.make_url(location)
    except (sa.exc.ArgumentError, ValueError):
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


class Database:
    name: str  # safe to show
    engine: sa.Engine
    _secrets: Sequence[str] = ()
    _begin_read: Sequence[str]
    _begin_write: Sequence[str]

    def read(self, work: Callable[[Connection], T]) -> T:
        """What `work` finds in one unchanging view of the store."""
        with self._transaction(self.engine, self._begin_read) as connection:
            return work(connection)

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        with self._transaction(self.engine, self._begin_write) as connection:
            yield connection

    def exists(self) -> bool:
        return True

    def lock_store(self, connection: Connection) -> None:
        """Inside a write, wait for others that change what the partitions share."""

    def upsert(
        self, connection: Connection, table: sa.Table, rows: Iterable[tuple[Any, ...]]
    ) -> None:
        """Write whole rows, straight through the driver."""
        keys = ", ".join(column.name for column in table.primary_key)
        rest = ", ".join(f"{c.name} = excluded.{c.name}" for c in table.c if not c.primary_key)
        self._execute_many(
            connection,
            table,
            rows,
            f"ON CONFLICT ({keys}) DO UPDATE SET {rest}",
        )

    def select_in(
        self, connection: Connection, table: sa.Table, columns: str, keys: list[int]
    ) -> list[tuple[Any, ...]]:
        """The rows with these primary keys, straight from the driver."""
        raise NotImplementedError

    def close(self) -> None:
        self.engine.dispose()

    def _execute_many(
        self, connection: Connection, table: sa.Table, rows: Iterable[tuple[Any, ...]], ending: str
    ) -> None:
        raise NotImplementedError

    def _is_transient(self, error: Any) -> bool:
        raise NotImplementedError

    @contextmanager
    def _transaction(self, engine: sa.Engine, begin: Sequence[str]) -> Iterator[Connection]:
        try:
            with engine.connect() as connection:
                for statement in begin:
                    connection.exec_driver_sql(statement)
                yield connection
                connection.commit()
        except (sa.exc.SQLAlchemyError, engine.dialect.loaded_dbapi.Error) as wrapped:
            error = getattr(wrapped, "orig", wrapped)
            cause = str(error).strip().partition("\n")[0]
            for secret in self._secrets:
                cause = cause.replace(secret, "***")
            message = f"the store {self.name} failed: {shown(cause, 400)}"
            raise StoreError(message, self._is_transient(error)) from None


class SQLite(Database):
    _begin_read, _begin_write = ("BEGIN",), ("BEGIN IMMEDIATE",)

    def __init__(self, path: str, durable: bool) -> None:
        if path in ("", ":memory:"):
            raise InputError("a store needs the path of a file")
        self.name, self._path, self._durable = shown(path, 300), Path(path).resolve(), durable
        self._has_written = False
        self.engine = sa.create_engine("sqlite://", creator=self._writer, poolclass=sa.QueuePool)
        self._reader = sa.create_engine("sqlite://", creator=self._onlooker, poolclass=sa.NullPool)

    def exists(self) -> bool:
        return self._path.exists()

    def read(self, work: Callable[[Connection], T]) -> T:
        if self._has_written:
            return super().read(work)
        while True:
            # Without a log the file is read with no locks, so a writer's arrival voids the read.
            before = self._resting_state()
            try:
                with self._transaction(self._reader, self._begin_read) as connection:
                    found = work(connection)
            except Exception:
                if before == self._resting_state():
                    raise
            else:
                if before is None or before == self._resting_state():
                    return found

    def select_in(
        self, connection: Connection, table: sa.Table, columns: str, keys: list[int]
    ) -> list[tuple[Any, ...]]:
        (key,) = table.primary_key
        cursor = connection.connection.cursor()
        cursor.execute(
            f"SELECT {columns} FROM json_each(?) AS wanted "
            f"CROSS JOIN {table.name} ON {key.name} = wanted.value",
            (str(keys),),
        )
        return cursor.fetchall()  # type: ignore[return-value]

    def _execute_many(
        self, connection: Connection, table: sa.Table, rows: Iterable[tuple[Any, ...]], ending: str
    ) -> None:
        marks = ", ".join("?" * len(table.c))
        statement = f"INSERT INTO {table.name} VALUES ({marks}) {ending}"
        connection.connection.cursor().executemany(statement, rows)  # type: ignore[arg-type]

    def _is_transient(self, error: Any) -> bool:
        return getattr(error, "sqlite_errorname", "").startswith(_PASSING_IN_SQLITE)

    def _resting_state(self) -> tuple[int, int] | None:
        """What shows a change to a file that nobody has open, or None if somebody has."""
        if has_log(self._path):
            return None
        status = self._path.stat()
        return status.st_mtime_ns, status.st_size

    def _onlooker(self) -> sqlite3.Connection:
        # Even a read-only connection would leave a log and its index beside a resting file.
        return self._connect("mode=ro" if has_log(self._path) else "mode=ro&immutable=1")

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


class PostgreSQL(Database):
    _begin_read = ("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY",)

    def __init__(self, url: sa.URL) -> None:
        import_extra("psycopg", "postgres")
        hidden = [url.password, *(v for k, v in url.query.items() if "password" in k.lower())]
        self._secrets = [str(secret) for secret in hidden if secret]
        bare = sa.URL.create("postgresql", host=url.host, port=url.port, database=url.database)
        self.name = shown(bare.render_as_string(), 300)
        self._begin_write = (
            "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; "
            f"SET LOCAL lock_timeout = '{LOCK_WAIT}s'; "
            f"SET LOCAL idle_in_transaction_session_timeout = '{FROZEN_AFTER}s'",
        )
        timeouts = {"connect_timeout": "10", "tcp_user_timeout": "60000"}
        self.engine = sa.create_engine(
            url.set(drivername="postgresql+psycopg", query={**timeouts, **url.query}),
            pool_pre_ping=True,
            connect_args={"prepare_threshold": None},
        )

    def lock_store(self, connection: Connection) -> None:
        connection.exec_driver_sql("SELECT pg_advisory_xact_lock(hashtext('streamcm'))")

    def select_in(
        self, connection: Connection, table: sa.Table, columns: str, keys: list[int]
    ) -> list[tuple[Any, ...]]:
        (key,) = table.primary_key
        cursor: Any = connection.connection.cursor()
        statement = f"SELECT {columns} FROM {table.name} WHERE {key.name} = ANY(%s::bigint[])"
        array = "{" + str(keys)[1:-1] + "}"
        return cursor.execute(statement, (array,), binary=True).fetchall()  # type: ignore[no-any-return]

    def _execute_many(
        self, connection: Connection, table: sa.Table, rows: Iterable[tuple[Any, ...]], ending: str
    ) -> None:
        kinds = [column.type.compile(self.engine.dialect) for column in table.c]
        arrays = ", ".join(
            f"%b::{kind}[]" if kind == "BYTEA" else f"%s::{kind}[]" for kind in kinds
        )
        statement = f"INSERT INTO {table.name} SELECT * FROM unnest({arrays}) {ending}"
        remaining = iter(rows)
        while some := list(islice(remaining, 20_000)):
            columns = [list(column) for column in zip(*some, strict=True)]
            connection.connection.cursor().execute(statement, columns)

    def _is_transient(self, error: Any) -> bool:
        if state := getattr(error, "sqlstate", None):
            return bool(state.startswith(_PASSING_IN_POSTGRES))
        # A refusal to connect carries no code.
        is_refused = "authentication" in str(error) or "does not exist" in str(error)
        return (
            isinstance(error, self.engine.dialect.loaded_dbapi.OperationalError) and not is_refused
        )
