"""The adapters, beside what their libraries offer."""

from functools import partial

import numpy as np
import pytest
from river import metrics, utils
from sklearn.metrics import check_scoring
from sklearn.tree import DecisionTreeClassifier

from streamcm import ConfusionMatrix, Last
from streamcm.integrations.river import Metric
from streamcm.integrations.sklearn import scorer

RIVER = {
    "accuracy": (partial(Metric, "accuracy"), metrics.Accuracy),
    "macro F1": (partial(Metric, "macro_f1"), metrics.MacroF1),
    "macro F1 in Rolling": (
        partial(utils.Rolling, Metric, 1000, name="macro_f1"),
        partial(utils.Rolling, metrics.MacroF1, 1000),
    ),
    "macro F1 with Last": (
        partial(Metric, "macro_f1", window=Last(1000)),
        partial(utils.Rolling, metrics.MacroF1, 1000),
    ),
    "river's MacroF1 on our cm": (lambda: metrics.MacroF1(cm=ConfusionMatrix()), metrics.MacroF1),
}


def columns(events):
    random = np.random.default_rng(0)
    true, noise = random.integers(10, size=(2, events))
    return true, np.where(random.random(events) < 0.8, true, noise)


@pytest.mark.parametrize("read_each", [False, True])
@pytest.mark.parametrize("case", RIVER)
def test_river_metric(compare, case, read_each):
    size = 1000 if read_each and "our cm" in case else 30_000
    events = list(zip(*(column.tolist() for column in columns(size)), strict=True))

    def run(new_metric):
        metric = new_metric()
        for true, predicted in events:
            metric.update(true, predicted)
            if read_each:
                metric.get()
        return metric.get()

    ours, theirs = (partial(run, new_metric) for new_metric in RIVER[case])
    row = f"river adapter, {case}, {'update and get' if read_each else 'update'}"
    target = 2 if read_each and case in ("accuracy", "macro F1") else None
    compare(row, target, ours, {"river": theirs}, per=size, rounds=3)


def test_scorer(compare):
    true, predicted = columns(100_000)
    x = predicted[:, None].astype(np.float32)
    model = DecisionTreeClassifier().fit(x, predicted)
    names = {
        "accuracy": "accuracy",
        "macro_precision": "precision_macro",
        "macro_recall": "recall_macro",
        "macro_f1": "f1_macro",
        "mcc": "matthews_corrcoef",
    }

    def run(scoring):
        return list(scoring(model, x, true).values())

    ours, theirs = partial(run, scorer(names)), partial(run, check_scoring(model, names))
    compare("scorer, 5 metrics of 100,000 rows", None, ours, {"scikit-learn": theirs})
