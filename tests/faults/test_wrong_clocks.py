"""A minority of wrong timestamps changes nothing about the other events."""

import json
import re
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from streamcm import (
    ConfusionMatrix,
    Decay,
    Drop,
    Floor,
    LateLabels,
    Monitor,
    ScoreHistogram,
    Silence,
    Store,
    load,
)
from streamcm.display.html_report import html_report

HOUR, DAY, YEAR = 3600, 86_400, 365 * 86_400
START = int(datetime(2020, 1, 1, tzinfo=UTC).timestamp())
COLUMNS = {"true": "t", "pred": "p", "time": "ts"}


def steady(events, seconds):
    return START + np.arange(events) * seconds // events


def right(times, **more):
    return {"t": np.ones(len(times), int), "p": np.ones(len(times), int), "ts": times, **more}


def in_batches(columns, size):
    rows = len(columns["ts"])
    return [{n: c[at : at + size] for n, c in columns.items()} for at in range(0, rows, size)]


def join(folder, **more):
    return LateLabels(folder / "join.db", id="id", durable=False, **COLUMNS, **more)


@pytest.mark.parametrize("wrong", [4_070_908_800, START + 400 * DAY], ids=["2099", "past"])
@pytest.mark.parametrize("batch", [5, 10_000])
def test_a_few_early_predictions_dated_far_ahead_cost_no_later_one(tmp_path, wrong, batch):
    times = steady(40 * batch if batch < 100 else batch, 5 * DAY)
    ids = np.arange(len(times))
    with join(tmp_path, horizon="30d") as joined:
        joined.add_predictions({"id": list("abc"), "p": [1] * 3, "ts": [wrong] * 3})
        joined.caught_up()
        for part in in_batches(right(times, id=ids), batch):
            joined.add_predictions(part)
            joined.caught_up()
        joined.add_labels(right(times, id=ids))
        assert joined.tally == {"received": len(ids) + 3, "counted": len(ids), "missing_label": 3}


@pytest.mark.parametrize(("one_in", "fast"), [(1000, 45), (50, 29), (10, 29)])
def test_fast_clocks_lose_no_prediction_and_no_late_label(tmp_path, one_in, fast):
    true_times, ids = steady(30_000, 60 * DAY), np.arange(30_000)
    times = true_times + (ids % one_in == 7) * fast * DAY
    days = in_batches(right(times, id=ids), 500)
    with join(tmp_path, horizon="30d") as joined:
        for day, part in enumerate(days):
            joined.add_predictions(part)
            if day >= 3:
                joined.add_labels(days[day - 3])
            joined.caught_up()
        assert joined.tally == {"received": 30_000, "counted": 28_500, "missing_label": 1500}
        assert 13_000 < joined.monitor().join_tally["expired"] <= 15_000


def test_only_a_prediction_whose_time_was_forgotten_is_past_the_horizon(tmp_path):
    with join(tmp_path, horizon="30d") as joined:
        joined.add_predictions(right(steady(600, 60 * DAY), id=np.arange(600)))
        joined.caught_up()
        again = {"id": [0, "old"], "p": [1, 1], "ts": [START, START - 10 * DAY]}
        joined.add_predictions(again)
        assert joined.tally == {
            "received": 602,
            "counted": 0,
            "missing_label": 601,
            "past_horizon": 1,
        }


def test_defaults_that_a_wrong_clock_gave_are_taken_back(tmp_path):
    with join(tmp_path, default_label=0, default_after="30d") as joined:
        wrong = right(np.full(20, START + YEAR), id=-1 - np.arange(20))
        for part in [wrong, *in_batches(right(steady(200, DAY), id=np.arange(200)), 20)]:
            joined.add_predictions(part)
            joined.caught_up()
        assert joined.tally == {"received": 220, "counted": 0, "missing_label": 220}
        assert joined.monitor().join_tally == {}


@pytest.mark.parametrize("route", ["batches", "one batch", "store"])
def test_keep_holds_the_real_windows_beside_a_fast_clock(tmp_path, route):
    times = steady(480_000, 20 * DAY)
    is_fast = np.random.default_rng(0).random(len(times)) < 0.001
    events, keywords = right(times + is_fast * 10 * DAY), COLUMNS | {"window": "1h", "keep": "7d"}
    monitor = Monitor(**keywords)
    if route == "store":
        with Store(tmp_path / "s.db", **keywords) as store:
            (part := store.claim("0")).add(events)
            part.save({})
            monitor = store.monitor()
            assert store.monitor(last=1).results()["n"][0].as_py() > 990
    else:
        for part in in_batches(events, 5000 if route == "batches" else len(times)):
            monitor.update_many(part)
    assert sum(n > 900 for n in monitor.results()["n"].to_pylist()) == 170  # with the folded row
    assert 990 < monitor.latest().n < 1010


def test_one_event_ahead_is_not_the_latest_anywhere():
    monitor = Monitor(**COLUMNS, window="1d")
    monitor.update_many(right(steady(60_000, 30 * DAY)))
    monitor.update({"t": 1, "p": 0, "ts": START + 39 * DAY})
    assert (monitor.latest().n, monitor.latest().accuracy()) == (2000, 1)
    data = json.loads(re.search(r'application/json">([^<]*)', html_report(monitor))[1])
    grid = data["grids"]["totalByTime"]
    assert grid["values"]["accuracy"][0][grid["axis"]["latest"]] == 1
    assert len(monitor.alerts(Floor("accuracy", 0.9))) == 0


@pytest.mark.parametrize(
    "hours",
    [
        [*range(100), 100],
        [day * 24 + hour for day in range(43) if day % 7 < 5 for hour in range(9, 17)][:-7],
        [*range(500), *range(506, 511)],
    ],
    ids=["a window just begun", "a Monday morning", "after an outage"],
)
def test_the_newest_window_of_a_sound_stream_is_the_latest(hours):
    monitor = Monitor(**COLUMNS, window="1h")
    monitor.update_many(right(START + HOUR * np.repeat(hours[:-1], 200)))
    monitor.update({"t": 1, "p": 0, "ts": START + HOUR * hours[-1]})
    assert (monitor.latest().n, monitor.latest().accuracy()) == (1, 0)


def test_the_future_expires_nothing_however_many_events_are_in_it():
    monitor = Monitor(**COLUMNS, window="1h", keep="2h")
    monitor.update_many(right(np.append(steady(20, 2 * HOUR), steady(500, 5 * HOUR) + 100 * YEAR)))
    assert monitor.results()["window_start"].null_count == 0


@pytest.mark.parametrize("kind", [ConfusionMatrix, ScoreHistogram])
@pytest.mark.parametrize("position", [0, 50_000, 100_000])
def test_one_event_a_year_ahead_outweighs_no_other(kind, position):
    state, times = kind(window=Decay("1h")), steady(100_000, DAY)
    ones = np.ones(len(times), int)
    state.update_many(ones[:position], ones[:position], t=times[:position])
    state.update(1, 0, t=START + YEAR)
    state = load(state.to_bytes())
    state.update_many(ones[position:], ones[position:], t=times[position:])
    matrix = state if kind is ConfusionMatrix else state.at(0.5)
    assert (matrix.n, matrix.accuracy()) == (100_001, 1)
    assert matrix.total_weight == pytest.approx((0.5 ** ((times[-1] - times) / HOUR)).sum())


@pytest.mark.parametrize("wrong", ["0001-01-01", "1970-01-01", "2099-01-01", "9999-12-31"])
def test_a_decaying_matrix_outlives_a_wrong_first_time(wrong):
    cm = ConfusionMatrix(window=Decay("1s"))
    cm.update(1, 0, t=wrong)
    for _ in range(20):
        cm.update(1, 1, t="2026-03-01")
    assert (cm.accuracy(), load(cm.to_bytes()).total_weight) == (1, pytest.approx(20))


@pytest.mark.parametrize("keep", [None, "10d"])
@pytest.mark.parametrize("slow", [90, 400])
def test_slow_clocks_are_no_baseline_and_no_silence(slow, keep):
    rng, days = np.random.default_rng(0), np.arange(90).repeat(500)
    is_wrong = rng.random(len(days)) < np.where(days < 84, 0.1, 0.2)
    is_slow, found = rng.random(len(days)) < 0.02, []
    times = np.datetime64("2026-03-01") + days - slow * is_slow
    for kept in ~is_slow, np.ones(len(days), bool):
        monitor = Monitor(true="y", pred="p", time="ts", window="1d", keep=keep)
        columns = {"y": kept[kept], "p": ~is_wrong[kept], "ts": times[kept]}
        for part in in_batches(columns, 500):
            monitor.update_many(part)
            monitor.latest()
        found.append(monitor.alerts([Drop("accuracy"), Silence()]).to_pylist())
    assert [row["alert"] for row in found[0]] == ["drop accuracy"]
    assert found[1] == found[0]


@pytest.mark.parametrize("sizes", [np.arange(1, 91) * 20, np.tile([1000, 20, 20], 30)])
def test_a_stream_that_grows_or_comes_in_bursts_keeps_its_first_windows_as_baseline(sizes):
    days = np.arange(90).repeat(sizes)
    is_right = (days < 14) | (np.arange(len(days)) % 3 > 0)
    monitor = Monitor(true="y", pred="p", time="ts", window="1d")
    monitor.update_many({"y": days >= 0, "p": is_right, "ts": np.datetime64("2026-03-01") + days})
    assert monitor.alerts(Drop("accuracy"))["baseline"].to_pylist() == [1]


def test_an_event_that_was_ahead_counts_once_the_clock_reaches_it():
    cm, times = ConfusionMatrix(window=Decay("1h")), steady(4000, 40 * HOUR)
    cm.update_many([1] * 2000, [1] * 2000, t=times[:2000])
    cm.update(1, 0, t=int(times[-1]) - HOUR)
    assert cm[1, 0] == 0
    rest = ConfusionMatrix(window=Decay("1h"))
    for time in times[2000:].tolist():
        rest.update(1, 1, t=time)
    assert (cm + rest)[1, 0] == (rest + cm)[1, 0] == pytest.approx(0.5)


@st.composite
def streams(draw):
    """2,400 real events in 48 hours, and up to a tenth as many again with wrong times."""
    rng, count = np.random.default_rng(draw(st.integers(0, 99))), draw(st.integers(1, 266))
    real = steady(2400, 48 * HOUR)
    position = draw(st.sampled_from(["first", "middle", "last", "scattered"]))
    fault = draw(st.sampled_from(["a wrong clock", "a placeholder", "garbage"]))
    if (position, fault) == ("first", "garbage"):
        count = min(
            count, 40
        )  # over more than 64 windows, a first majority is taken for the stream
    at = {"first": 0, "middle": 1200, "last": 2400}.get(position)
    places = np.sort(rng.integers(2400, size=count)) if at is None else np.full(count, at)
    offset = draw(st.integers(12 * HOUR, 20 * DAY) | st.integers(20 * DAY, 400 * YEAR))
    offset = draw(st.sampled_from([offset, -min(offset, 45 * YEAR)]))
    times = {
        "a wrong clock": real[places.clip(max=2399)]
        + offset
        + np.arange(count) * (at is not None) * 72,
        "a placeholder": np.full(count, real[-1] + offset),
        "garbage": real[-1] + 12 * HOUR + rng.integers(abs(offset), size=count),
    }[fault]
    is_real = np.insert(np.ones(2400, bool), places, False)
    return np.insert(real, places, times), is_real, draw(st.sampled_from([37, 300, 3000]))


@settings(max_examples=120, phases=[Phase.generate])
@given(streams())
def test_wrong_clocks_change_no_window_and_no_weight_of_the_others(stream):
    times, is_real, batch = stream
    found = []
    for kept in np.ones(len(times), bool), is_real:
        monitor = Monitor(**COLUMNS, window="1h", keep="12h", by="real")
        cm = ConfusionMatrix(window=Decay("1h"))
        for part in in_batches(right(times[kept], real=is_real[kept]), batch):
            monitor.update_many(part)
            monitor.latest()  # a read makes windows expire
            cm.update_many(part["real"], part["real"], t=part["ts"])
        where = {"real": True}
        found.append((monitor.results(where=where), monitor.latest(where).n, cm[1, 1]))
    assert found[0][:2] == found[1][:2]
    assert found[0][2] == pytest.approx(found[1][2], rel=0.2)  # the last tick may hold a wrong time


@settings(max_examples=25, phases=[Phase.generate])
@given(streams())
def test_wrong_clocks_change_no_label_and_no_default_of_the_others(tmp_path_factory, stream):
    times, is_real, batch = stream
    found, waits = [], {"default_label": 0, "default_after": "8h", "horizon": "12h"}
    for kept in np.ones(len(times), bool), is_real:
        events = right(times[kept], real=is_real[kept], id=np.flatnonzero(kept))
        with join(tmp_path_factory.mktemp("join"), by="real", window="1h", **waits) as joined:
            for part in in_batches(events, max(batch, 300)):
                joined.add_predictions(part)
                joined.add_labels({name: c[part["id"] % 4 == 0] for name, c in part.items()})
                joined.caught_up()
            late = (events["id"] % 4 == 1) & (events["ts"] > START + 37 * HOUR)
            joined.add_labels({name: column[late] for name, column in events.items()})
            found.append(joined.results(["tp", "fp"], where={"real": True}))
    assert found[0] == found[1]
