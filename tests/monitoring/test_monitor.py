import math
import sys
import threading
from collections import Counter
from datetime import datetime
from itertools import accumulate, chain, cycle

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

from streamcm import InputError, Monitor, Sliding, Tumbling, load
from streamcm.counting import cells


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


def cells_of(monitor):
    rows = monitor.results("tp", per_class=True).to_pylist()
    return {(r["window_start"], r["c"], r["label"]): r["n"] for r in rows if r["n"]}


def cells_in(events):
    return Counter((event["ts"], event["c"], event["t"]) for event in events)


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
    assert (monitor.snapshot().unanswered, monitor.snapshot().recall()) == (1, 2 / 3)
    single = count({"score": "s", "threshold": 0.7}, t=[1], s=np.array([0.7], np.float32))
    assert single.snapshot().recall() == 0
    logits = count({"score": "s", "threshold": 0, "scale": "logit"}, t=[1, 1, 0], s=[0.2, 3, -2])
    assert logits.snapshot().accuracy() == 1


def test_rows_that_are_left_out_bring_no_class_or_slice(count):
    settings = {"ignore": 9, "by": ["c", "d"], "bad_rows": "skip", "unanswered": "skip"}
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
    assert monitor.tally == {"received": 3, "counted": 2, "undeclared_label": 1}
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


def test_every_field_may_be_nested_or_have_a_dot_in_its_name(count):
    values = [
        {"t": t, "s": s, "w": w, "ts": 1_700_000_000, "c": "DE"}
        for t, s, w in [(1, 0.9, 1.0), (1, 0.1, 2), (1, 0.8, "4"), (1, None, 1.0), (1, 0.2, 8.0)]
    ]
    roles = {"true": "t", "score": "s", "weight": "w", "time": "ts", "by": "c"}
    settings = {role: f"x.{key}" for role, key in roles.items()}
    dotted = {f"x.{key}": [each[key] for each in values] for key in roles.values()}
    for columns in ({"x": values}, dotted | {"x": values[::-1]}):
        monitor = count(settings | {"window": "1h", "threshold": 0.5}, **columns)
        [row] = monitor.results("recall").to_pylist()
        assert (row["x.c"], row["n"], row["total_weight"], row["recall"]) == ("DE", 5, 16, 5 / 16)
        assert row["unanswered"] == 1


@pytest.mark.parametrize("true", ["t", "x.t", "x.y.t"])
@pytest.mark.parametrize("stray", [None, "text", ["t"], 7])
def test_a_batch_names_an_event_that_is_no_mapping(true, stray):
    (monitor := Monitor(true=true, pred=true)).update_many([{true: 1}])
    with pytest.raises(InputError, match="is not a mapping"):
        monitor.update_many([{true: 1}, stray])
    with pytest.raises(InputError, match="is a mapping"):
        monitor.update(stray)
    assert monitor.tally["received"] == 1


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
    monitor.update({**event(6), "ts": None})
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


def test_a_sum_changes_no_part_and_no_part_changes_it(hourly, event):
    rng = np.random.default_rng(0)
    batches = [
        [event(int(hour), f"t{t}", c=f"c{c}") for hour, t, c in rng.integers(size, size=(n, 3))]
        for size, n in [(20, 2000), *[(25, 20)] * 12]
    ]
    parts = [hourly(by="c") for _ in batches]
    for part, batch in zip(parts, batches, strict=True):
        part.update_many(batch)
    totals = list(accumulate(parts))[1:]
    branch = totals[1] + parts[0]
    for part, batch in zip(parts, batches, strict=True):
        assert cells_of(part) == cells_in(batch)
        part.update(event(0, "late", c="c0"))
    assert cells_of(branch) == cells_in(chain(*batches[:3], batches[0]))

    extra = event(99, "new", c="new")
    (other := hourly(by="c")).update(extra)
    changes = cycle([("update", extra), ("update_many", [extra]), ("merge", other)])
    for count, total, (method, argument) in zip(range(2, 14), totals, changes, strict=False):
        getattr(total, method)(argument)
        assert cells_of(total) == cells_in(chain(*batches[:count], [extra]))
        assert total.tally["received"] == sum(map(len, batches[:count])) + 1


@pytest.mark.parametrize(
    ("settings", "values", "message"),
    [
        ({}, {"t": 1, "p": 1}, "cannot be mixed"),
        ({}, {"c": "new"}, "max_slices"),
        ({"window": "5m"}, {}, "1h.*5m"),
    ],
)
def test_a_sum_is_refused_at_once(hourly, event, settings, values, message):
    large, small = (hourly(by="c", max_slices=1) for _ in range(2))
    large.update_many([event(hour, c="DE") for hour in range(2000)])
    small.update(event(0, c="DE"))
    (unlike := hourly(by="c", **settings)).update(event(0, **{"c": "DE"} | values))
    total = large + small
    with pytest.raises(InputError, match=message):
        total + unlike
    assert total.snapshot().n == 2001


def test_a_sum_with_too_many_possible_cells_is_refused_at_once(hourly, event, monkeypatch):
    monkeypatch.setattr(cells, "_KEY_BITS", 11)
    large, small = hourly(), hourly()
    large.update_many([event(hour) for hour in range(2048)])
    small.update(event(-1))
    with pytest.raises(InputError, match="possible cells"):
        large + small


def test_summing_copies_each_cell_a_few_times(hourly, event, monkeypatch):
    parts, added, add = [hourly() for _ in range(100)], [], cells.Cells.add
    for number, part in enumerate(parts):
        part.update_many([event(200 * number + hour) for hour in range(200)])
    monkeypatch.setattr(cells.Cells, "add", lambda self, e: (added.append(len(e)), add(self, e)))
    assert sum(parts).tally["counted"] == 20_000
    assert 20_000 <= sum(added) < 6 * 20_000


@pytest.mark.parametrize("order", ["rising", "falling", "shuffled"])
def test_thousands_of_windows_in_small_batches(hourly, kernels, order):
    rng, monitor = np.random.default_rng(0), hourly(unanswered="skip")
    times = 1_700_000_000 + rng.integers(9000 * 3600, size=12_000)
    times = {"rising": np.sort(times), "falling": np.sort(times)[::-1], "shuffled": times}[order]
    guesses = np.where(rng.random(len(times)) < 0.3, np.nan, 1)
    for rows in np.split(np.arange(len(times)), 300):
        monitor.update_many({"t": np.ones(40), "p": guesses[rows], "ts": times[rows]})
        if rows[0] % 1000 == 0:
            with pytest.raises(InputError):
                monitor.update_many({"t": [1, 0.5], "p": [1, 1], "ts": [2e9, 2e9 + rows[0]]})
    starts, n = np.unique(times[guesses == 1] // 3600 * 3600, return_counts=True)
    table = monitor.results()
    assert table["window_start"].cast("int64").to_pylist() == (starts * 10**6).tolist()
    assert column(table) == n.tolist()
    assert len(monitor._table.panes) == len(starts)


@pytest.mark.parametrize("unit", [None, "s", "ms", "us", "ns"])
def test_times_of_mixed_types_find_their_windows(count, unit):
    tick = {"ms": 10**3, "us": 10**6, "ns": 10**9}.get(unit, 1)
    seconds = [1_700_002_800, 1_700_002_799, 1_700_002_800, 7200, -1, 1_700_006_400]
    times = [each * tick for each in seconds] + ["2023-11-14T23:00:00Z", datetime(1, 1, 2), None]
    settings = {"time": "ts", "window": "1h", "time_format": unit}
    monitor = count(settings, t=[1] * 9, p=[1] * 9, ts=times)
    table = monitor.results()
    found = zip(table["window_start"].cast("int64").to_pylist(), column(table), strict=True)
    expected = Counter(s // 3600 * 3600 * 10**6 for s in [*seconds, seconds[0], -62_135_510_400])
    assert dict(found) == expected
    assert monitor.tally["missing_time"] == 1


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
