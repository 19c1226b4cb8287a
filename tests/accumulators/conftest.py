import pytest

from streamcm.accumulators import state
from streamcm.counting import cells, stores


@pytest.fixture
def short_log(monkeypatch):
    """A few events then fill the log."""
    monkeypatch.setattr(state, "LONGEST", 6)


@pytest.fixture(params=["dense", "sparse"])
def store(request, monkeypatch):
    if request.param == "sparse":
        monkeypatch.setattr(cells, "DENSE_BUDGET", 0)
        monkeypatch.setattr(stores.SparseStore, "_SMALLEST_MERGE", 300)
