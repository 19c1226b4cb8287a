"""Leaving events out never improves a score, and an incomplete number is not shown as whole."""

import json
import math
import pickle
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics as sk
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.preprocessing import scale

from streamcm import (
    ClassProbabilities,
    ConfusionMatrix,
    Decay,
    Floor,
    InputError,
    Last,
    LateLabels,
    Monitor,
    MultilabelMatrix,
    ScoreHistogram,
    Store,
    compare,
    evaluate,
    explain,
    load,
)
from streamcm.display.html_report import html_report
from streamcm.integrations.sklearn import scorer
from tests.command import as_json, run

NAMES = ["accuracy", "macro_f1", "micro_precision", "weighted_recall", "mcc", "kappa"]
DAY, START = 86_400, 1_767_225_600


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def with_gaps(classes, rows=300):
    rng = np.random.default_rng(0)
    true, other = rng.choice(classes, (2, rows)).tolist()
    fates = rng.integers(4, size=rows)
    return true, [(t, t, o, None)[fate] for t, o, fate in zip(true, other, fates, strict=True)]


def by_scikit_learn(true, predicted):
    classes, nothing = sorted(set(true)), "?" if isinstance(true[0], str) else -1
    both = true, [nothing if p is None else p for p in predicted]
    return [
        sk.accuracy_score(*both),
        sk.f1_score(*both, labels=classes, average="macro"),
        sk.precision_score(*both, labels=classes, average="micro"),
        sk.recall_score(*both, labels=classes, average="weighted"),
        sk.matthews_corrcoef(*both),
        sk.cohen_kappa_score(*both),
    ]


def counted(route, true, predicted, **settings):
    rows = [{"id": n, "t": t, "p": p} for n, (t, p) in enumerate(zip(true, predicted, strict=True))]
    settings = {"true": "t", "pred": "p"} | settings
    monitor = Monitor(**settings)
    if route == "events":
        for row in rows:
            monitor.update(row)
    elif route == "shards":
        for first in range(3):
            (part := Monitor(**settings)).update_many(rows[first::3])
            monitor.merge(pickle.loads(pickle.dumps(part)))
    elif route == "csv":
        lines = (f"{r['id']},{r['t']},{'' if r['p'] is None else r['p']}\n" for r in rows)
        Path("e.csv").write_text("id,t,p\n" + "".join(lines))
        monitor = evaluate("e.csv", **settings)
    elif route == "jsonl":
        Path("e.jsonl").write_text("\n".join(map(json.dumps, rows)))
        monitor = evaluate("e.jsonl", **settings)
    elif route == "store":
        with Store("s.db", **settings) as store:
            (part := store.claim("0")).add(rows)
            part.save({})
        monitor = load("s.db")
    else:
        with LateLabels("j.db", id="id", **settings) as joined:
            joined.add_predictions(rows)
            joined.results()
            joined.add_labels(rows)
            monitor = joined.monitor()
    return monitor


ROUTES = ["events", "shards", "csv", "jsonl", "store", "join"]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("classes", [[0, 1], ["cat", "dog", "emu"]], ids=str)
def test_an_empty_prediction_is_a_miss(route, classes):
    true, predicted = with_gaps(classes)
    monitor, expected = counted(route, true, predicted), by_scikit_learn(true, predicted)
    [row] = monitor.results(NAMES).to_pylist()
    assert [row[name] for name in NAMES] == pytest.approx(expected)
    assert (row["n"], row["unanswered"]) == (300, predicted.count(None))
    assert monitor.tally == {"received": 300, "counted": 300}
    frozen = load(monitor.snapshot().to_bytes())
    assert [frozen.metric(name) for name in NAMES] == pytest.approx(expected)
    assert (frozen.labels, frozen.positive) == (classes, 1 if 1 in classes else None)
    each = monitor.results("recall", per_class=True).to_pydict()
    assert (each["label"], each["n"]) == (classes, [true.count(c) for c in classes])
    assert sum(each["unanswered"]) == frozen.unanswered == predicted.count(None)
    bounds = monitor.results("macro_f1", interval=0.95).to_pylist()[0]
    assert frozen.interval("macro_f1") == pytest.approx(
        (bounds["macro_f1_low"], bounds["macro_f1_high"])
    )
    assert "(no answer)" in frozen.report()
    assert "(no answer)" in html_report(monitor)


@pytest.mark.parametrize("route", ROUTES)
def test_an_undeclared_prediction_is_a_miss_unless_it_is_skipped(route):
    true, predicted = list("ABAB"), ["A", "INVALID", None, "B"]
    assert counted(route, true, predicted, labels=["A", "B"]).snapshot().accuracy() == 0.5
    for path in Path().glob("*.db"):
        path.unlink()
    skipping = counted(route, true, predicted, labels=["A", "B"], unanswered="skip")
    left_out = {"missing_prediction": 1, "undeclared_label": 1}
    assert skipping.tally == {"received": 4, "counted": 2, **left_out}
    with pytest.raises(InputError, match="unanswered"):
        skipping + Monitor(true="t", pred="p", labels=["A", "B"])


def test_a_model_that_answers_once_in_four_fails_its_gate():
    lines = (json.dumps({"t": t, "p": "A" if t == "A" else None}) for t in "ABCD")
    Path("e.jsonl").write_text("\n".join(lines))
    line = "evaluate e.jsonl --true t --pred p --metric accuracy --fail-under accuracy=0.9"
    done = run(line)
    assert (done.exit_code, done.stdout.split()[-3:]) == (1, ["4", "0.2500", "3"])
    assert "3 events had no usable prediction" in done.stderr
    assert as_json(f"{line} --unanswered skip")["rows"] == [{"n": 1, "accuracy": 1}]


@pytest.mark.parametrize("window", [None, Last(1000), Decay(1e12)], ids=str)
@pytest.mark.parametrize("classes", [[0, 1], list(range(60)), ["cat", "dog", "emu"]], ids=len)
def test_a_matrix_can_count_misses_too(window, classes):
    true, predicted = with_gaps(classes)
    singly, whole = (ConfusionMatrix(missing="wrong", window=window) for _ in range(2))
    for pair in zip(true, predicted, strict=True):
        singly.update(*pair)
        value = singly.metric("macro_f1")
    assert value == pytest.approx(by_scikit_learn(true, predicted)[1])
    whole.update_many([*true, None], [*predicted, classes[0]])
    assert whole.tally == {"received": 301, "counted": 300, "missing": 1}
    for cm in singly, load(whole.to_bytes()):
        assert [cm.metric(name) for name in NAMES] == pytest.approx(
            by_scikit_learn(true, predicted)
        )
        assert cm.to_numpy("true").diagonal() == pytest.approx(cm.recall(average=None))
        assert cm.to_numpy().sum() + cm.unanswered == pytest.approx(300)
    with pytest.raises(InputError, match="missing='wrong'"):
        ConfusionMatrix().update(1, None)


def test_not_answering_saves_no_cost_and_can_be_reverted():
    cm = ConfusionMatrix(missing="wrong", labels=["fraud", "ok"])
    cm.update_many(["fraud", "fraud", "ok"], ["ok", "unsure", None])
    costs = {("fraud", "ok"): 50, ("ok", "fraud"): 1}
    assert cm.cost(costs) == cm.cost([[0, 50], [1, 0]]) == 101
    assert cm.cost(costs | {("fraud", None): 5}) == 56
    cm.revert("ok", None)
    assert (cm.n, cm.unanswered, cm["fraud", None]) == (2, 1, 1)


@pytest.mark.parametrize("route", ROUTES)
def test_an_empty_score_is_a_miss_that_ranking_leaves_out(route):
    scores = [0.9, 0.6, 0.4, 0.1, None, None]
    monitor = counted(route, [1, 0, 1, 0, 1, 0], scores, pred=None, score="p", threshold=0.5)
    expected = {"n": 6, "accuracy": 1 / 3, "recall": 1 / 3, "roc_auc": 0.75, "unanswered": 2}
    [row] = monitor.results(["accuracy", "recall", "roc_auc"], interval=0.9).to_pylist()
    assert {name: row[name] for name in expected} == expected
    frozen = load(load(monitor.to_bytes()).snapshot().to_bytes())
    assert (frozen.roc_auc(), frozen.at(0.2).recall(), frozen.unanswered) == (0.75, 2 / 3, 2)
    with pytest.raises(InputError, match="no threshold"):
        frozen.best_threshold("precision", at_least={"recall": 0.9})


def test_a_slice_with_no_score_at_all_has_no_auc():
    monitor = Monitor(true="t", score="s", by="shop")
    monitor.update_many(
        {"t": [1, 0] * 3, "s": [0.9, 0.1, None, None, 0.2, 0.8], "shop": [*"aabbcc"]}
    )
    assert monitor.results("roc_auc")["roc_auc"].to_pylist() == pytest.approx(
        [1, math.nan, 0], nan_ok=True
    )


@pytest.mark.parametrize("route", ["events", "shards", "jsonl", "store"])
def test_an_empty_or_undeclared_set_is_a_miss(route):
    true, predicted = [["a"], ["a", "b"], [], ["b"]], [["a"], None, None, ["b", "x", "y"]]
    monitor = counted(route, true, predicted, multilabel=True, labels=["a", "b"])
    [row] = monitor.results(["subset_accuracy", "micro_recall", "micro_precision"]).to_pylist()
    assert list(row.values()) == [4, 0.25, 0.5, 1, 3]
    frozen = load(monitor.snapshot().to_bytes())
    assert (frozen.metric("subset_accuracy"), frozen.unanswered) == (0.25, 3)


def test_a_model_cannot_win_a_comparison_by_not_answering():
    true = ["A", "B"] * 50
    flipped = ["B" if t == "A" else "A" for t in true]
    models = {"steady": flipped[:10] + true[10:], "shy": true[:60] + ["INVALID"] * 40}
    rows = compare(models, "accuracy", y_true=true, labels=["A", "B"]).to_pylist()
    found = [(row["name"], row["n"], row["accuracy"], row["unanswered"]) for row in rows]
    assert found == [("steady", 100, 0.9, 0), ("shy", 100, 0.6, 40)]
    by_f1 = compare(models, "macro_f1", y_true=true, labels=["A", "B"])
    assert by_f1["macro_f1"].to_pylist() == pytest.approx([0.9, 0.75])
    text = "t,steady,shy\n" + "\n".join(map(",".join, zip(true, *models.values(), strict=True)))
    line = "compare --true t --pred steady --pred shy --labels A,B"
    assert [row["accuracy"] for row in as_json(line, text)["rows"]] == [0.9, 0.6]
    assert [row["n"] for row in as_json(f"{line} --unanswered skip", text)["rows"]] == [60, 60]


def test_answers_that_stop_raise_an_alert_that_says_so():
    monitor, true = Monitor(true="t", pred="p", time="ts", window="1d"), [0, 1] * 100
    for day in range(6):
        predicted = true if day < 4 else [None, 1] * 100
        monitor.update_many({"t": true, "p": predicted, "ts": [START + day * DAY] * 200})
    [incident] = monitor.alerts(Floor("accuracy", 0.9)).to_pylist()
    assert incident["why"] == "0 predicted as no answer went from 0% to 50% of events"


TOKENS = ["O"] * 8 + ["PER", "LOC"], ["PER"] * 4 + ["LOC"] * 4 + ["PER", "LOC"]


@pytest.mark.parametrize("chosen", [["PER", "LOC"], ["PER", "ORG"], ["O"]], ids=str)
@pytest.mark.parametrize("average", ["micro", "macro", "weighted"])
def test_averages_over_chosen_classes_are_scikit_learns(chosen, average):
    expected = sk.f1_score(*TOKENS, labels=chosen, average=average, zero_division=0)
    (cm := ConfusionMatrix()).update_many(*TOKENS)
    name, monitor = f"{average}_f1", counted("csv", *TOKENS)
    [row] = monitor.results(name, average_over=chosen, interval=0.9).to_pylist()
    assert cm.f1(average=average, labels=chosen) == pytest.approx(expected)
    assert cm.metric(name, labels=chosen) == pytest.approx(expected) == row[name]
    assert cm.interval(name, 0.9, labels=chosen) == (row[f"{name}_low"], row[f"{name}_high"])
    cm.save("cm.scm")
    for source in "evaluate e.csv --true t --pred p", "report cm.scm":
        found = as_json(f"{source} --metric {name} --average-over {','.join(chosen)}")
        assert found["rows"][0][name] == pytest.approx(expected)
    sets = [[[label] for label in side] for side in TOKENS]
    (tags := MultilabelMatrix()).update_many(*sets)
    assert tags.metric(name, labels=chosen) == pytest.approx(expected)
    of_sets = counted("shards", *sets, multilabel=True).results(name, average_over=chosen)
    assert of_sets[name].to_pylist() == pytest.approx([expected])


def test_chosen_classes_are_gated_and_need_an_average():
    counted("csv", *TOKENS)
    line = "evaluate e.csv --true t --pred p --average-over PER,LOC"
    assert run(f"{line} --fail-under micro_f1=0.3").exit_code == 0
    assert run(f"{line} --fail-under micro_f1=0.34").exit_code == 1
    assert "chooses the classes of an average" in run(f"{line} --metric accuracy").stderr
    assert "No event has 'Per'" in run(line.replace("PER", "Per")).stderr
    assert [row["label"] for row in as_json(f"{line} --per-class")["rows"]] == ["LOC", "PER"]


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_an_undefined_score_never_wins_a_search():
    features, classes = load_breast_cancer(return_X_y=True)
    ours, theirs = (
        LogisticRegressionCV(scoring=scoring, max_iter=500).fit(scale(features), classes)
        for scoring in (scorer("mcc"), "matthews_corrcoef")
    )
    assert np.ravel(ours.C_) == np.ravel(theirs.C_) > 0.1


@pytest.mark.parametrize("average", ["macro", "weighted"])
def test_zero_division_nan_leaves_undefined_classes_out_of_an_average(average):
    cm, true, predicted = ConfusionMatrix(), [0, 1, 2, 2], [1, 1, 2, 2]
    for pair in zip(true, predicted, strict=True):
        cm.update(*pair)
        found = cm.precision(average=average, zero_division=math.nan)
    assert found == sk.precision_score(true, predicted, average=average, zero_division=np.nan)
    assert cm.to_numpy("pred", zero_division=0)[:, 0].tolist() == [0, 0, 0]


@pytest.fixture
def chargebacks():
    """Ninety days. Negatives get no label, and most of the last month has yet to get its own."""
    rng, ids = np.random.default_rng(0), np.arange(18_000)
    days, is_fraud = ids // 200, rng.random(len(ids)) < 0.02
    flagged = is_fraud & (rng.random(len(ids)) < 0.6)
    keywords = {"true": "t", "pred": "p", "time": "ts", "window": "1d", "by": "shop"}
    with LateLabels("j.db", id="id", default_label=0, default_after="30d", **keywords) as joined:
        joined.add_predictions({"id": ids, "p": flagged, "ts": START + days * DAY, "shop": ids % 2})
        known = ids[is_fraud & ((days < 59) | ~flagged & (ids % 3 == 0))]
        joined.add_labels({"id": known, "t": np.ones(len(known), int)})
        joined.caught_up()
        yield joined


def test_incomplete_windows_are_not_explained(chargebacks):
    found = explain(chargebacks, before=(None, "2026-02-01"), after=("2026-02-01", None))
    assert found.after > 0.98
    assert "incomplete in 30 windows, from 2026-03-02" in found.incomplete
    assert found.incomplete in repr(found)
    done = run("explain j.db --at 2026-03-05")
    assert (done.exit_code, "Labels are incomplete" in done.stderr) == (2, True)


def test_incomplete_windows_are_not_gated_and_have_no_interval(chargebacks):
    done = run("report j.db --no-slices --fail-under accuracy=0.9")
    assert (done.exit_code, "Labels are incomplete in 30 windows" in done.stderr) == (0, True)
    assert run("report j.db --no-slices --fail-under accuracy=0.999").exit_code == 1
    assert run("report j.db --start 2026-03-10 --fail-under accuracy=0").exit_code == 1
    table = chargebacks.results("fn", by=[], interval=0.95)
    assert (
        (~np.isnan(table["fn_high"])).tolist()
        == table["final"].to_pylist()
        == [True] * 60 + [False] * 30
    )
    assert np.isnan(chargebacks.results("fn", window=None, interval=0.95)["fn_high"]).all()
    assert math.isnan(chargebacks.snapshot().interval("fn").high)
    assert chargebacks.snapshot(end="2026-03-01").interval("fn").high > 0
    assert "Labels are incomplete" in html_report(chargebacks.monitor())


def test_incomplete_windows_are_not_compared(chargebacks):
    (late := chargebacks.monitor()).save("late.scm")
    (other := Monitor(true="t", pred="p")).update_many({"t": [0, 1], "p": [0, 0]})
    other.save("other.scm")
    done = run("compare late.scm other.scm --format json")
    assert json.loads(done.stdout)["rows"][0]["n"] == 60 * 200
    assert done.stderr.startswith("late.scm: ")
    assert "incomplete" in done.stderr
    assert compare({"late": late, "other": other})["n"].to_pylist() == [60 * 200, 2]


@pytest.mark.parametrize("command", ["compare", "explain"])
def test_a_state_that_skipped_unanswered_events_says_so_beside_another(command):
    for rule in "wrong", "skip":
        run(f"evaluate --true t --pred p --unanswered {rule} --save {rule}.scm", "t,p\n1,1\n1,\n")
    assert run(f"{command} skip.scm wrong.scm").stderr == (
        "skip.scm: Counted 1 of 2 events; left out: 1 missing prediction.\n"
    )


def test_tuning_charges_for_empty_scores():
    line = "tune --true t --score s --cost 1,0=5 --cost 0,1=1"
    done = run(line, "t,s\n1,0.9\n0,0.1\n1,\n0,\n")
    assert "at a cost of 6." in done.stdout
    assert "(no answer)" in done.stdout


def test_null_is_no_label_in_a_set_unless_it_is_declared():
    line = "evaluate --true t --pred p --separator | --metric micro_recall"
    text = "t,p\na,a\na,null\na,NaN\nnull,null\nNA,NA\n"
    assert as_json(line, text)["rows"] == [{"n": 4, "micro_recall": 0.5, "unanswered": 2}]
    assert as_json(f"{line} --labels a,null,NaN,NA", text)["rows"][0]["micro_recall"] == 0.6


def test_without_a_default_a_window_far_below_the_usual_coverage_is_incomplete():
    ids = np.arange(10_000)
    with LateLabels("j.db", id="id", true="t", pred="p", time="ts", window="1d") as joined:
        joined.add_predictions({"id": ids, "p": ids * 0, "ts": START + ids // 1000 * DAY})
        known = ids[(ids < 9000) & (ids % 2 == 0) | (ids > 9995)]
        joined.add_labels({"id": known, "t": known > 9000})
    assert run("report j.db --fail-under accuracy=0.9").exit_code == 0
    assert "window of 2026-01-10" in run("report j.db").stderr


def test_models_that_scored_the_same_ids_are_not_pooled():
    Path("p.csv").write_text("id,version,p\n1,old,0\n2,old,1\n1,new,1\n2,new,1\n")
    Path("l.csv").write_text("id,t\n1,1\n2,1\n")
    found = as_json("evaluate p.csv --truth l.csv --true t --pred p --id id --model version")
    assert [(row["version"], row["recall"]) for row in found["rows"]] == [("new", 1), ("old", 0.5)]


@pytest.mark.parametrize("flag", ["--score a --score b", "--pred a --true b", "--pred=a --pred=b"])
def test_a_flag_that_takes_one_value_cannot_be_repeated(flag):
    done = run(f"evaluate --true t {flag}", "t,a,b\n1,1,0\n")
    assert (done.exit_code, "takes one value" in done.stderr) == (2, True)


@pytest.mark.parametrize("route", ["matrix", "scores", "shards", "csv", "store"])
def test_a_misspelt_positive_class_is_an_error_that_names_its_like(route):
    true = ["spam", "ham"] * 50
    if route == "matrix":
        state = ConfusionMatrix(positive="Spam")
        for label in true:
            state.update(label, label)
        reads = [state.recall]
    elif route == "scores":
        (state := ScoreHistogram(positive="Spam")).update_many(true, [0.9, 0.1] * 50)
        reads = [state.roc_auc, state.best_threshold]
    else:
        state = counted(route, true, true, positive="Spam")
        reads = [state.results, state.snapshot().recall]
    for read in reads:
        with pytest.raises(InputError, match="'Spam' never occurs, but 'spam' does"):
            read()
    assert repr(state)


@pytest.mark.parametrize("heavy", [1e11, 1e13])
def test_a_light_event_outlives_the_revert_of_a_heavy_one(heavy):
    cm = ConfusionMatrix()
    cm.update(1, 1, 1.5)
    cm.update(1, 0, 1.5)
    cm.update(1, 1, heavy)
    cm.revert(1, 1, heavy)
    assert cm[1, 1] == pytest.approx(1.5, abs=heavy * 3e-16)
    (fresh := ConfusionMatrix()).update_many([1, 1], [1, 0], 1.5)
    assert cm.interval("recall") == pytest.approx(fresh.interval("recall"), abs=0.01)


@pytest.mark.parametrize("classes", [2, 6])
def test_a_pair_is_blamed_only_if_it_stands_out(classes):
    def period(rng, errors, leak=0.0):
        true, shop = rng.integers(classes, size=20_000), rng.integers(2, size=20_000)
        is_wrong = rng.random(len(true)) < np.where(shop, errors, 0.1)
        predicted = (true + is_wrong * rng.integers(1, classes, len(true))) % classes
        predicted[(true == 1) & (shop == 1) & (rng.random(len(true)) < leak)] = 0
        (monitor := Monitor(true="t", pred="p", by="shop")).update_many(
            {"t": true, "p": predicted, "shop": shop}
        )
        return monitor

    for rng in map(np.random.default_rng, range(10)):
        before = period(rng, 0.1)
        alike = explain(before, period(rng, 0.3)).summary
        assert alike.startswith("in shop=1, errors went from")
        assert explain(before, period(rng, 0.1, 0.15)).summary.startswith(
            "in shop=1, 1 predicted as 0"
        )


def test_rounding_just_past_0_or_1_is_clipped():
    true, scores = [1, 0, 1, 0], [1.00001, 0.2, 0.7, -0.00001]
    for route in "events", "csv", "join":
        monitor = counted(route, true, scores, pred=None, score="p")
        assert monitor.snapshot().brier() == pytest.approx(0.0325)
    (whole := ScoreHistogram()).update_many(np.array(true), np.array(scores))
    (rows := ClassProbabilities([0, 1])).update_many(true, [[1 - s, s] for s in scores])
    rows.update(1, [-0.00001, 1.00001])
    assert (whole.brier(), rows.n, rows.roc_auc()) == (pytest.approx(0.0325), 5, 1)
    with pytest.raises(InputError, match="not a probability"):
        whole.update(1, 1.01)


def test_numpy_masks_of_one_shape_are_counted():
    true, predicted = np.array([[0, 1, 1], [2, 2, 0]]), np.array([[0, 1, 0], [2, 2, 2]])
    (cm := ConfusionMatrix()).update_many(true, predicted, np.ones((2, 3)))
    assert cm.to_numpy().tolist() == sk.confusion_matrix(true.ravel(), predicted.ravel()).tolist()
    (scores := ScoreHistogram()).update_many(true == 2, predicted / 2)
    assert scores.n == 6
    with pytest.raises(InputError, match="shapes differ"):
        cm.update_many(true, predicted.T)
