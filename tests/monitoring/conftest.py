from datetime import UTC, datetime, timedelta

import pytest

from streamcm import Monitor
from streamcm.accumulators import monitor, state
from streamcm.counting import cells, large_batches, stores
from streamcm.query import grouped, sliding


@pytest.fixture
def small_limits(monkeypatch):
    """Makes a few hundred rows take the routes of millions: threads, chunks and runs."""
    monkeypatch.setattr(monitor, "LARGE_BATCH", 64)
    monkeypatch.setattr(state, "LONGEST", 12)
    monkeypatch.setattr(large_batches, "CHUNK_ROWS", 16)
    monkeypatch.setattr(grouped, "_CELLS_AT_ONCE", 32)
    monkeypatch.setattr(sliding, "_CELLS_AT_ONCE", 16)
    monkeypatch.setattr(cells, "_CHUNK", 32)
    monkeypatch.setattr(stores.SparseStore, "_SMALLEST_MERGE", 128)
    monkeypatch.setenv("STREAMCM_THREADS", "3")


@pytest.fixture
def hourly():
    return lambda **more: Monitor(**{"true": "t", "pred": "p", "time": "ts", "window": "1h"} | more)


@pytest.fixture
def event():
    """event(1.5) is a right prediction an hour and a half into 2024."""

    def make(hours, t="a", p="a", **more):
        ts = datetime(2024, 1, 1, tzinfo=UTC) + timedelta(hours=hours)
        return {"t": t, "p": p, "ts": ts, **more}

    return make
