import pytest

from streamcm.accumulators import followers, single_events
from streamcm.counting import cells, pair_cells, stores


@pytest.fixture
def short_tail(monkeypatch):
    """A few events then reach the flushes and the counters."""
    for module in (single_events, followers):
        monkeypatch.setattr(module, "LONGEST_TAIL", 6)


@pytest.fixture(params=["dense", "sparse"])
def store(request, monkeypatch):
    if request.param == "sparse":
        monkeypatch.setattr(cells, "DENSE_BUDGET", 0)
        monkeypatch.setattr(stores.SparseStore, "_SMALLEST_MERGE", 300)
        monkeypatch.setattr(pair_cells, "_ROWS_PER_CALL", 0)
        monkeypatch.setattr(pair_cells.PairCells, "_QUICK_TO_RECOUNT", 0)
