import json
import re

import numpy as np
import pytest
from sklearn import metrics as reference

from streamcm import ConfusionMatrix, Drop, InputError, Monitor, Sliding, Tumbling
from streamcm.display.html_report import html_report

pytest.importorskip("plotly")
START = np.datetime64("2026-03-01T00:00:00")


def data_of(state, **options):
    page = html_report(state, **options)
    return json.loads(re.search('id="data" type="application/json">([^<]*)', page)[1])


def traffic(n=6000, classes=3, shops=4, hours=6):
    rng = np.random.default_rng(0)
    y, shop, hour = (rng.integers(0, most, n) for most in (classes, shops, hours))
    p = np.where(rng.random(n) < 0.3, rng.integers(0, classes, n), y)
    return {
        "y": y,
        "p": p,
        "shop": shop,
        "ts": START + hour * np.timedelta64(1, "h"),
        "w": rng.random(n),
    }


def monitor_of(events, **settings):
    settings = {"pred": "p", "window": "1h", "by": "shop"} | settings
    monitor = Monitor(true="y", time="ts", **settings)
    monitor.update_many(events)
    return monitor


@pytest.mark.parametrize("weight", [None, "w"])
def test_each_window_and_slice_matches_scikit_learn(weight):
    events = traffic()
    grid = data_of(monitor_of(events, weight=weight))["grids"]["slicesByTime"]
    for shop, hour in np.ndindex(4, 6):
        chosen = (events["shop"] == shop) & (events["ts"] == START + hour * np.timedelta64(1, "h"))
        pair = events["y"][chosen], events["p"][chosen]
        w = {"sample_weight": weight and events[weight][chosen]}
        matrix = reference.confusion_matrix(*pair, **w).ravel()
        assert grid["matrices"][shop][hour] == pytest.approx(matrix, abs=1e-4)
        f1 = reference.f1_score(*pair, average="macro", **w)
        assert grid["values"]["macro_f1"][shop][hour] == pytest.approx(f1, abs=1e-4)


def test_the_query_chooses_as_it_does_for_results():
    monitor = monitor_of(traffic())
    query = {"window": "2h", "start": "2026-03-01 02:00", "where": {"shop": [1, 3]}}
    data, table = data_of(monitor, **query), monitor.results("accuracy", **query)
    assert data["slices"] == ["1", "3"]
    assert np.ravel(data["grids"]["slicesByTime"]["n"], "F").tolist() == table["n"].to_pylist()
    low, high = monitor.snapshot(query["start"], where=query["where"]).interval("accuracy")
    values = data["grids"]["total"]["values"]
    assert values["accuracy_low"] + values["accuracy_high"] == [[round(low, 4)], [round(high, 4)]]


def test_many_classes_show_their_largest_errors_and_keep_the_rest_as_one():
    events = traffic(40_000, classes=1000)
    events["y"][:300], events["p"][:300] = 700, 31
    ((matrix,),) = data_of(monitor_of(events), metrics="accuracy")["grids"]["total"]["matrices"]
    assert matrix["pairs"][0] == [700, 31, 300, (events["y"] == 700).sum()]
    kept = matrix["classes"]
    assert {31, 700} <= set(kept)
    pooled = (np.where(np.isin(events[name], kept), events[name], 1000) for name in "yp")
    assert matrix["cells"] == reference.confusion_matrix(*pooled).ravel().tolist()


@pytest.mark.parametrize(
    "window", ["1h", Sliding("3h", every="1h"), Tumbling("1h", "Asia/Kolkata")]
)
def test_pooled_windows_hold_each_event_once_and_are_declared(window):
    events = traffic(20_000, hours=2000)
    data = data_of(monitor_of(events, window=window, input_tz="UTC"))
    grid, ms = data["grids"]["totalByTime"], events["ts"].astype("M8[ms]").astype(np.int64)
    bounds = zip(grid["axis"]["starts"], grid["axis"]["ends"], strict=True)
    assert grid["n"][0] == [((ms >= start) & (ms < end)).sum() for start, end in bounds]
    assert sum(grid["n"][0]) == 20_000
    assert "pools 3 x 1h" in data["notes"][0]


def test_the_last_sliding_window_is_the_monitors_latest():
    monitor = monitor_of(traffic(), window=Sliding("3h", every="1h"))
    assert data_of(monitor)["grids"]["totalByTime"]["n"][0][-1] == monitor.latest().n


def test_of_too_many_slices_the_worst_and_those_firing_are_kept():
    events = traffic(300_000, classes=2, shops=300, hours=20)
    shop, is_last = events["shop"], events["ts"] == START + np.timedelta64(19, "h")
    events["p"] = np.where(shop == 7, events["y"] ^ is_last, events["p"])  # best, until the end
    events["p"] = np.where(shop == 299, 1 - events["y"], events["p"])
    monitor = monitor_of(events)
    assert "7" not in data_of(monitor)["slices"]
    data = data_of(monitor, incidents=monitor.alerts(Drop("accuracy"), complete=True))
    assert len(data["slices"]) == 250
    assert {"7", "299"} <= set(data["slices"])
    assert data["grids"]["total"]["n"] == [[300_000]]
    assert "Of 300 slices, 250 are listed" in data["notes"][0]


@pytest.mark.parametrize("stray", ["9999-12-31 23:30", "0001-01-01 00:00", "1970-01-01 00:00"])
def test_a_stray_window_counts_in_the_totals_but_is_off_the_axis(stray):
    monitor = monitor_of(traffic())
    monitor.update({"y": 0, "p": 0, "shop": 0, "ts": stray})
    data = data_of(monitor)
    assert data["grids"]["totalByTime"]["axis"]["from"] == [f"2026-03-01 0{h}:00" for h in range(6)]
    assert data["grids"]["total"]["n"] == [[6001]]
    assert "1 window far from the rest" in data["notes"][0]


def test_expired_windows_count_in_the_totals_and_are_declared():
    data = data_of(monitor_of(traffic(hours=30), keep="5h"))
    assert data["grids"]["total"]["n"] == [[6000]]
    assert 0 < sum(data["grids"]["totalByTime"]["n"][0]) < 2000
    assert "keep=" in data["notes"][0]


def test_curves_lie_on_scikit_learns():
    events = traffic(classes=2)
    events["s"] = np.round((events["w"] + events["p"] / 2) / 1.5, 2)
    data = data_of(monitor_of(events, pred=None, score="s"))
    chosen = events["shop"] == 2
    fpr, tpr, _ = data["grids"]["slices"]["extras"][2][0]["roc"]
    exact = reference.roc_curve(events["y"][chosen], events["s"][chosen], drop_intermediate=False)
    assert len(fpr) > 30
    assert abs(np.c_[fpr, tpr][:, None] - np.c_[exact[:2]]).max(2).min(1).max() < 1e-4


@pytest.mark.parametrize(
    ("state", "options", "message"),
    [
        (ConfusionMatrix(), {"by": ["shop"]}, "no windows or slices"),
        (ConfusionMatrix(), {"refresh": 0}, "refresh must be"),
        (ConfusionMatrix(), {"metrics": ["acuracy"]}, "acuracy"),
        (Monitor(true="y", pred="p"), {"window": "1h"}, "needs windows of time"),
        ([1, 2], {}, "monitor, accumulator or snapshot"),
    ],
)
def test_mistakes_are_refused_by_name(state, options, message):
    with pytest.raises(InputError, match=message):
        html_report(state, **options)
