"""Counting a batch that is too large for the caches: in chunks, on every core."""

from __future__ import annotations

from collections.abc import Mapping

from streamcm.counting.columns import Column
from streamcm.counting.jit import expect_work
from streamcm.counting.threads import in_threads, shares
from streamcm.errors import RowError
from streamcm.monitoring.counts import MonitorCounts
from streamcm.monitoring.settings import Settings

CHUNK_ROWS = 1 << 17
LARGE_BATCH = 4 * CHUNK_ROWS


def counted_apart(settings: Settings, columns: Mapping[str, Column], rows: int) -> MonitorCounts:
    """The batch in counts of its own, so that a fault in its last row leaves nothing applied."""

    def count(share: slice) -> MonitorCounts:
        counts = MonitorCounts(settings)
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
