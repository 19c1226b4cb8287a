"""The join's records on disk: one row for each bucket, which nearly always is one id."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import repeat
from typing import Any

import numpy as np
from sqlalchemy import Connection, delete, select

from streamcm.arrays import Array, run_starts
from streamcm.join.records import NEVER
from streamcm.storage.sql.database import Database
from streamcm.storage.sql.schema import ids

_BUCKET_BYTES = 4  # a record's first, which the row's key holds instead
_MOST_VARIABLES = 999  # of one statement, in SQLite before 3.32


class IdRows:
    """One partition's rows."""

    def __init__(self, database: Database, part: int, record_type: np.dtype[Any]) -> None:
        self._database, self._part, self._type = database, part, record_type
        self._width = record_type.itemsize - _BUCKET_BYTES

    def known(self, connection: Connection, buckets: Array) -> Array:
        """All records in these distinct buckets. Ascending ones are found fastest."""
        rows = self._database.select_in(connection, ids, "bucket, records", self._keys(buckets))
        return self._records(rows)

    def due(self, connection: Connection, now: int, most: int) -> Array:
        query = select(ids.c.bucket, ids.c.records).where(
            ids.c.part == self._part, ids.c.due <= now
        )
        return self._records(connection.execute(query.order_by(ids.c.due).limit(most)).all())

    def sample(self, connection: Connection, most: int) -> Array:
        """Buckets are hashes, so the first are as good as any."""
        ours = ids.c.bucket.between(self._part << 32, (self._part + 1 << 32) - 1)
        query = select(ids.c.bucket, ids.c.records).where(ours).order_by(ids.c.bucket)
        return self._records(connection.execute(query.limit(most)).all())

    def write(self, connection: Connection, records: Array, due: Array) -> None:
        """Replace whole buckets with these records, which are in order."""
        if not len(records):
            return
        firsts = run_starts(records["bucket"])
        # SQLite's driver binds a bytearray much faster than it does bytes or None.
        data = bytearray(
            records.view(np.uint8).reshape(len(records), -1)[:, _BUCKET_BYTES:].tobytes()
        )
        edges = np.append(firsts, len(records)) * self._width
        soonest = np.minimum.reduceat(due, firsts)
        for chosen, width in (soonest == NEVER, 2), (soonest != NEVER, 4):
            spans = map(slice, edges[:-1][chosen].tolist(), edges[1:][chosen].tolist())
            keys = self._keys(records["bucket"][firsts[chosen]])
            columns = (
                keys,
                map(data.__getitem__, spans),
                repeat(self._part),
                soonest[chosen].tolist(),
            )
            self._database.upsert(connection, ids, zip(*columns[:width], strict=False), width)

    def forget(self, connection: Connection, buckets: Array) -> None:
        keys = self._keys(buckets)
        for first in range(0, len(keys), _MOST_VARIABLES):
            some = keys[first : first + _MOST_VARIABLES]
            connection.execute(delete(ids).where(ids.c.bucket.in_(some)))

    def _keys(self, buckets: Array) -> list[int]:
        return (buckets.astype(np.int64) | self._part << 32).tolist()  # type: ignore[no-any-return]

    def _records(self, rows: Sequence[Any]) -> Array:
        blobs = [row[1] for row in rows]
        data = np.frombuffer(b"".join(blobs), np.uint8).reshape(-1, self._width)
        records = np.empty(len(data), self._type)
        records.view(np.uint8).reshape(-1, self._type.itemsize)[:, _BUCKET_BYTES:] = data
        sizes = np.fromiter(map(len, blobs), np.int64, len(blobs)) // self._width
        keys = np.array([row[0] for row in rows], np.int64)
        records["bucket"] = np.repeat(keys & 0xFFFFFFFF, sizes)
        return records
