import json
import math

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from streamcm import (
    ClassProbabilities,
    ConfusionMatrix,
    InputError,
    Last,
    Monitor,
    MultilabelMatrix,
    ScoreHistogram,
    compare,
)
from streamcm.analysis.compare.gaps import mcnemar


def labelled(rng, n, classes=3):
    """Two models that find the same events hard."""
    y, hardness = rng.choice(classes, n), rng.random(n)
    wrong = {"a": 0.25, "b": 0.33}
    return y, {
        name: np.where(hardness + rng.normal(0, 0.15, n) < share, (y + 1) % classes, y)
        for name, share in wrong.items()
    }


def scored(rng, n):
    y = (rng.random(n) < 0.3).astype(int)
    shared = 1.6 * y - 1.3 + rng.normal(size=n)
    noise = {"a": 0.3, "b": 0.7}
    return y, {m: 1 / (1 + np.exp(-shared - rng.normal(0, sd, n))) for m, sd in noise.items()}


def matrix(y, predictions):
    counts = ConfusionMatrix()
    counts.update_many(y, predictions)
    return counts


def rows_of(table):
    return {row["name"]: row for row in table.to_pylist()}


def bounds(table):
    """Of b less a, whichever came first."""
    last = table.to_pylist()[1]
    low, high = last["difference_low"], last["difference_high"]
    return (low, high) if last["name"] == "b" else (-high, -low)


@pytest.mark.parametrize("split", [(0, 1), (0, 9), (5, 5), (12, 30), (499_000, 501_000)])
def test_mcnemar_is_the_exact_binomial_test(split):
    assert mcnemar(*split) == pytest.approx(stats.binomtest(split[0], sum(split)).pvalue, rel=1e-7)


@pytest.mark.parametrize("metric", ["accuracy", "error_rate"])
def test_the_best_comes_first_and_p_values_allow_for_every_pair(metric):
    y, models = labelled(np.random.default_rng(0), 600)
    a, b = (models[name] == y for name in "ab")
    exact = stats.binomtest((a & ~b).sum(), (a != b).sum()).pvalue
    two = compare({"b": models["b"], "a": models["a"]}, metric, y_true=y)
    three = compare({"worst": 0 * y, **models}, metric, y_true=y)
    assert three["name"].to_pylist() == ["a", "b", "worst"]
    assert rows_of(two)["b"]["p_value"] == pytest.approx(exact)
    assert rows_of(three)["b"]["p_value"] == pytest.approx(3 * exact)
    assert bounds(three)[0] < bounds(two)[0] < rows_of(two)["b"]["difference"] < bounds(two)[1]
    assert b"Bonferroni" in three.schema.metadata[b"method"]


@pytest.mark.parametrize(
    ("metric", "reference", "options"),
    [
        ("roc_auc", metrics.roc_auc_score, {}),
        ("log_loss", metrics.log_loss, {}),
        ("f1", lambda y, s, **w: metrics.f1_score(y, s >= 0.4, **w), {"threshold": 0.4}),
    ],
)
def test_weighted_scores_match_scikit_learn(metric, reference, options):
    rng = np.random.default_rng(1)
    (y, models), weights = scored(rng, 2000), rng.random(2000)
    rows = rows_of(compare(models, metric, y_true=y, sample_weight=weights, **options))
    for name, scores in models.items():
        expected = reference(y, scores, sample_weight=weights)
        assert rows[name][metric] == pytest.approx(expected, abs=2e-4)
    assert list(rows) == ["a", "b"]


def test_the_interval_of_two_aucs_is_as_wide_as_delongs_on_sorted_events():
    y, models = scored(np.random.default_rng(2), 3000)
    a, b = ((s[y == 1, None] > s[y == 0]) * 1.0 for s in models.values())
    error = math.sqrt(sum((d := (b - a).mean(axis)).var(ddof=1) / len(d) for axis in (0, 1)))
    order = np.argsort(models["a"] - models["b"])
    low, high = bounds(
        compare({m: s[order] for m, s in models.items()}, "roc_auc", y_true=y[order])
    )
    assert (high - low) / 2 == pytest.approx(1.96 * error, rel=0.2)


def test_unpaired_accuracy_is_newcombes_published_example():
    runs = {"a": (56, 70), "b": (48, 80)}
    table = compare({m: matrix([1] * n, [1] * k + [0] * (n - k)) for m, (k, n) in runs.items()})
    assert bounds(table) == pytest.approx((-0.3339, -0.0524), abs=1e-4)
    assert table["paired"].to_pylist() == [False, False]


def test_every_kind_of_state_is_ranked_and_an_empty_one_comes_last():
    monitor, recent = Monitor(true="t", score="s", threshold=0.5), ConfusionMatrix(window=Last(2))
    monitor.update_many({"t": [0, 1, 1, 1], "s": [0.1, 0.9, 0.8, 0.2]})
    recent.update_many([0, 1, 1], [1, 1, 1])
    probabilities = ClassProbabilities(labels=[0, 1])
    probabilities.update_many([0, 1], [[0.9, 0.1], [0.8, 0.2]])
    states = {"empty": ConfusionMatrix(), "p": probabilities, "m": monitor, "r": recent}
    assert compare(states)["name"].to_pylist() == ["r", "m", "p", "empty"]
    sets = {"a": MultilabelMatrix(), "b": MultilabelMatrix()}
    sets["a"].update({"x", "y"}, {"x"})
    sets["b"].update({"x", "y"}, {"x", "y"})
    assert compare(sets, "hamming_loss")["name"].to_pylist() == ["b", "a"]


def test_a_row_that_any_model_lacks_can_be_left_out_for_all():
    models = {"a": [1, 0, 1, 7, 1], "b": [1, 1, 1, 0, 0], "c": [0, 0, 1, None, 0]}
    table = compare(models, "recall", y_true=[1, 0, None, 1, 1], unanswered="skip")
    assert table["recall"].to_pylist() == [1, 0.5, 0]
    tally = json.loads(table.schema.metadata[b"tally"])
    assert tally == {"received": 5, "counted": 3, "missing_label": 1, "missing_prediction": 1}


@pytest.mark.parametrize("metric", ["accuracy", "f1", "macro_f1", "roc_auc", "log_loss"])
@pytest.mark.parametrize("changed", [0, 3])
def test_few_disagreements_are_flagged_and_prove_nothing(metric, changed):
    y, models = scored(np.random.default_rng(3), 2000)
    a, b = models["a"], models["a"].copy()
    b[np.flatnonzero((y == 1) & (a > 0.6))[:changed]] = 0.1
    table = compare({"a": a, "b": b}, metric, y_true=y, threshold=0.5)
    assert bounds(table)[0] < 0 < bounds(table)[1]
    assert table["sparse"][1].as_py()


@pytest.mark.parametrize(
    ("metric", "kind"),
    [
        ("accuracy", "paired"),
        ("macro_f1", "paired"),
        ("accuracy", "weighted"),
        ("accuracy", "unpaired"),
        ("roc_auc", "scores"),
    ],
)
def test_intervals_cover_the_true_difference_95_times_in_100(metric, kind):
    rng, draw = np.random.default_rng(4), scored if kind == "scores" else labelled
    reference = {
        "accuracy": metrics.accuracy_score,
        "macro_f1": lambda y, p: metrics.f1_score(y, p, average="macro"),
        "roc_auc": metrics.roc_auc_score,
    }[metric]
    y, models = draw(rng, 500_000)
    truth, covered = reference(y, models["b"]) - reference(y, models["a"]), []
    for _ in range({"scores": 100, "paired": 200, "weighted": 200}.get(kind, 1000)):
        y, models = draw(rng, 200 if kind == "scores" else 800)
        if kind == "unpaired":
            other, theirs = draw(rng, 300)
            table = compare({"a": matrix(y, models["a"]), "b": matrix(other, theirs["b"])}, metric)
        else:
            weights = rng.exponential(size=len(y)) if kind == "weighted" else None
            table = compare(models, metric, y_true=y, sample_weight=weights)
        covered.append(bounds(table)[0] <= truth <= bounds(table)[1])
    assert 0.93 <= np.mean(covered) <= 0.98


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ({"a": [1]}, {"y_true": [1]}, "from 2"),
        ([[1], [1]], {"y_true": [1]}, "by name"),
        ({"a": [1], "b": [1]}, {}, "give y_true="),
        ({"a": [1], "b": [1, 0]}, {"y_true": [1]}, "b has 2"),
        ({"a": [1], "b": [1]}, {"y_true": [None]}, "no event"),
        ({"a": [], "b": []}, {"y_true": []}, "no event"),
        ({"a": [1], "b": ["x"]}, {"y_true": [1]}, "'x'"),
        ({"a": [1], "b": [1]}, {"y_true": [1], "by": "x"}, "no by="),
        ({"a": [1], "b": [1]}, {"y_true": [1], "metric": "acuracy"}, "Did you mean"),
        ({"a": [0.1], "b": [2.0]}, {"y_true": [1], "metric": "roc_auc"}, "'b'.*not a probability"),
        ({"a": ConfusionMatrix(), "b": [1]}, {"y_true": [1]}, "is a state"),
        ({"a": ConfusionMatrix(), "b": ScoreHistogram()}, {}, "'b': accuracy needs a threshold"),
        ({m: ConfusionMatrix(positive=m) for m in "ab"}, {"metric": "f1"}, "different classes"),
    ],
)
def test_bad_input_names_its_cause(models, options, message):
    with pytest.raises(InputError, match=message):
        compare(models, **options)
