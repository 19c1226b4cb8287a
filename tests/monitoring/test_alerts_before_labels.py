"""Alerts on estimates, on the scores and on the calibration, in seeded simulations."""

import json
import re

import numpy as np
import pytest
from click.testing import CliRunner

from streamcm import (
    Ceiling,
    Drop,
    Floor,
    InputError,
    Miscalibration,
    Monitor,
    ScoreDrift,
    ScoreHistogram,
    Sliding,
)
from streamcm.analysis.alerts.notices import notices
from streamcm.cli.live import Views, judged
from streamcm.cli.main import main
from streamcm.display.alerts import alerts_text, notice_lines
from streamcm.display.html_report import html_report
from tests.estimating import (
    DAILY,
    DAY,
    START,
    census,
    day_of,
    hidden,
    monitor_of,
    rows,
    with_chargebacks,
)

DROP = Drop("accuracy", estimate=True)
RULES = [DROP, Drop("f1", estimate=True), ScoreDrift(), Miscalibration()]
FAULT = 20  # the day from which a fault lasts


def stream(seed, slices=4, days=26, each=1000, swing=0.0, blurred=0, flipped=0):
    """A model of about 84% accuracy. Swings, in log-odds, move both its inputs and its truth.

    The first `blurred` shops come to get harder inputs, and the first `flipped` 10% wrong labels.
    """
    rng = np.random.default_rng(seed)
    day, shop, _ = np.indices((days, slices, each)).reshape(3, -1)

    def swings():
        return swing * (rng.normal(size=(days, 1)) + rng.normal(size=(days, slices)))[day, shop]

    log_odds = rng.normal(rng.uniform(-1.5, 0, slices)[shop] + swings(), 3.0)
    log_odds *= np.where((day >= FAULT) & (shop < blurred), 0.5, 1)
    y = rng.logistic(size=len(day)) < log_odds + swings()
    y ^= (day >= FAULT) & (shop < flipped) & (rng.random(len(day)) < 0.1)
    score = (1 / (1 + np.exp(-1.4 * log_odds - 0.3))).round(2)
    return {"y": y * 1, "score": score, "ts": START + DAY * day, "shop": shop}


def labelled_before(day, columns):
    return hidden(columns, day_of(columns) < day)


def sampled(columns, share=0.02):
    return hidden(columns, np.random.default_rng(0).random(len(columns["y"])) < share)


def by_shop(columns, **settings):
    return monitor_of(columns, by="shop", **settings)


def day(time):
    return time and int(time.timestamp() - START) // DAY


def fired(table, column="shop"):
    """(rule, slice, day)."""
    return [(r["alert"], r.get(column), day(r["window_start"])) for r in table.to_pylist()]


# The budget.


@pytest.mark.parametrize("labels", [dict, lambda columns: labelled_before(20, columns), sampled])
def test_healthy_streams_keep_the_budget(labels):
    runs = (stream(seed, slices=20, days=44, each=300, swing=0.08) for seed in range(3))
    tables = [by_shop(labels(columns)).alerts(RULES) for columns in runs]
    assert all(table.schema.metadata is None for table in tables)  # every rule had its say
    assert np.mean(list(map(len, tables))) <= 1


def test_swings_of_large_windows_are_no_broken_calibration():
    runs = (stream(seed, slices=2, days=31, each=5000, swing=0.08) for seed in range(12))
    assert np.mean([len(by_shop(columns).alerts(Miscalibration())) for columns in runs]) <= 1


def test_asking_every_day_as_late_labels_come_keeps_the_budget():
    columns, announced, told = stream(0, slices=8, days=44, each=300, swing=0.08), {}, 0
    delays = np.random.default_rng(0).uniform(0, 4, len(columns["y"]))
    for today in range(15, 45):
        known = rows(hidden(columns, day_of(columns) + delays < today), day_of(columns) < today)
        news = notices(by_shop(known).alerts([DROP, Miscalibration()]), announced)
        told, announced = told + news.table["status"].to_pylist().count("firing"), news.announced
    assert told <= 1


def test_an_estimates_error_does_not_average_away():
    """A small reference leaves every window 2 points too low, which 40 of them would prove."""
    columns = stream(0, slices=1, days=40, each=3000)
    monitor, references = monitor_of(labelled_before(0, columns)), np.arange(40) * 300
    accuracy = np.mean(columns["y"] == (columns["score"] >= 0.5))
    teachers = [monitor_of(rows(columns, slice(at, at + 300))) for at in references]

    def level(teacher):
        found = monitor.results("accuracy", window=None, estimate=True, reference=teacher)
        return found["accuracy_estimate"][0].as_py()

    teacher = min(teachers, key=lambda each: abs(level(each) - accuracy + 0.02))
    assert level(teacher) < accuracy - 0.015
    floors = [Floor("accuracy", accuracy + gap, estimate=True) for gap in (0, 0.1)]
    assert [len(monitor.alerts(floor, reference=teacher)) for floor in floors] == [0, 1]


@pytest.mark.parametrize("share", [1, 0.02, 0])
def test_the_census_keeps_the_budget(data_dir, share):
    columns, first = census(data_dir)
    has_label = np.random.default_rng(0).random(len(columns["y"])) < share
    monitor = monitor_of(hidden(columns, has_label | (day_of(columns) < first)), by="RELP")
    assert len(monitor.alerts(RULES)) <= 1  # in 41 windows


# Real faults.


def test_the_census_days_of_another_population_are_caught_without_labels(data_dir):
    columns, first = census(data_dir)
    table = monitor_of(labelled_before(first, columns)).alerts(DROP)
    assert fired(table) == [(DROP.title, None, 41)]


def test_labels_flipped_in_the_census_are_caught_at_once(data_dir):
    columns, _ = census(data_dir)
    flips = (day_of(columns) >= 30) & (np.random.default_rng(0).random(len(columns["y"])) < 0.1)
    table = monitor_of(columns | {"y": columns["y"] ^ flips}).alerts(Miscalibration())
    assert fired(table) == [("miscalibration", None, 30)]


@pytest.mark.parametrize("seed", range(3))
def test_harder_inputs_are_caught_before_any_of_their_labels(seed):
    monitor = by_shop(labelled_before(16, stream(seed, swing=0.05, blurred=1)))
    rules = [
        DROP,
        Drop("roc_auc", estimate=True),
        Floor("accuracy", 0.83, estimate=True),
        Ceiling("brier", 0.125, estimate=True),
        ScoreDrift(),
    ]
    found = fired(monitor.alerts([*rules, Drop("accuracy"), Miscalibration()]))
    assert sorted(title for title, _, _ in found) == sorted(rule.title for rule in rules)
    assert all(shop == 0 and FAULT <= at <= FAULT + 3 for _, shop, at in found)


@pytest.mark.parametrize("seed", range(3))
def test_flipped_labels_break_the_calibration_and_nothing_else(seed):
    monitor = by_shop(stream(seed, each=3000, flipped=1, days=28))
    (row,) = monitor.alerts([Miscalibration(), ScoreDrift()]).to_pylist()
    assert (row["alert"], row["shop"], day(row["window_start"])) == ("miscalibration", 0, FAULT)
    assert day(row["resolved_at"]) > FAULT + 2  # the latest complete windows have taught it anew


def test_a_reference_stays_contradicted():
    columns = stream(0, flipped=1, days=45)
    is_past = day_of(columns) < FAULT
    monitor, reference = by_shop(rows(columns, ~is_past)), by_shop(rows(columns, is_past))
    (row,) = monitor.alerts(Miscalibration(), reference=reference).to_pylist()
    assert (row["shop"], row["resolved_at"]) == (0, None)


def test_flipped_labels_are_caught_while_they_arrive():
    columns = stream(0, slices=1, days=FAULT + 1, each=6000, flipped=1)
    has_come = (day_of(columns) < FAULT) | (np.arange(len(columns["y"])) % 3 == 0)
    (row,) = monitor_of(hidden(columns, has_come)).alerts(Miscalibration()).to_pylist()
    assert row["message"].startswith("the 2,000 labels that have come so far contradict")


@pytest.mark.parametrize("flipped", [0, 1])
def test_chargebacks_are_judged_long_before_they_are_final(tmp_path, flipped):
    columns = stream(0, slices=1, days=110, each=400)
    is_missed = (day_of(columns) >= 100) & (np.arange(len(columns["y"])) % 4 == 0) & bool(flipped)
    columns["y"] |= is_missed
    monitor = with_chargebacks(tmp_path / "join.db", columns, np.random.default_rng(0), 110)
    rules = [Drop("recall"), Drop("recall", estimate=True), Miscalibration()]
    found = {title for title, _, at in fired(monitor.alerts(rules)) if at >= 100 * flipped}
    assert found == {rule.title for rule in rules[1:] if flipped}


# What incidents say.


def test_an_incident_says_that_it_rests_on_an_estimate_until_its_labels_come():
    columns = stream(0, blurred=1)
    monitor = by_shop(labelled_before(16, columns))
    table = monitor.alerts(DROP)
    (row,) = table.to_pylist()
    assert row["value"] is None
    assert row["estimate_low"] < row["estimate"] < row["estimate_high"] < row["baseline"]
    assert row["message"].startswith("shop=0: estimated accuracy was 0.7")
    assert re.match("100% of the last window's events have no label.*past estimates", row["why"])
    assert "drop estimated accuracy: FIRING" in alerts_text(table)
    assert row["message"] in html_report(monitor, incidents=table)
    news = notices(table)
    assert json.loads(notice_lines(news)[0])["estimate"] == pytest.approx(row["estimate"])

    later = by_shop(columns).alerts(DROP)
    assert later["estimate"].null_count == later["value"].is_valid().to_numpy().sum() == 1
    assert notice_lines(notices(later, news.announced)) == []


@pytest.mark.parametrize("metric", ["recall", "roc_auc"])
def test_with_every_label_in_estimates_change_no_verdict(metric):
    monitor = by_shop(stream(0, blurred=2))
    for rule, *more in (Drop, 14), (Floor, 0.85):
        plain, other = (
            monitor.alerts(rule(metric, *more, name="a", estimate=e)) for e in (False, True)
        )
        assert len(plain)
        assert other.select(plain.column_names).to_pylist() == plain.to_pylist()


def test_without_labels_it_says_that_it_needs_a_reference_and_then_judges():
    columns = stream(0, blurred=1)
    monitor, rules = by_shop(labelled_before(0, columns)), [DROP, Drop("roc_auc", estimate=True)]
    text = alerts_text(monitor.alerts([*rules, Miscalibration()]))
    assert "'drop estimated accuracy' cannot judge the latest window of 4 slices" in text
    assert "give reference=" in text
    assert "Nothing has fired for 'miscalibration'" in text
    views = Views(lambda: monitor, int, [], lambda: judged(monitor, [DROP], 30))
    assert ["give reference=" in warning for warning in views.health()] == [True]
    reference = by_shop(rows(columns, day_of(columns) < 5))
    table = monitor.alerts(rules, reference=reference)
    assert [shop for _, shop, _ in fired(table)] == [0, 0]
    assert "against an estimated baseline of" in table["message"][0].as_py()


def test_measured_windows_are_compared_with_a_baseline_that_has_no_labels():
    columns = stream(0, blurred=1)
    monitor = by_shop(hidden(columns, day_of(columns) >= 16))
    reference = by_shop(rows(columns, day_of(columns) < 5))
    (row,) = monitor.alerts(Drop("roc_auc", estimate=True), reference=reference).to_pylist()
    assert (row["shop"], row["value"]) == (0, row["estimate"])


def test_a_rule_that_judged_old_windows_says_that_it_cannot_judge_new_ones():
    columns = labelled_before(18, stream(0, blurred=1))
    monitor = Monitor(true="y", pred="guess", time="ts", window="1d")
    monitor.update_many(columns | {"guess": (columns["score"] >= 0.5) * 1})
    assert re.search(
        "cannot judge the latest window,.*confidence=", alerts_text(monitor.alerts(DROP))
    )


# Every kind of monitor.


def with_confidence(columns):
    guess, sureness = (
        (columns["score"] >= 0.5) * 1,
        np.maximum(columns["score"], 1 - columns["score"]),
    )
    settings = {"score": None, "threshold": None, "pred": "guess", "confidence": "sureness"}
    return by_shop(columns | {"guess": guess, "sureness": sureness}, **settings)


def with_probabilities(columns):
    settings = {
        "score": None,
        "threshold": None,
        "probabilities": ["no", "score"],
        "labels": [0, 1],
    }
    return by_shop(columns | {"no": 1 - columns["score"]}, **settings)


def with_logits(columns):
    score = columns["score"].clip(0.001, 0.999)
    return by_shop(columns | {"score": np.log(score / (1 - score))}, scale="logit", threshold=0)


@pytest.mark.parametrize(
    ("build", "noun"),
    [
        (with_confidence, "confidence"),
        (with_probabilities, "confidence"),
        (with_logits, "score"),
        (lambda columns: by_shop(columns, keep="10d"), "score"),
        (lambda columns: by_shop(columns, window=Sliding("2d", every="1d")), "score"),
    ],
)
def test_the_rules_serve_every_kind_of_monitor(build, noun):
    monitor = build(labelled_before(18, stream(0, blurred=1)))
    rules = [Drop("accuracy", 7, estimate=True), ScoreDrift(7), Miscalibration()]
    table = monitor.alerts(rules, where={"shop": [0, 2]}).sort_by("alert")
    assert [each[:2] for each in fired(table)] == [(DROP.title, 0), ("score_drift", 0)]
    assert f"the share of {noun}s " in table["message"][1].as_py()
    assert not len(Monitor(**monitor.settings.as_keywords()).alerts(rules))


def test_scores_drift_from_a_saved_histogram_by_enough_to_matter():
    columns = stream(0, slices=1, blurred=1)
    before, histogram = rows(columns, day_of(columns) < 10), ScoreHistogram()
    histogram.update_many(before["y"], before["score"])
    monitor = monitor_of(rows(labelled_before(0, columns), day_of(columns) >= 18))
    assert fired(monitor.alerts(ScoreDrift(histogram))) == [("score_drift", None, FAULT)]
    assert not len(monitor.alerts(ScoreDrift(histogram, min_change=0.3)))


@pytest.mark.parametrize(
    ("score", "words"), [(0.1, "below 0.3"), (0.9, "above 0.3"), (np.nan, "with no score")]
)
def test_a_constant_score_is_seen_to_move_or_to_go_missing(score, words):
    columns = stream(0, slices=1, each=50)
    columns["score"] = np.where(day_of(columns) < FAULT, 0.3, score)
    (row,) = monitor_of(columns).alerts(ScoreDrift()).to_pylist()
    assert re.search(rf"{words}\d* was 1, against a baseline of 0", row["message"])


def test_what_cannot_be_judged_is_refused():
    with pytest.raises(InputError, match="use MixShift"):
        Monitor(**DAILY, curves=False).alerts(ScoreDrift())
    with pytest.raises(InputError, match="probability scale, so the baseline"):
        Monitor(**DAILY).alerts(ScoreDrift(ScoreHistogram(scale="logit")))
    with pytest.raises(InputError, match="not sets of labels"):
        Monitor(true="y", pred="p", time="ts", window="1d", multilabel=True).alerts(
            Drop("micro_f1", estimate=True)
        )
    with pytest.raises(InputError, match="estimate must be true or false"):
        Drop("accuracy", estimate="no")


def test_a_config_file_names_the_rules(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    by_shop(labelled_before(16, stream(0, blurred=1))).save("state.scm")
    (tmp_path / "rules.toml").write_text(
        'alerts = [{rule = "floor", metric = "accuracy", limit = 0.82, estimate = true},'
        '{rule = "score_drift", min_change = 0.02}, {rule = "miscalibration"}]'
    )
    result = CliRunner().invoke(main, ["report", "state.scm", "--config", "rules.toml"])
    assert result.exit_code == 1
    assert "floor estimated accuracy 0.82: FIRING" in result.output
    assert "score_drift: FIRING" in result.output
