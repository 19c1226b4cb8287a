"""What `results(estimate=True)` answers, and what it says where it cannot."""

import math

import numpy as np
import pytest
from sklearn import metrics

from streamcm import InputError, LateLabels, Monitor, ScoreHistogram, Sliding, Store, evaluate, load
from tests.estimating import (
    DAILY,
    DAY,
    METRICS,
    START,
    day_of,
    estimated,
    hidden,
    monitor_of,
    rows,
    scored,
    truth_of,
    with_chargebacks,
)


@pytest.fixture(scope="module")
def week():
    columns = scored(rng := np.random.default_rng(0), 7, 4000)
    columns["guess"] = (columns["score"] >= 0.5) * 1
    columns["sure"] = np.maximum(columns["score"], 1 - columns["score"])
    return columns | {"shop": rng.choice(["a", "b"], 28_000)}


@pytest.fixture(scope="module")
def late(week):
    return hidden(week, day_of(week) < 6)


def last(monitor, metrics=METRICS, **query):
    return monitor.results(metrics, estimate=True, **query).to_pylist()[-1]


def holds(row, truths, metrics=METRICS, slack=0.003):
    _, lows, highs = estimated(row, metrics)
    return bool(((lows - slack <= truths) & (truths <= highs + slack) & (highs - lows < 0.2)).all())


def test_a_window_without_labels_has_a_row_whose_measured_value_stays_undefined(week, late):
    monitor = monitor_of(late)
    assert len(monitor.results("f1")) == 6
    row = last(monitor)
    assert (row["n"], row["unlabelled"], row["estimate_note"]) == (0, 4000, None)
    assert math.isnan(row["f1"])
    assert holds(row, truth_of(rows(week, day_of(week) == 6)))


def test_it_converges_on_the_measured_value(week):
    order, widths = np.random.default_rng(1).random(28_000), []
    for share in 0.5, 0.9, 0.999, 1:
        row = last(monitor_of(hidden(week, (day_of(week) < 6) | (order < share))))
        assert holds(row, truth_of(rows(week, day_of(week) == 6)), slack=1e-4)
        widths.append(row["f1_estimate_high"] - row["f1_estimate_low"])
    assert widths == sorted(widths, reverse=True)
    assert (estimated(row) == [row[name] for name in METRICS]).all()


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("precision", lambda y, s: metrics.precision_score(y, s >= 0.5)),
        ("mcc", lambda y, s: metrics.matthews_corrcoef(y, s >= 0.5)),
        ("macro_recall", lambda y, s: metrics.recall_score(y, s >= 0.5, average="macro")),
        ("fn", lambda y, s: (y * (s < 0.5)).sum()),
        ("average_precision", metrics.average_precision_score),
        ("log_loss", metrics.log_loss),
        ("brier", metrics.brier_score_loss),
    ],
)
def test_other_metrics(week, late, name, reference):
    today = rows(week, day_of(week) == 6)
    truth = reference(today["y"], today["score"])
    (_,), (low,), (high,) = estimated(last(monitor_of(late), name, interval=0.99), [name])
    assert low <= truth <= high < low + 0.5 * truth


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ({"window": None}, 0),
        ({"cumulative": True}, 0),
        ({"window": Sliding("3d", "1d"), "end": START + 7 * DAY}, 4),
        ({"start": START + 6 * DAY}, 6),
        ({"window": None, "start": START + 5 * DAY}, 5),
    ],
)
def test_any_window_and_slice(week, late, query, first):
    row = last(monitor_of(late, by="shop"), where={"shop": "b"}, interval=0.99, **query)
    assert holds(row, truth_of(rows(week, (day_of(week) >= first) & (week["shop"] == "b"))))


def test_rows_for_each_class(week, late):
    results = monitor_of(late).results("recall", per_class=True, estimate=True).to_pylist()
    today = rows(week, day_of(week) == 6)
    truths = metrics.recall_score(today["y"], today["guess"], average=None)
    assert [row["label"] for row in results] == [0, 1] * 7
    for row, truth in zip(results[-2:], truths, strict=True):
        assert holds(row, truth, ["recall"])
        assert row["recall_estimate_past_error"] < 0.03


def test_a_slice_has_its_own_calibration(week):
    is_flipped = (week["shop"] == "b") & (np.random.default_rng(0).random(28_000) < 0.2)
    columns = week | {"y": week["y"] ^ is_flipped}
    monitor = monitor_of(hidden(columns, day_of(week) < 6), by="shop")
    for row in monitor.results(METRICS, estimate=True).to_pylist()[-2:]:
        own = (day_of(week) == 6) & (week["shop"] == row["shop"])
        assert holds(row, truth_of(rows(columns, own)), slack=0.01)


def test_the_track_record_is_that_of_the_earlier_days(week, late):
    daily = [truth_of(rows(week, day_of(week) == day))[0] for day in range(6)]
    blind = [
        last(monitor_of(rows(hidden(week, day_of(week) < day), day_of(week) <= day)))
        for day in range(1, 6)
    ]
    row = last(monitor_of(late))
    assert row["accuracy_carried_past_error"] == pytest.approx(abs(np.diff(daily)).mean())
    errors = np.subtract([each["accuracy_estimate"] for each in blind], daily[1:])
    assert row["accuracy_estimate_past_error"] == pytest.approx(abs(errors).mean(), abs=2e-4)


def test_labels_that_contradict_the_calibration_are_named_and_believed(week):
    rng, is_today = np.random.default_rng(0), day_of(week) == 6
    columns = week | {"y": week["y"] ^ (is_today & (rng.random(28_000) < 0.1))}
    monitor = monitor_of(hidden(columns, ~is_today | (rng.random(28_000) < 0.25)))
    *earlier, row = monitor.results(METRICS, estimate=True).to_pylist()
    assert "contradict the calibration" in row["estimate_note"]
    assert holds(row, truth_of(rows(columns, is_today)))
    assert not any(each["estimate_note"] for each in earlier)


@pytest.mark.parametrize(
    ("settings", "is_labelled", "why"),
    [
        ({}, lambda week: False, "no labels to learn from"),
        ({}, lambda week: week["y"] == 1, "no fair sample"),
        (
            {},
            lambda week: (day_of(week) < 6) & (week["guess"] == 0),
            "unlike any that the calibration",
        ),
        ({}, lambda week: abs(week["score"] - 0.5) < 0.3, "unlike any that the calibration"),
        ({"curves": False}, lambda week: day_of(week) < 6, "no score bins or confidence="),
        (
            {"score": None, "threshold": None, "pred": "guess"},
            lambda week: day_of(week) < 6,
            "no score bins or confidence=",
        ),
    ],
)
def test_what_nothing_supports_is_undefined_and_says_why(week, settings, is_labelled, why):
    row = last(monitor_of(hidden(week, is_labelled(week)), **settings), "f1")
    assert np.isnan(estimated(row, ["f1"])).all()
    assert why in row["estimate_note"]


def test_predicted_classes_alone_correct_a_sample_by_class(week):
    is_reviewed = np.random.default_rng(0).random(28_000) < np.where(week["guess"], 0.2, 0.02)
    monitor = Monitor(true="y", pred="guess")
    monitor.update_many(hidden(week, is_reviewed))
    row, truth = last(monitor, "recall"), metrics.recall_score(week["y"], week["guess"])
    assert row["recall"] > truth + 0.15
    assert holds(row, truth, ["recall"])


def test_blocked_events_are_estimated_only_from_labels_like_theirs(week, tmp_path):
    ids, is_blocked = np.arange(28_000), week["score"] >= 0.9
    for name, let_through in ("none", 0), ("some", 0.1):
        blocked = is_blocked & (np.random.default_rng(0).random(28_000) >= let_through)
        waits = {"default_label": 0, "default_after": "1d", "unobserved": "blocked"}
        with LateLabels(tmp_path / name, id="id", durable=False, **DAILY | waits) as joined:
            joined.add_predictions(week | {"id": ids, "blocked": blocked})
            joined.add_labels(rows({"id": ids, "y": week["y"]}, (week["y"] == 1) & ~blocked))
            joined.caught_up()
            row = joined.results(["precision", "npv"], estimate=True).to_pylist()[3]
        day = rows(week, day_of(week) == 3)
        npv = metrics.precision_score(day["y"], day["guess"], pos_label=0)
        assert row["npv_estimate"] == pytest.approx(npv)
        if let_through:
            assert holds(row, metrics.precision_score(day["y"], day["guess"]), ["precision"])
        else:
            assert math.isnan(row["precision_estimate"])
            assert "unlike any that the calibration" in row["estimate_note"]


def test_chargebacks_without_times_leave_the_calibration_as_it_is(tmp_path):
    columns = scored(rng := np.random.default_rng(0), 100, 500)
    monitor = with_chargebacks(tmp_path / "j.db", columns, rng, 100, truth_time=None)
    row = last(monitor, window=None, start=START + 80 * DAY)
    assert row["f1"] > 0.85
    assert holds(row, truth_of(rows(columns, day_of(columns) >= 80)), slack=0.01)


def test_delays_are_saved_and_follow_corrections(tmp_path):
    columns = scored(rng := np.random.default_rng(0), 100, 200)
    monitor = with_chargebacks(tmp_path / "j.db", columns, rng, 100)
    assert estimated(last(load(monitor.to_bytes()))) == pytest.approx(estimated(last(monitor)))
    with LateLabels(tmp_path / "j.db") as joined:
        before = joined.store.label_status().delays
        joined.add_labels(
            {"id": np.flatnonzero(columns["y"])[:50], "y": [0] * 50, "at": [START + 99 * DAY] * 50}
        )
        after = joined.store.label_status()
    assert after.delays != before
    assert sum(after.delays.values()) == after.labels["counted"]


def test_unanswered_events_stay_misses(week):
    is_empty = np.random.default_rng(0).random(28_000) < 0.1
    columns = week | {"score": np.where(is_empty, np.nan, week["score"])}
    truth = ((week["guess"] == week["y"]) & ~is_empty)[day_of(week) == 6].mean()
    with_ids = hidden(columns, day_of(week) < 6)
    assert holds(last(monitor_of(with_ids), "accuracy"), truth, ["accuracy"])


def test_weights(week, late):
    weights = np.where(week["sure"] < 0.7, 5.0, 0.5)
    today = day_of(week) == 6
    truth = metrics.accuracy_score(
        week["y"][today], week["guess"][today], sample_weight=weights[today]
    )
    assert holds(
        last(monitor_of(late | {"w": weights}, weight="w"), "accuracy"), truth, ["accuracy"]
    )


@pytest.mark.parametrize("moved", [lambda x: x, lambda x: 70 + 3 * x, lambda x: x / 50])
def test_scores_on_any_scale(week, late, moved):
    log_odds = np.log(week["score"] / (1 - week["score"]))
    monitor = monitor_of(late | {"score": moved(log_odds)}, scale="logit", threshold=moved(0.0))
    assert holds(last(monitor), truth_of(rows(week, day_of(week) == 6)), slack=0.01)


def test_the_answer_does_not_depend_on_order_or_batches(late):
    order = np.random.default_rng(0).permutation(28_000)
    parts = sum(monitor_of(rows(late, part), by="shop") for part in np.array_split(order, 5))
    expected = estimated(last(monitor_of(late, by="shop")))
    assert estimated(last(parts)) == pytest.approx(expected, abs=1e-9)


def test_any_labelled_state_of_scores_is_a_reference(week, late, tmp_path):
    known = rows(week, day_of(week) < 6)
    histogram = ScoreHistogram()
    histogram.update_many(known["y"], known["score"])
    with Store(tmp_path / "s.db", true="y", score="score") as store:
        (part := store.claim("0")).add(known)
        part.save()
        monitor = monitor_of(rows(late, day_of(week) == 6), by="shop")
        for reference in histogram, histogram.snapshot(), store, monitor_of(known, by="shop"):
            row = last(monitor, by=[], reference=reference)
            assert holds(row, truth_of(rows(week, day_of(week) == 6)))


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        (lambda week: "saved.state", "streamcm.load"),
        (lambda week: monitor_of(hidden(week, False)), "needs 10 labels"),
        (lambda week: monitor_of(rows(week, week["y"] == 1)), "all of one class"),
        (lambda week: monitor_of(week, scale="logit"), "on the logit scale, but"),
        (lambda week: monitor_of(week, positive=0), "scores of the class 0"),
        (lambda week: Monitor(true="y", pred="guess"), "without a confidence, but"),
    ],
)
def test_a_reference_that_cannot_serve_is_refused(week, late, reference, message):
    with pytest.raises(InputError, match=message):
        last(monitor_of(late), reference=reference(week))


def test_other_refusals_and_an_empty_monitor(week):
    with pytest.raises(InputError, match="needs estimate=True"):
        monitor_of(week).results(reference=monitor_of(week))
    with pytest.raises(InputError, match="not sets of labels"):
        Monitor(true="y", pred="guess", multilabel=True).results(estimate=True)
    assert "f1_estimate" in Monitor(**DAILY).results("f1", estimate=True).column_names


def test_changes_gives_the_estimates_of_the_windows_that_changed(late):
    monitor = monitor_of(rows(late, day_of(late) < 6))
    cursor = monitor.changes()
    cursor.results()
    monitor.update_many(rows(late, day_of(late) == 6))
    (row,) = cursor.results(METRICS, estimate=True).to_pylist()
    assert estimated(row) == pytest.approx(estimated(last(monitor)))


CONFIDENT = {"true": "y", "pred": "guess", "confidence": "sure", "time": "ts", "window": "1d"}


def test_a_confidence_gives_the_same_by_every_route(week, late, tmp_path):
    import pandas as pd

    frame = pd.DataFrame(late).iloc[::5].assign(id=lambda frame: frame.index)
    frame.to_csv(tmp_path / "all.csv", index=False)
    batch, single = Monitor(**CONFIDENT), Monitor(**CONFIDENT)
    batch.update_many(frame)
    for event in frame.to_dict("records"):
        single.update(event)
    with LateLabels(tmp_path / "j.db", id="id", **CONFIDENT) as joined:
        joined.add_labels(frame.dropna())
        joined.add_predictions(frame)
        stored = joined.monitor()
    expected = last(batch, ["accuracy", "f1"])
    truths = truth_of(rows(rows(week, slice(None, None, 5)), day_of(week)[::5] == 6))
    assert holds(expected, truths[:2], ["accuracy", "f1"], slack=0.01)
    for other in (
        single,
        stored,
        load(batch.to_bytes()),
        evaluate(tmp_path / "all.csv", **CONFIDENT),
    ):
        found = estimated(last(other, ["accuracy", "f1"]), ["accuracy", "f1"])
        assert found == pytest.approx(estimated(expected, ["accuracy", "f1"]))
    plain = Monitor(**CONFIDENT | {"confidence": None})
    plain.update_many(frame)
    assert batch.results(interval=0.9) == plain.results(interval=0.9)
    assert batch.tally == plain.tally


@pytest.mark.parametrize(
    ("keyword", "value", "message"),
    [
        ("confidence", 85, "from 0 to 1, not 85"),
        ("confidence", "high", "'high' is not a number"),
        ("sampling_weight", 0.1, "1 or more, not 0.1"),
        ("unobserved", "maybe", "neither true nor false"),
    ],
)
def test_a_bad_value_is_refused_or_skipped(keyword, value, message):
    events = [{"y": 5, "guess": 5, "x": 1}, {"y": 6, "guess": 6, "x": value}]
    monitor = Monitor(true="y", pred="guess", **{keyword: "x"})
    for feed in lambda: monitor.update_many(events), lambda: monitor.update(events[1]):
        with pytest.raises(InputError, match=f"'x'.*{message}"):
            feed()
    assert monitor.tally == {"received": 0, "counted": 0}
    monitor = Monitor(true="y", pred="guess", bad_rows="skip", **{keyword: "x"})
    monitor.update_many(events)
    monitor.update(events[1])
    assert monitor.tally == {"received": 3, "counted": 1, "bad_row": 2}
    assert monitor.snapshot().labels == [5]


def test_sampling_weights_come_with_late_labels(week, tmp_path):
    ids, chances = np.arange(28_000), np.where(week["guess"] == week["y"], 0.03, 0.3)
    is_reviewed = np.random.default_rng(0).random(28_000) < chances
    settings = {"true": "y", "score": "score", "threshold": 0.5, "sampling_weight": "w"}
    with LateLabels(tmp_path / "j.db", id="id", **settings) as joined:
        joined.add_predictions(week | {"id": ids})
        labels = rows({"id": ids, "y": week["y"], "w": 1 / chances}, is_reviewed)
        joined.add_labels(labels | {"w": [None] * is_reviewed.sum()})
        assert last(joined.monitor())["accuracy_estimate"] < 0.5
        joined.add_labels(labels)
        assert holds(last(joined.monitor()), truth_of(week))


KINDS = [
    ({"score": "s", "threshold": 0.5}, ["f1", "accuracy", "roc_auc", "ece", "tp"], 2),
    ({"score": "s"}, ["average_precision", "log_loss", "ks"], 2),
    ({"pred": "guess"}, ["accuracy", "macro_f1", "mcc"], 4),
    ({"pred": "guess", "confidence": "s"}, ["accuracy", "weighted_recall", "kappa"], 20),
    ({"pred": "guess", "confidence": "s", "positive": 1}, ["f1", "macro_f1"], 2),
    ({"probabilities": "p", "labels": [0, 1, 2]}, ["accuracy", "macro_f1", "log_loss"], 3),
]
QUERIES = [{}, {"by": []}, {"window": None}, {"cumulative": True}, {"window": Sliding("2d", "1d")}]


@pytest.mark.parametrize("seed", range(120))
def test_any_stream_gets_ordered_bounds_or_a_reason(seed):
    rng = np.random.default_rng(seed)
    settings, names, classes = KINDS[seed % len(KINDS)]
    size = rng.choice([1, 5, 60, 600])
    days, true = rng.integers(0, rng.choice([1, 8]), size), rng.integers(0, classes, size)
    is_answered = rng.random(size) >= rng.choice([0, 0, 0.2, 1])
    columns = {
        "y": np.where(rng.random(size) < rng.choice([0, 0.2, 1, 1], 8)[days], true, np.nan),
        "guess": np.where(is_answered, np.where(rng.random(size) < 0.7, true, 0), np.nan),
        "s": np.where(is_answered, rng.random(size).round(rng.choice([0, 1, 9])), np.nan),
        "p": np.where(is_answered[:, None], rng.dirichlet([1, 1, 1], size), np.nan),
        "w": rng.choice([0, 0.5, 3], size),
        "ts": START + days * DAY,
        "shop": rng.choice(["a", "b", "c"], size),
    }
    more = [{}, {"weight": "w"}, {"keep": "3d"}][rng.integers(3)]
    monitor = Monitor(true="y", time="ts", window="1d", by="shop", **settings, **more)
    monitor.update_many(columns)
    per_class = bool(rng.integers(2)) and "average_precision" not in names
    names, query = ["recall"] if per_class else names, QUERIES[rng.integers(len(QUERIES))]
    results = monitor.results(names, per_class=per_class, estimate=True, **query)
    measured = monitor.results(names, per_class=per_class, **query)
    assert sum(results["n"].to_pylist()) == sum(measured["n"].to_pylist())
    for row in results.to_pylist():
        values, lows, highs = estimated(row, names)
        assert ((lows <= values) & (values <= highs) | np.isnan(values)).all()
        if not row["unlabelled"]:
            np.testing.assert_equal(values, [row[name] for name in names])
        elif "accuracy" in row and math.isnan(row["accuracy_estimate"]) and "weight" not in more:
            assert row["estimate_note"]


def test_a_day_without_labels_follows_the_early_labels_of_the_days_before(tmp_path):
    days = np.append(np.arange(100).repeat(500), np.arange(100, 110).repeat(8000))
    columns = scored(rng := np.random.default_rng(0), 1, len(days), 0.1, 2.8)
    is_passed = columns["score"] < 0.5
    more = rng.random(len(days)) < columns["y"][is_passed].mean()
    columns |= {"y": columns["y"] | more & is_passed & (days >= 100), "ts": START + days * DAY}
    today = rows(columns, days == 109)
    monitor = with_chargebacks(tmp_path / "j.db", columns, rng, 109)
    row = last(monitor + monitor_of(hidden(today, False)), "recall")
    assert row["n"] == 0
    assert "recent windows contradict the calibration" in row["estimate_note"]
    assert holds(row, metrics.recall_score(today["y"], today["score"] >= 0.5), ["recall"])


def test_defaults_of_a_class_that_never_had_a_label_are_estimated_like_blocked_events(
    week, tmp_path
):
    ids, waits = np.arange(28_000), {"default_label": 0, "default_after": "1d"}
    with LateLabels(tmp_path / "j.db", id="id", durable=False, **DAILY | waits) as joined:
        joined.add_predictions(week | {"id": ids})
        joined.add_labels(rows({"id": ids, "y": week["y"]}, week["y"] > week["guess"]))
        joined.caught_up()
        query = {"start": START + 3 * DAY, "end": START + 4 * DAY}
        alone = last(joined, "precision", **query)
        helped = last(
            joined, "precision", reference=monitor_of(rows(week, day_of(week) < 3)), **query
        )
    assert math.isnan(alone["precision_estimate"])
    assert "unlike any that the calibration" in alone["estimate_note"]
    day = rows(week, day_of(week) == 3)
    assert holds(helped, metrics.precision_score(day["y"], day["guess"]), ["precision"])


def test_a_stuck_model_is_named(week, late):
    scores = np.where(day_of(week) == 6, 0.99, week["score"])
    row = last(monitor_of(late | {"score": scores}))
    assert np.isnan(estimated(row)).all()
    assert row["estimate_note"].endswith("the model may be stuck")


def test_confirmed_cases_alone_calibrate_nothing_even_past_the_horizon(tmp_path):
    columns = scored(rng := np.random.default_rng(0), 100, 200)
    waits = {"default_label": None, "default_after": None, "horizon": "60d"}
    row = last(with_chargebacks(tmp_path / "j.db", columns, rng, 100, **waits))
    assert np.isnan(estimated(row)).all()
    assert "no fair sample" in row["estimate_note"]
