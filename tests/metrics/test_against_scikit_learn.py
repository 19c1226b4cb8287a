from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

from streamcm import ConfusionMatrix, InputError
from streamcm.metrics.catalog import LABEL_METRICS, SCORE_METRICS, SET_METRICS


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_every_metric(seed, weighted):
    random = np.random.default_rng(seed)
    # Class 0 is never predicted, and class 5 is never true.
    true, predicted = random.integers(5, size=60), random.integers(1, 6, size=60)
    w = random.random(60) if weighted else None
    cm = ConfusionMatrix(labels=range(6))
    cm.update_many(true, predicted, w)

    def reference(function, **options):
        return function(true, predicted, sample_weight=w, **options)

    expected = {
        "accuracy": reference(metrics.accuracy_score),
        "error_rate": reference(metrics.zero_one_loss),
        "balanced_accuracy": reference(metrics.balanced_accuracy_score),
        "mcc": reference(metrics.matthews_corrcoef),
        "kappa": reference(metrics.cohen_kappa_score),
        "linear_kappa": reference(metrics.cohen_kappa_score, weights="linear"),
        "quadratic_kappa": reference(metrics.cohen_kappa_score, weights="quadratic"),
    }
    for average in ("macro", "micro", "weighted"):
        for name in ("precision", "recall", "f1", "jaccard"):
            function = getattr(metrics, f"{name}_score")
            expected[f"{average}_{name}"] = reference(function, average=average)
        expected[f"{average}_f2"] = reference(metrics.fbeta_score, beta=2, average=average)
        expected[f"{average}_fnr"] = 1 - expected[f"{average}_recall"]
    assert {name: cm.metric(name) for name in expected} == pytest.approx(expected)

    tn, fp, fn, tp = reference(metrics.multilabel_confusion_matrix).reshape(-1, 4).T
    each = {"tp": tp, "fp": fp, "fn": fn, "tn": tn, "npv": tn / (tn + fn)}
    for name, values in (each | {"specificity": tn / (tn + fp), "fpr": fp / (fp + tn)}).items():
        assert cm.metric(name, average=None) == pytest.approx(values)
        assert cm.metric(name, label=2) == pytest.approx(values[2])
        assert cm.metric(name, average="macro") == pytest.approx(values.mean())


@pytest.mark.parametrize("name", LABEL_METRICS)
def test_an_empty_matrix_has_no_rates(name):
    value = ConfusionMatrix(labels=[0, 1]).metric(name)
    assert value == 0 if LABEL_METRICS[name].is_count else np.isnan(value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "acuracy"}, "Did you mean 'accuracy'"),
        ({"name": "f" + "9" * 200}, "no metric"),
        ({"name": "macro_mcc"}, "whole matrix"),
        ({"name": "macro_f1", "average": "micro"}, "contradicts"),
        ({"name": "macro_f1", "label": 1}, "no label="),
        ({"name": "fbeta", "beta": -1}, "positive"),
        ({"name": "f1", "zero_division": "warn"}, "zero_division"),
    ],
)
def test_a_bad_question_is_explained(options, message):
    with pytest.raises(InputError, match=message):
        ConfusionMatrix().metric(**options)


def test_the_manual_lists_the_catalog():
    kinds = {"class": "one class", "matrix": "the matrix", "ordinal": "ordered classes"}
    table = "\n".join(
        f"| `{m.name}` | {kinds[m.scope]} | {'higher' if m.higher_is_better else 'lower'} "
        f"| {m.meaning} |"
        for m in LABEL_METRICS.values()
    )
    others = {"[scores](scores.md)": SCORE_METRICS, "[label sets](multilabel.md)": SET_METRICS}
    for about, catalog in others.items():
        for m in catalog.values():
            better = "higher" if m.higher_is_better else "lower"
            table += f"\n| `{m.name}` | {about} | {better} | {m.meaning} |"
    page = (Path(__file__).parents[2] / "docs" / "metrics.md").read_text(encoding="utf-8")
    assert f"|---|\n{table}\n| `top_k_accuracy` |" in page, f"docs/metrics.md should hold:\n{table}"
