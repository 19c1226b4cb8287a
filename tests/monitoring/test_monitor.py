import math
import sys
import threading
from datetime import datetime

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

from streamcm import InputError, Monitor, Sliding, Tumbling, load


@pytest.fixture(params=["events", "list", "columns", "shards"])
def count(request):
    """count(t=[...], p=[...], settings={...}) gives a monitor, by each route in turn."""

    def run(settings=None, **columns):
        keywords = {"true": "t"} | ({"pred": "p"} if "p" in columns else {}) | (settings or {})
        events = [
            dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
        ]
        monitor = Monitor(**keywords)
        if request.param in ("list", "columns"):
            monitor.update_many(events if request.param == "list" else columns)
        for event in events if request.param == "events" else ():
            monitor.update(event)
        for event in events[::-1] if request.param == "shards" else ():
            shard = Monitor(**keywords)
            shard.update(event)
            monitor.merge(load(shard.to_bytes()))
        return monitor

    return run


def column(table, name="n"):
    return table[name].to_pylist()


def hours(table):
    return [start and (start.day - 1) * 24 + start.hour for start in column(table, "window_start")]


@pytest.mark.parametrize(
    ("t", "p", "settings", "expected"),
    [
        ([0, 0, 0], [0, 0, 0], {}, {"accuracy": 1, "mcc": math.nan, "kappa": math.nan}),
        ([0, 1, 0, 0], [0] * 4, {}, {"precision": math.nan, "recall": 0, "f1": 0}),
        ("aabb", "aabb", {"labels": list("abcde")}, {"macro_f1": 1}),
        ("aabc", "aabb", {}, {"macro_f1": 5 / 9}),
        ("aaaab", "abbbb", {}, {"macro_f1": 0.4}),
        ([1, 1, 2, 2, 9], [1, 9, 2, 2, 1], {"ignore": 9}, {"macro_recall": 0.75}),
        ([1, 2, 5, 5, 2], [2, 1, 5, 2, 2], {"labels": range(1, 6)}, {"quadratic_kappa": 0.56}),
        ([7, 4_000_000_000], [7, 7], {}, {"accuracy": 0.5}),
        ([1, 0, 1], [1.0, False, np.uint8(1)], {}, {"accuracy": 1, "f1": 1}),
        ([1, math.nan, None, 0], [1, 1, 1, 0], {}, {"precision": 1}),
        ([1, 1, 0, 0, 0], [1, 1, 1, 1, 0], {}, {"precision": 0.5}),
        ([1, 1, 0, 0, 0], [1, 1, 1, 1, 0], {"positive": 0}, {"precision": 1, "recall": 1 / 3}),
    ],
)
def test_known_values(count, t, p, settings, expected):
    monitor = count(settings, t=list(t), p=list(p))
    (row,) = monitor.results(list(expected)).to_pylist()
    for name, value in expected.items():
        assert row[name] == pytest.approx(value, nan_ok=True)
        assert monitor.snapshot().metric(name) == pytest.approx(value, nan_ok=True)


def test_weights(count):
    monitor = count({"weight": "w"}, t=list("aabba"), p=list("abbba"), w=[2, 1, 2.0, 2, 1])
    assert monitor.snapshot().to_numpy().tolist() == [[3, 1], [0, 4]]
    assert monitor.results("kappa").to_pylist() == [{"n": 5, "total_weight": 8, "kappa": 0.75}]


@pytest.mark.parametrize("weight", [-1.0, math.inf, math.nan, None, "heavy"])
def test_a_bad_weight_is_refused_or_tallied(count, weight):
    columns = {"t": [1, 1], "p": [1, 1], "w": [1.0, weight]}
    with pytest.raises(InputError, match="'w'"):
        count({"weight": "w"}, **columns)
    tally = count({"weight": "w", "bad_rows": "skip"}, **columns).tally
    assert tally == {"received": 2, "counted": 1, "bad_row": 1}


@pytest.mark.parametrize(("p", "cause"), [([1, 0], "cannot be mixed"), ([0.3, 0.9], "score")])
def test_predictions_of_another_kind_are_refused(count, p, cause):
    with pytest.raises(InputError, match=cause):
        count(t=["1", "0"], p=p)


def test_a_score_at_the_threshold_is_positive(count):
    monitor = count({"score": "s", "threshold": 0.5}, t=[1, 0, 1, 1], s=[0.5, 0.5, 0.9, math.nan])
    assert monitor.snapshot().to_numpy().tolist() == [[0, 1], [0, 2]]
    assert monitor.tally["missing_prediction"] == 1
    single = count({"score": "s", "threshold": 0.7}, t=[1], s=np.array([0.7], np.float32))
    assert single.snapshot().recall() == 0
    logits = count({"score": "s", "threshold": 0, "scale": "logit"}, t=[1, 1, 0], s=[0.2, 3, -2])
    assert logits.snapshot().accuracy() == 1


def test_rows_that_are_left_out_bring_no_class_or_slice(count):
    settings = {"ignore": 9, "by": ["c", "d"], "bad_rows": "skip"}
    columns = {"t": [9, 1, 5, 0, 0.5], "p": [7, 1, None, 1, 8], "c": list("xaybz"), "d": [1] * 5}
    monitor = count(settings, **columns)
    assert list(monitor.snapshot().labels) == [0, 1]
    assert monitor.results("precision").to_pylist() == [
        {"c": "a", "d": 1, "n": 1, "precision": 1},
        {"c": "b", "d": 1, "n": 1, "precision": 0},
    ]
    reasons = {"ignored": 1, "missing_prediction": 1, "bad_row": 1}
    assert monitor.tally == {"received": 5, "counted": 2, **reasons}


def test_undeclared_labels_are_tallied(count):
    monitor = count({"labels": ["b", "a"]}, t=list("abz"), p=list("aya"))
    assert monitor.tally == {"received": 3, "counted": 1, "undeclared_label": 2}
    assert list(monitor.snapshot().labels) == ["b", "a"]


@pytest.mark.parametrize(
    ("window", "times", "n", "seconds"),
    [
        ("60s", [10, 20, 9e9, 30], [3, 1], 60),
        ("1h", ["2024-10-27T02:30+02:00", "2024-10-27T02:30+01:00"], [1, 1], 3600),
        (
            Tumbling("1d", tz="Europe/Berlin"),
            ["2024-10-27T00:30+02:00", "2024-10-27T23:30+01:00"],
            [2],
            25 * 3600,
        ),
        ("1d", ["0001-01-01", "9999-12-31T23:59:59"], [1, 1], 86400),
    ],
)
def test_known_windows(count, window, times, n, seconds):
    ones = [1] * len(times)
    table = count({"time": "ts", "window": window}, t=ones, p=ones, ts=times).results()
    assert column(table) == n
    assert table["window_end"][0].value - table["window_start"][0].value == seconds * 10**6


def test_local_times_need_their_zone_and_must_exist(count):
    settings = {"time": "ts", "window": Tumbling("1d", tz="Europe/Berlin"), "bad_rows": "skip"}
    columns = {"t": [1, 1], "p": [1, 1], "ts": ["2024-10-27 02:30", "2024-10-27 04:30"]}
    with pytest.raises(InputError, match="input_tz"):
        count(settings, **columns)
    assert count(settings | {"input_tz": "Europe/Berlin"}, **columns).tally["bad_row"] == 1


def test_a_typed_time_out_of_range_is_a_bad_row(hourly, kernels):
    batch = {"t": [1] * 3, "p": [1] * 3, "ts": pa.array([0, 2**62, 1], pa.timestamp("us"))}
    with pytest.raises(InputError, match="9999"):
        hourly().update_many(batch)
    (monitor := hourly(bad_rows="skip")).update_many(batch)
    assert monitor.tally == {"received": 3, "counted": 2, "bad_row": 1}


@pytest.mark.parametrize("container", [None, list, pa.Table.from_pylist, pl.DataFrame])
def test_nested_fields(container):
    payloads = [{"t": "a"}, {"t": "a"}, {"t": "b"}, {"t": None}, None] * 2
    events = [{"payload": x, "model": {"out": {"p": "a"}, "v": 2}} for x in payloads]
    monitor = Monitor(true="payload.t", pred="model.out.p", by="model.v")
    for batch in [container(events)] if container else events:
        (monitor.update_many if container else monitor.update)(batch)
    assert monitor.results("accuracy").to_pylist() == [{"model.v": 2, "n": 6, "accuracy": 2 / 3}]
    assert monitor.tally["missing_label"] == 4


def test_a_wrong_column_name_lists_the_columns(hourly):
    with pytest.raises(InputError, match=r"no column 'p'.*'guess'"):
        hourly().update_many(pa.table({"t": [1], "guess": [1], "ts": [0]}))
    with pytest.raises(InputError, match=r"no column 'p'.*'guess'"):
        hourly().update({"t": 1, "guess": 1, "ts": 0})


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"start": "2024-01-01 00:30"}, "00:00:00.* and .*01:00:00"),
        ({"window": "90m"}, "01:30:00.*nearest"),
        ({"window": "1d", "end": "2024-01-01 03:00"}, "2024-01-02"),
        ({"start": "2024-01-02", "end": "2024-01-01"}, "after"),
        ({"by": "city"}, "'city'.*'c'"),
        ({"where": {"c": 1}}, "like 'DE'"),
        ({"metrics": "recall"}, "positive"),
    ],
)
def test_a_question_without_an_exact_answer_is_refused(hourly, event, query, message):
    (monitor := hourly(by="c")).update(event(0, c="DE"))
    with pytest.raises(InputError, match=message):
        monitor.results(**query)


@pytest.mark.parametrize("window", [None, "1h", Sliding("1d", every="1h")])
def test_an_empty_monitor_reads_and_saves(hourly, window):
    monitor = load(hourly(window=window, by=["c", "d"]).to_bytes())
    assert len(monitor.results()) == len(monitor.results(per_class=True, cumulative=True)) == 0
    assert monitor.snapshot().n == monitor.latest().n == monitor.tally["received"] == 0


def test_latest_is_the_newest_window_but_for_strays(hourly, event):
    monitor, sliding = hourly(), hourly(window=Sliding("2h", every="1h"))
    for each in monitor, sliding:
        each.update_many([event(0), event(1), event(2), event(2, "b"), event(10**6)])
    assert (monitor.latest().n, sliding.latest().n) == (2, 3)
    monitor.update(event(3, "b"))
    assert monitor.latest().accuracy() == 0


def test_changes_gives_each_consumer_the_windows_revised_since_it_asked(hourly, event):
    monitor = hourly()
    first, second = monitor.changes(), monitor.changes()
    monitor.update_many([event(0), event(5), event(6)])
    assert hours(first.results()) == [0, 5, 6]
    assert hours(first.results()) == []
    monitor.update(event(0))
    monitor.update({**event(6), "p": None})
    with pytest.raises(InputError):
        first.results("nonsense")
    assert (hours(table := first.results()), column(table)) == ([0], [2])
    assert hours(second.results()) == [0, 5, 6]
    (other := hourly()).update(event(6))
    monitor.merge(other)
    table = first.results(window=Sliding("2h", every="1h"))
    assert (hours(table), column(table)) == ([5, 6], [3, 2])
    assert column(second.results(cumulative=True)) == [5]


def test_too_many_slices_names_the_column(hourly, event):
    events = [event(0, c="DE", user=user) for user in range(11)]
    monitor = hourly(by=["c", "user"], max_slices=10)
    with pytest.raises(InputError, match=r"'user'.*max_slices"):
        monitor.update_many(events)
    monitor.update_many(events[:10])
    with pytest.raises(InputError, match="'user'"):
        monitor.update(events[10])
    assert monitor.tally["received"] == len(monitor.results()) == 10


@pytest.mark.parametrize("rows", [10, 200])
@pytest.mark.parametrize("fault", [{"t": 0.5}, {"p": 3}, {"ts": "soon"}, {"w": -1}, {"c": [1]}])
def test_a_refused_batch_changes_nothing(hourly, event, fault, rows, small_limits):
    (monitor := hourly(by="c", weight="w")).update(event(0, c="DE", w=1))
    before = monitor.results(per_class=True), monitor.tally, list(monitor.snapshot().labels)
    batch = [event(row, f"t{row % 9}", c=f"c{row % 7}", w=2) for row in range(rows)]
    with pytest.raises(InputError, match=str(rows)):
        monitor.update_many([*batch, batch[-1] | fault])
    with pytest.raises(InputError):
        monitor.update(batch[-1] | fault)
    assert (monitor.results(per_class=True), monitor.tally) == before[:2]
    assert list(monitor.snapshot().labels) == before[2]
    monitor.update_many(batch[::-1])
    assert monitor.snapshot(where={"c": "c3"}).n == len(batch[3::7])


def test_unlike_monitors_do_not_merge(hourly, event):
    with pytest.raises(InputError, match=r"1h.*5m"):
        hourly().merge(hourly(window="5m"))
    text, numbers = hourly(), hourly()
    text.update(event(0))
    numbers.update(event(1, 1, 1))
    with pytest.raises(InputError, match="cannot be mixed"):
        text.merge(numbers)
    assert column(text.merge(text).results()) == [2]


def test_concurrent_updates_lose_nothing_and_reads_are_consistent(hourly, event, small_limits):
    monitor, interval = hourly(by="c"), sys.getswitchinterval()

    def write(name):
        for step in range(1500):
            monitor.update(event(step % 9, c=name))
            if step % 50 == 0:
                monitor.update_many([event(0, "b", "b", c=name), event(20, "b", "a", c=name)] * 40)

    writers = [threading.Thread(target=write, args=(name,)) for name in "xyz"]
    sys.setswitchinterval(1e-5)
    try:
        for writer in writers:
            writer.start()
        while any(writer.is_alive() for writer in writers):
            if "b" in (frozen := monitor.snapshot()).labels:
                assert frozen["b", "b"] == frozen["b", "a"]
    finally:
        sys.setswitchinterval(interval)
    assert column(monitor.results(window=None)) == [1500 + 30 * 80] * 3


@pytest.mark.parametrize("value", [True, 1.5, datetime(2024, 1, 1), datetime(2024, 1, 1).date()])
def test_slices_keep_their_type(count, value):
    monitor = count({"by": "c"}, t=[1, 1], p=[1, 1], c=[None, value])
    assert repr(column(monitor.results(), "c")) == repr([value, None])
    assert monitor.snapshot(where={"c": value}).n == 1
