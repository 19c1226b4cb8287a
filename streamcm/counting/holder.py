"""A table behind a lock, so that threads may update and read it. Every state is one of these."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from streamcm.counting.settings import Settings
from streamcm.counting.table import Table

Held = TypeVar("Held", bound="Holder")


class Holder:
    _table: Table
    _lock: threading.Lock

    def _start(self, table: Table) -> None:
        table.is_share = False
        self._table, self._lock = table, threading.Lock()

    def _settled(self, *, exactly: bool = True) -> Table:
        """The table with every event in it. Hold the lock."""
        self._table.expire(exactly=exactly)
        return self._table

    @property
    def settings(self) -> Settings:
        return self._table.settings

    def snapshot(self) -> Any:
        raise NotImplementedError


def holding(kind: type[Held], table: Table) -> Held:
    """A state of this class around a table that nothing else holds."""
    state = kind.__new__(kind)
    state._start(table)
    return state


@contextmanager
def held(state: Holder, *, exactly: bool = True) -> Iterator[Table]:
    """A state's table, under its lock. Unless `exactly`, keep= may have yet to fold old panes."""
    with state._lock:
        yield state._settled(exactly=exactly)


def table_in(state: Holder) -> Table:
    """As it stands, for a state that no other thread has; or for what never changes in a table."""
    return state._table
