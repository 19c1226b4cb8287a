"""Transactions, and the few steps in which SQLite and PostgreSQL differ."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy import Connection

from streamcm.errors import shown
from streamcm.storage.sql import schema
from streamcm.storage.sql.errors import StoreError

T = TypeVar("T")
Row = tuple[Any, ...]
Columns = Sequence[sa.ColumnElement[Any]]

LOCK_WAIT = 30  # seconds that a write waits for another


class Database:
    name: str  # safe to show
    engine: sa.Engine
    _secrets: Sequence[str] = ()
    _begin_read: Sequence[str]
    _begin_write: Sequence[str]
    _started: sa.ColumnElement[Any] = sa.null()
    _ids_seen: tuple[str | None, ...] = ()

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

    def server(self, connection: Connection) -> object:
        """Changes at a restart or a failover, after which nothing read before can be relied on.

        Raises if another store has taken this one's place, as its settings may differ.
        """
        id = sa.select(schema.facts.c.value).where(schema.facts.c.name == "id").scalar_subquery()
        found, started = connection.execute(sa.select(id, self._started)).one()
        self._ids_seen = self._ids_seen or (found,)
        if found not in self._ids_seen:
            raise self._replaced()
        return started

    def probe(self) -> object:
        """Raises if the store is gone. The answer changes when all of it should be read again."""
        return self.read(self.server)

    def lock_store(self, connection: Connection) -> None:
        """Inside a write, wait for others that change what the partitions share."""

    def upsert(
        self, connection: Connection, table: sa.Table, rows: Iterable[Row], width: int | None = None
    ) -> None:
        """Replace rows, straight through the driver. Columns past the first `width` become null."""
        keys = ", ".join(column.name for column in table.primary_key)
        rest = ", ".join(f"{c.name} = excluded.{c.name}" for c in table.c if not c.primary_key)
        given = list(table.c)[:width]
        opening = f"INSERT INTO {table.name} ({', '.join(column.name for column in given)})"
        self._insert(connection, opening, given, rows, f"ON CONFLICT ({keys}) DO UPDATE SET {rest}")

    def select_in(
        self, connection: Connection, table: sa.Table, columns: str, keys: list[int]
    ) -> list[Row]:
        """The rows with these primary keys, straight from the driver."""
        raise NotImplementedError

    def close(self) -> None:
        self.engine.dispose()

    def _replaced(self) -> StoreError:
        return StoreError(
            f"the store {self.name} has been deleted or replaced since it was opened: start again"
        )

    def _insert(
        self, connection: Connection, opening: str, given: Columns, rows: Iterable[Row], ending: str
    ) -> None:
        raise NotImplementedError

    def _is_transient(self, error: object) -> bool:
        raise NotImplementedError

    def _advice(self, error: object) -> str:
        return ""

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
            message = f"the store {self.name} failed: {shown(cause, 400)}{self._advice(error)}"
            raise StoreError(message, self._is_transient(error)) from None
