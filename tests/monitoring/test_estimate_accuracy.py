"""How near estimates come, and how often their intervals hold, where the truth is known."""

import numpy as np
import pyarrow.parquet as pq
import pytest
from sklearn import metrics

from streamcm import LateLabels, Monitor
from tests.estimating import (
    DAILY,
    DAY,
    METRICS,
    START,
    census,
    day_of,
    elec2,
    estimated,
    hidden,
    monitor_of,
    rows,
    scored,
    truth_of,
    with_chargebacks,
)


class Trial:
    """Errors are in points, with one for each metric."""

    def __init__(self, found, truths):
        values, lows, highs = np.moveaxis(found, 1, 0)
        self.error = 100 * abs(values - truths).mean(axis=0)
        self.bias = 100 * (values - truths).mean(axis=0)
        self.coverage = ((lows <= truths) & (truths <= highs)).mean(axis=0)
        self.width = 100 * (highs - lows).mean(axis=0)


def truths_from(columns, first):
    days = day_of(columns)
    return [truth_of(rows(columns, days == day)) for day in range(first, days.max() + 1)]


def with_labels_a_day_late(columns, first, by):
    days, found = day_of(columns), []
    for today in range(first, days.max() + 1):
        so_far = rows(hidden(columns, days < today), (days <= today) & (days > today - 17))
        results = monitor_of(so_far, by=by).results(
            METRICS, by=[], start=START + today * DAY, estimate=True
        )
        found.append(estimated(results.to_pylist()[0]))
    return Trial(found, truths_from(columns, first))


def test_the_census_without_labels(data_dir):
    columns, first = census(data_dir)
    is_known = day_of(columns) < first
    reference = monitor_of(rows(columns, is_known), by="RELP")
    monitor = monitor_of(hidden(rows(columns, ~is_known), False), by="RELP")
    results = monitor.results(METRICS, by=[], estimate=True, reference=reference).to_pylist()
    trial = Trial(list(map(estimated, results)), truths_from(columns, first))
    assert (trial.error <= [0.45, 0.47, 0.35]).all()


def test_the_census_with_labels_a_day_late(data_dir):
    trial = with_labels_a_day_late(*census(data_dir), "RELP")
    assert (trial.coverage >= 0.88).all()
    assert (trial.width < 4).all()


@pytest.mark.parametrize("by", [None, "daypart"])
def test_a_drifting_stream_with_labels_a_day_late(data_dir, by):
    trial = with_labels_a_day_late(*elec2(data_dir), by)
    assert trial.error[1] <= 6.5
    assert (trial.coverage >= 0.88).all()


def test_a_stale_reference_is_said_to_be_worse_than_the_last_value(data_dir):
    columns, first = elec2(data_dir)
    days = day_of(columns)
    reference = monitor_of(rows(columns, days < first))
    monitor = monitor_of(rows(hidden(columns, days < days.max()), days >= first))
    last = monitor.results("accuracy", estimate=True, reference=reference).to_pylist()[-1]
    assert last["accuracy_estimate_past_error"] > last["accuracy_carried_past_error"]
    assert "the last labelled accuracy has been nearer" in last["estimate_note"]


def on_day_seven(tmp_path, streams):
    found, truths = [], []
    for seed, columns in enumerate(streams):
        today = int(day_of(columns).max()) + 7
        rng = np.random.default_rng(seed)
        monitor = with_chargebacks(tmp_path / f"{seed}.db", columns, rng, today)
        found.append(monitor.results(METRICS, estimate=True).to_pylist()[-1])
        truths.append(truth_of(rows(columns, day_of(columns) == today - 7)))
    return Trial(list(map(estimated, found)), truths), found


def test_the_census_with_chargebacks(data_dir, tmp_path):
    columns, _ = census(data_dir)
    days = np.append(np.arange(100).repeat(400), np.full(5000, 100))

    def streams():
        for seed in range(8):
            first = 30_000 * seed
            yield rows(columns, slice(first, first + len(days))) | {"ts": START + days * DAY}

    trial, _ = on_day_seven(tmp_path, streams())
    assert trial.error[1] <= 1.1
    assert trial.coverage[1] >= 0.85


def test_misses_that_double_are_seen_from_the_first_chargebacks(tmp_path):
    days = np.append(np.arange(100).repeat(500), np.full(40_000, 100))

    def streams():
        for seed in range(8):
            columns = scored(rng := np.random.default_rng([seed, 1]), 1, len(days), 0.1, 2.8)
            is_passed = columns["score"] < 0.5
            more = rng.random(len(days)) < columns["y"][is_passed].mean()
            columns["y"] |= more & is_passed & (days == 100)
            yield columns | {"ts": START + days * DAY}

    trial, found = on_day_seven(tmp_path, streams())
    assert trial.error[1] <= 1.5
    assert all("contradict the calibration" in row["estimate_note"] for row in found)


def test_delays_by_outcome_without_a_default(tmp_path):
    """Every label comes in the end, but complaints about errors come first."""
    rng = np.random.default_rng(0)
    columns = scored(rng, 40, 2000)
    is_wrong, ids = (columns["score"] >= 0.5) != columns["y"], np.arange(80_000)
    at = columns["ts"] + (rng.exponential(np.where(is_wrong, 0.5, 3)) * DAY).astype(int)
    with LateLabels(tmp_path / "j.db", id="id", truth_time="at", durable=False, **DAILY) as joined:
        joined.add_predictions(columns | {"id": ids})
        joined.add_labels(rows({"id": ids, "y": columns["y"], "at": at}, at < START + 40 * DAY))
        results = joined.results(METRICS, estimate=True).to_pylist()[-3:]
    truths = truths_from(columns, 37)
    assert results[-1]["accuracy"] < truths[-1][0] - 0.2
    assert Trial(list(map(estimated, results)), truths).error[0] < 1.2


def sampled(columns, chances, runs, labels=500, **settings):
    rng, found, size = np.random.default_rng(0), [], len(chances)
    # Each run is a slice, and is estimated from its own labels alone.
    chances = np.tile(chances * labels / chances.sum(), runs)
    copies = {name: np.tile(columns[name], runs) for name in ("y", "score")}
    copies = hidden(copies, rng.random(size * runs) < chances) | {"w": 1 / chances}
    for run in range(runs):
        monitor = Monitor(true="y", score="score", threshold=0.5, **settings)
        monitor.update_many(rows(copies, slice(run * size, (run + 1) * size)))
        found.append(estimated(monitor.results(METRICS, estimate=True).to_pylist()[0]))
    return Trial(found, truth_of(columns))


@pytest.fixture(scope="module")
def people(data_dir):
    return rows(census(data_dir)[0], slice(70_000, 120_000))


def test_a_uniform_sample(people):
    trial = sampled(people, np.ones(50_000), 150)
    assert (abs(trial.bias) <= 0.5).all()
    assert (trial.coverage >= 0.92).all()
    assert trial.width[0] <= 6.1  # that of PPI++


def test_a_sample_that_favours_unsure_events(people):
    trial = sampled(people, np.where(abs(people["score"] - 0.5) < 0.2, 10.0, 1.0), 150)
    assert (abs(trial.bias) <= 0.5).all()
    assert (trial.coverage >= 0.88).all()


def test_a_sample_that_favours_errors_needs_its_weights(people):
    chances = 1.0 + ((people["score"] >= 0.5) != people["y"])
    assert sampled(people, chances, 10).bias[0] < -8
    trial = sampled(people, chances, 60, sampling_weight="w")
    assert abs(trial.bias[0]) <= 0.5
    assert trial.coverage[0] >= 0.88


def test_a_sample_of_rare_fraud():
    columns = scored(np.random.default_rng(0), 1, 50_000, 0.03, 2.5)
    trial = sampled(columns, np.where(columns["score"] > 0.1, 10.0, 1.0), 100)
    assert (trial.coverage >= 0.88).all()


@pytest.mark.parametrize("given", ["probabilities", "confidence"])
def test_many_classes(data_dir, given):
    table = pq.read_table(data_dir / "newsgroups20.parquet")
    names = [name for name in table.column_names if name.startswith("p_")]
    chances = np.column_stack([table[name].to_numpy() for name in names])
    labels, true = [name[2:] for name in names], np.array(table["y_true"].to_pylist(), object)
    guess, sure = np.array(labels)[chances.argmax(axis=1)], chances.max(axis=1)
    settings = {"pred": "guess", "confidence": "sure"}
    if given == "probabilities":
        settings = {"probabilities": "p", "labels": labels}
    found, truths, rng = [], [], np.random.default_rng(0)
    for _ in range(10):
        # Today's posts are harder than the reference's.
        is_known = rng.random(len(true)) < np.where(sure < np.median(sure), 0.3, 0.8)
        columns = {"y": np.where(is_known, true, None), "guess": guess, "sure": sure, "p": chances}
        reference, monitor = (Monitor(true="y", **settings) for _ in range(2))
        reference.update_many(rows(columns, is_known))
        monitor.update_many(rows(columns, ~is_known))
        results = monitor.results(["accuracy", "macro_f1"], estimate=True, reference=reference)
        found.append(estimated(results.to_pylist()[0], ["accuracy", "macro_f1"]))
        pair = true[~is_known].astype(str), guess[~is_known]
        truths.append([metrics.accuracy_score(*pair), metrics.f1_score(*pair, average="macro")])
        assert reference.snapshot().metric("accuracy") > truths[-1][0] + 0.04
    trial = Trial(found, truths)
    assert (trial.error < 1.2).all()
    assert (trial.coverage >= 0.8).all()


@pytest.mark.parametrize("each", [30, 300])
def test_intervals_hold_in_small_slices(each):
    columns = scored(np.random.default_rng(0), 4, 200 * each)
    columns["shop"] = np.arange(800 * each) % 200
    is_today = day_of(columns) == 3
    monitor = monitor_of(hidden(columns, ~is_today), by="shop")
    results = monitor.results(METRICS, start=START + 3 * DAY, estimate=True).to_pylist()
    truths = [truth_of(rows(columns, is_today & (columns["shop"] == shop))) for shop in range(200)]
    trial = Trial(list(map(estimated, results)), truths)
    assert (trial.coverage >= 0.91).all()
    assert (trial.width < 10 * trial.error).all()


def test_one_days_labels_do_not_vouch_for_the_unlabelled_days_after_it(data_dir):
    columns, _ = elec2(data_dir)
    monitor = monitor_of(hidden(columns, np.arange(len(columns["y"])) < 27_200))
    (row,) = monitor.results(METRICS, window=None, estimate=True).to_pylist()
    assert Trial([estimated(row)], truth_of(columns)).coverage.all()


@pytest.mark.parametrize("pace", ["weekly", "by shop", "all at once"])
def test_chargebacks_that_do_not_come_evenly(tmp_path, pace):
    columns = scored(rng := np.random.default_rng(0), 108, 2000, 0.1, 2.8)
    columns["shop"] = np.arange(216_000) % 2
    timing = {
        "weekly": {"every": 7 * DAY},
        "by shop": {"slowness": np.where(columns["shop"], 1.5, 0.4)},
        "all at once": {"every": 107 * DAY},
    }
    monitor = with_chargebacks(tmp_path / "j.db", columns, rng, 108, by="shop", **timing[pace])
    results = monitor.results(METRICS, start=START + 88 * DAY, estimate=True).to_pylist()
    for shop in 0, 1:
        own = rows(columns, columns["shop"] == shop)
        trial = Trial(list(map(estimated, results[shop::2])), truths_from(own, 88))
        assert abs(trial.bias[1]) < 2.5
        assert trial.coverage[1] >= 0.85
    assert sum("contradict" in (row["estimate_note"] or "") for row in results) <= 1


def test_a_references_own_windows_show_how_far_it_can_be_trusted(data_dir):
    columns, first = elec2(data_dir)
    is_known = day_of(columns) < first
    monitor = monitor_of(hidden(rows(columns, ~is_known), False))
    reference = monitor_of(rows(columns, is_known))
    results = monitor.results(METRICS, estimate=True, reference=reference).to_pylist()
    assert results[0]["accuracy_estimate_past_error"] > 0.05
    assert Trial(list(map(estimated, results)), truths_from(columns, first)).width[0] > 20


def test_each_class_has_room_for_errors_that_a_sample_missed(data_dir):
    table = pq.read_table(data_dir / "newsgroups20.parquet", columns=["y_true", "y_pred"])
    true, guess = (np.array(column.to_pylist(), object) for column in table.columns)
    truths = metrics.recall_score(true.astype(str), guess.astype(str), average=None)
    rng, found = np.random.default_rng(0), []
    for _ in range(10):
        monitor = Monitor(true="y", pred="guess")
        monitor.update_many({"y": np.where(rng.random(7532) < 0.07, true, None), "guess": guess})
        results = monitor.results("recall", per_class=True, estimate=True).to_pylist()
        found.append(np.hstack([estimated(row, ["recall"]) for row in results]))
    assert Trial(found, truths).coverage.mean() >= 0.92
