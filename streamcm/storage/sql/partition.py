"""One worker's hold on one partition of a store."""

from __future__ import annotations

import json
import uuid
from collections import Counter, deque
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, delete, select, update

from streamcm.counting.settings import Settings
from streamcm.errors import InputError, shown
from streamcm.inputs.columns import check_lengths
from streamcm.inputs.tables import batch_columns
from streamcm.join.clock import Clock
from streamcm.join.screening import Absent, add_good_rows
from streamcm.storage.sql import blocks, schema
from streamcm.storage.sql.database import Database, T
from streamcm.storage.sql.errors import Fenced, StoreError
from streamcm.storage.sql.terms import Terms

MOST_REJECTS = 1000  # kept for each partition: the newest
LONGEST_PAYLOAD = 16_384  # bytes kept of each
_TALLIES, _CLOCKS = ("left_out", "labels", "predictions", "delays"), ("clock", "label_clock")


@dataclass
class Progress:
    """All that is saved of a partition but its cells, ids and rejected messages."""

    offsets: dict[str, Any] = field(default_factory=dict)
    left_out: Counter[str] = field(default_factory=Counter)
    rejects: int = 0
    labels: Counter[str] = field(default_factory=Counter)
    predictions: Counter[str] = field(default_factory=Counter)
    clock: Clock = field(default_factory=Clock)
    delays: Counter[str] = field(default_factory=Counter)
    label_clock: Clock = field(default_factory=Clock)
    expired_to: int | None = None  # from schema 1: the clock's time when ids were last let go
    aged_to: int | None = None  # the clock's time when defaults and the horizon were last complete
    stamp: str = ""  # new at each save, so that no two saves look alike

    @classmethod
    def parsed(cls, text: str) -> Progress:
        saved = json.loads(text)
        tallies = {name: Counter(saved.get(name)) for name in _TALLIES}
        return cls(**saved | tallies | {name: Clock(**saved.get(name, {})) for name in _CLOCKS})

    def text(self) -> str:
        return json.dumps(vars(self) | {name: vars(self)[name].as_json() for name in _CLOCKS})


@dataclass(frozen=True)
class Moment:
    """Where a partition's clock stood. It is made by `Partition.moment`."""

    now: int | None


def read_up_to(caught_up: bool | Moment, now: int | None) -> int | None:
    """The stream's time, `now` at most, as of which a source has been read to its end."""
    if not isinstance(caught_up, Moment):
        return now if caught_up else None
    return None if now is None or caught_up.now is None else min(now, caught_up.now)


class Partition:
    """Made by `Store.claim`. It holds what was added since the last save, and is for one thread.

    After `save` fails in any way, the partition is dead: claim it again, and read on from the
    new one's `offsets`.
    """

    def __init__(self, database: Database, terms: Terms, settings: Settings, row: Any) -> None:
        self.name: str = row.name
        self.epoch: int = row.epoch
        self._database, self._terms, self._settings = database, terms, settings
        self._number, self._progress = row.number, Progress.parsed(row.progress)
        self._saved_progress: str = row.progress
        self._server = terms.server
        self._offsets, self._is_dead = dict(self._progress.offsets), False
        self._rejects: deque[tuple[Any, ...]] = deque(maxlen=MOST_REJECTS)
        self._start_afresh()

    @property
    def offsets(self) -> dict[str, Any]:
        """Each source's next offset, as last saved."""
        return dict(self._offsets)

    def moment(self) -> Moment:
        """Take one before asking a source for its end, and give it to `save` once that is read."""
        return Moment(self._progress.clock.now)

    def add(self, batch: object, untyped: Collection[str] = ()) -> dict[int, str]:
        """Count events, or with `id=` take predictions. `batch` is as for `Monitor.update_many`.

        Bad rows, and those with no id, time or prediction, are tallied and returned as
        `{row: reason}`. `untyped` columns hold text from a place with no types, where "1" may
        mean 1. A table that lacks a column raises `InputError`, and nothing of it is added.
        """
        self._check_alive()
        columns = batch_columns(batch, self._settings.columns, (), self._settings.probabilities)
        bad = add_good_rows(self._counts, columns, untyped) if check_lengths(columns) else {}
        self._progress.left_out["bad_row"] += sum(not isinstance(c, Absent) for c in bad.values())
        self.unsaved += check_lengths(columns)
        return bad

    def add_labels(self, batch: object, untyped: Collection[str] = ()) -> dict[int, str]:
        """Take labels, in the order of their log. Otherwise as `add`."""
        raise InputError("labels are joined to predictions by id: make the store with id=")

    def reject(
        self,
        source: str,
        offset: int | str,
        reason: str,
        payload: bytes | str | None,
        is_label: bool = False,
        tallied: bool = False,
        rows: int = 1,
    ) -> None:
        """Keep a message for `Store.rejected`, and tally it as so many bad `rows`.

        Pass `tallied=True` for a row that `add` or `add_labels` returned.
        """
        self._check_alive()
        data = payload.encode(errors="replace") if isinstance(payload, str) else payload
        kept = None if data is None else bytes(data[:LONGEST_PAYLOAD])
        texts = _storable(source), json.dumps(offset, default=int), _storable(reason)
        self._rejects.append((self._number, self._progress.rejects, *texts, kept))
        self._progress.rejects += 1
        if not tallied:
            (self._progress.labels if is_label else self._progress.left_out)["bad_row"] += rows
            self.unsaved += rows

    def save(
        self,
        offsets: Mapping[str, Any] | None = None,
        labels_caught_up: bool | Moment = True,
        predictions_caught_up: bool | Moment = True,
    ) -> None:
        """Write all that was added, with the offsets that follow it, in one transaction.

        offsets:               JSON values; sources that are not named keep theirs.
        labels_caught_up:      False while labels wait to be read. Then no default applies and
                               no id expires.
        predictions_caught_up: False while predictions wait to be read. Then no label expires
                               for want of its prediction.

        Either may be a `moment`: all that the source held then has been read, though more waits.

        Raises `Fenced` if the partition was claimed again, `InputError` past `max_slices`, and
        `StoreError` if the database fails, in which case the save may or may not have happened.
        """
        self._check_alive()
        self._is_dead = True
        self._progress.offsets |= json.loads(json.dumps(dict(offsets or {}), default=int))
        self._save(labels_caught_up, predictions_caught_up)
        self._start_afresh()
        self._is_dead = False

    def _start_afresh(self) -> None:
        self.unsaved = 0  # rows added since the last save
        self._counts = self._terms.new_counts()

    def _save(self, labels_caught_up: bool | Moment, predictions_caught_up: bool | Moment) -> None:
        self._progress.left_out.update(self._counts.left_out)
        self._commit([blocks.coded(self._counts, self._terms)])

    def _read(self, work: Callable[[Connection], T]) -> T:
        """Reading needs no lock: if the same check holds at the write, nobody wrote between."""

        def checked(connection: Connection) -> T:
            self._check_unchanged(connection)
            return work(connection)

        return self._database.read(checked)

    def _commit(
        self, changes: Sequence[blocks.Coded], more: Callable[[Connection], None] | None = None
    ) -> None:
        marks = self._terms.event_rows()
        rows = self._read(lambda db: blocks.changed_rows(db, self._number, changes, marks))
        table, rejects = schema.partitions, schema.rejects
        self._progress.stamp = uuid.uuid4().hex
        progress = self._progress.text()
        with self._database.writing() as connection:
            # This comes first, so that a claim waits until the outcome of this save is known.
            self._check_unchanged(connection, lock=True)
            ours = update(table).where(table.c.number == self._number)
            connection.execute(ours.values(progress=progress))
            self._database.upsert(connection, schema.blocks, rows)
            if self._rejects:
                self._database.upsert(connection, rejects, self._rejects)
                is_old = rejects.c.number < self._progress.rejects - MOST_REJECTS
                connection.execute(delete(rejects).where(rejects.c.part == self._number, is_old))
            if more is not None:
                more(connection)
        self._rejects.clear()
        self._offsets, self._saved_progress = dict(self._progress.offsets), progress

    def _check_unchanged(self, connection: Connection, lock: bool = False) -> None:
        """The store must be as this partition left it, and a failover can take it back in time."""
        table = schema.partitions
        query = select(table).where(table.c.name == self.name)
        row = connection.execute(query.with_for_update() if lock else query).first()
        if row is not None and row.epoch > self.epoch:
            raise Fenced(f"another worker has claimed partition {shown(self.name)}")
        self._terms.refresh(connection)
        expected = self._number, self.name, self.epoch, self._saved_progress
        if tuple(row or ()) != expected or self._terms.server != self._server:
            raise StoreError(
                f"the store {self._database.name} has restarted or failed over, and may lack the "
                "latest saves: partitions must be claimed again, and read from their offsets",
                transient=True,
            )

    def _check_alive(self) -> None:
        if self._is_dead:
            raise StoreError(f"a save of partition {shown(self.name)} failed: claim it again")


def _storable(text: str) -> str:
    """Short, and free of what PostgreSQL refuses in text."""
    return text[:1000].encode(errors="replace").decode().replace("\0", "\\0")
