"""Sliding and cumulative results cost what they return."""

import tracemalloc

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from streamcm import InputError, Monitor, Sliding
from streamcm.query import grouped

START = 1_699_920_000


@pytest.mark.parametrize("cumulative", [False, True])
def test_auc_over_long_windows_needs_no_copy_of_the_bins_for_each(cumulative):
    random, rows = np.random.default_rng(0), 60_000
    true, seconds = random.integers(2, size=rows), random.integers(10 * 86_400, size=rows)
    scores = (random.random(rows) * 0.8 + 0.2 * true).round(3)
    monitor = Monitor(true="t", score="s", time="ts", window=Sliding("1d", "5m"))
    monitor.update_many({"t": true, "s": scores, "ts": START + seconds})
    tracemalloc.start()
    table = monitor.results("roc_auc", cumulative=cumulative)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150e6  # all the windows' cells together take over 300 MB
    assert len(table) == 2880 + 287 * (not cumulative)
    for row in table.take([40, 288, 1500, 2879]).to_pylist():
        end = row["window_end"].timestamp() - START
        inside = (seconds < end) & (cumulative | (seconds >= end - 86_400))
        assert row["n"] == inside.sum()
        assert row["roc_auc"] == pytest.approx(roc_auc_score(true[inside], scores[inside]))


def test_a_result_too_large_to_hold_is_refused_with_its_size():
    hours, shops = np.arange(9000), np.arange(9000) % 5000
    monitor = Monitor(true="t", pred="t", time="ts", window="1h", by="shop")
    monitor.update_many({"t": hours % 2, "ts": START + 3600 * hours, "shop": shops})
    rows = sum(range(4001, 9001))
    with pytest.raises(InputError, match=f"would have {rows:,} rows.*fewer slices"):
        monitor.results(cumulative=True)
    assert len(monitor.results(cumulative=True, where={"shop": [0, 1]})) == 9000 + 8999


@pytest.mark.parametrize("query", [{"cumulative": True}, {"window": Sliding("7h", "1h")}])
@pytest.mark.parametrize("per_class", [False, True])
def test_the_limit_goes_by_the_rows_that_there_would_be(monkeypatch, query, per_class):
    random = np.random.default_rng(1)
    true, hours, shops = (
        random.integers(3, size=50),
        random.integers(90, size=50),
        random.integers(9, size=50),
    )
    monitor = Monitor(true="t", pred="t", time="ts", window="1h", by="shop")
    monitor.update_many({"t": true, "ts": START + 3600 * hours, "shop": shops})
    rows = len(monitor.results(per_class=per_class, **query))
    monkeypatch.setattr(grouped, "MOST_ROWS", rows)
    assert len(monitor.results(per_class=per_class, **query)) == rows
    monkeypatch.setattr(grouped, "MOST_ROWS", rows - 1)
    with pytest.raises(InputError, match=f"would have {rows} rows"):
        monitor.results(per_class=per_class, **query)
