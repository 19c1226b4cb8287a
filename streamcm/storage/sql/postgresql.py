"""A store in a PostgreSQL database, through psycopg."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection

from streamcm.errors import import_extra, shown
from streamcm.storage.sql.database import LOCK_WAIT, Columns, Database, Row
from streamcm.storage.sql.errors import StoreError

FROZEN_AFTER = 20  # seconds of silence inside a write, after which PostgreSQL ends it
_READER_STAYS = 5  # seconds on one server, which may be a standby that no longer follows
# By SQLSTATE: connection, standby, idle timeout, rollback, resources, lock timeout, shutdown.
_PASSING = ("08", "25006", "25P03", "40", "53", "55P03", "57")


class PostgreSQL(Database):
    _begin_read = ("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY",)
    _started = sa.func.pg_postmaster_start_time()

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
        self.engine = _engine(url, {}, pool_recycle=_READER_STAYS)
        self._primary = _engine(url, {"target_session_attrs": "read-write"})

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        if self.engine is not self._primary:  # from now on, reads must see what it wrote
            self.engine.dispose()
            self.engine = self._primary
        try:
            with super().writing() as connection:
                yield connection
        except StoreError:
            self.engine.dispose()  # its server may have stopped being the primary
            raise

    def lock_store(self, connection: Connection) -> None:
        connection.exec_driver_sql("SELECT pg_advisory_xact_lock(hashtext('streamcm'))")

    def select_in(
        self, connection: Connection, table: sa.Table, columns: str, keys: list[int]
    ) -> list[Row]:
        (key,) = table.primary_key
        cursor: Any = connection.connection.cursor()
        statement = f"SELECT {columns} FROM {table.name} WHERE {key.name} = ANY(%s::bigint[])"
        array = "{" + str(keys)[1:-1] + "}"
        return cursor.execute(statement, (array,), binary=True).fetchall()  # type: ignore[no-any-return]

    def _insert(
        self, connection: Connection, opening: str, given: Columns, rows: Iterable[Row], ending: str
    ) -> None:
        kinds = [column.type.compile(self.engine.dialect) for column in given]
        arrays = ", ".join(
            f"%b::{kind}[]" if kind == "BYTEA" else f"%s::{kind}[]" for kind in kinds
        )
        statement = f"{opening} SELECT * FROM unnest({arrays}) {ending}"
        remaining = iter(rows)
        while some := list(islice(remaining, 20_000)):
            columns = [list(column) for column in zip(*some, strict=True)]
            connection.connection.cursor().execute(statement, columns)

    def _is_transient(self, error: object) -> bool:
        if state := getattr(error, "sqlstate", None):
            return bool(state.startswith(_PASSING))
        # A refusal to connect carries no code.
        is_refused = "authentication" in str(error) or "does not exist" in str(error)
        return (
            isinstance(error, self.engine.dialect.loaded_dbapi.OperationalError) and not is_refused
        )


def _engine(url: sa.URL, options: dict[str, str], pool_recycle: int = -1) -> sa.Engine:
    usual = {"connect_timeout": "10", "tcp_user_timeout": "60000", **options}
    return sa.create_engine(
        url.set(drivername="postgresql+psycopg", query={**usual, **url.query}),
        pool_pre_ping=True,
        pool_recycle=pool_recycle,
        connect_args={"prepare_threshold": None},
    )
