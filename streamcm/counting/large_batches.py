"""Counting a batch that is too large for the caches: in chunks, on every core."""

from __future__ import annotations

from collections.abc import Mapping

from streamcm.counting.table import Table
from streamcm.errors import RowError
from streamcm.inputs.columns import Column
from streamcm.runtime.jit import expect_work
from streamcm.runtime.threads import in_threads, shares

CHUNK_ROWS = 1 << 17
LARGE_BATCH = 4 * CHUNK_ROWS


def counted_apart(like: Table, columns: Mapping[str, Column], rows: int) -> Table:
    """The batch in counts of its own, so that a fault in its last row leaves nothing applied."""

    def count(share: slice) -> Table:
        counts = like.like()
        for start in range(share.start, share.stop, CHUNK_ROWS):
            chunk = slice(start, min(start + CHUNK_ROWS, share.stop))
            try:
                counts.add({name: column[chunk] for name, column in columns.items()})
            except RowError as error:
                raise RowError(error.cause, start + error.row, error.column) from None
        return counts

    expect_work(2e-8 * rows * len(columns))
    partials = in_threads(count, shares(rows, 2 * CHUNK_ROWS))
    total = partials.pop(0)
    while partials:
        total.absorb(partials.pop(0).export())
    return total
