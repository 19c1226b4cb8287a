"""One event at a time, against river. Each job ends with a read, so deferred work counts."""

import numpy as np
import pytest
from river import metrics, utils

from streamcm import ConfusionMatrix, Last

pytestmark = [
    pytest.mark.parametrize("kind", ["int", "text"]),
    pytest.mark.parametrize("classes", [2, 10, 1000]),
]


def stream(events, classes, kind):
    """Pairs from a model that is right four times in five."""
    random = np.random.default_rng(0)
    true, guess = random.integers(classes, size=(2, events))
    predicted = np.where(random.random(events) < 0.8, true, guess)
    names = list(range(classes)) if kind == "int" else [f"class {c}" for c in range(classes)]
    return [(names[t], names[p]) for t, p in zip(true.tolist(), predicted.tolist(), strict=True)]


def fed(counter, pairs):
    update = counter.update
    for true, predicted in pairs:
        update(true, predicted)
    return counter


def starter(make, state):
    """Gives a new counter for each round, or the same one again."""
    kept = make()
    return make if state == "fresh" else lambda: kept


@pytest.mark.parametrize("state", ["fresh", "warm"])
def test_one_event(compare, classes, kind, state):
    pairs = stream(100_000, classes, kind)
    ours, theirs = starter(ConfusionMatrix, state), starter(metrics.ConfusionMatrix, state)

    def river():
        cm = fed(theirs(), pairs)
        return cm.total_true_positives / cm.total_weight

    compare(
        f"one event, {classes} {kind} classes, {state}",
        3 if classes <= 10 else 2.5,
        lambda: fed(ours(), pairs).accuracy(),
        {"river": river},
        per=len(pairs),
    )


def test_one_event_into_last(compare, classes, kind):
    pairs = stream(50_000, classes, kind)

    def river():
        cm = fed(utils.Rolling(metrics.ConfusionMatrix, window_size=1000), pairs).obj
        return cm.total_true_positives / cm.total_weight

    compare(
        f"one event into Last(1000), {classes} {kind} classes",
        8,
        lambda: fed(ConfusionMatrix(window=Last(1000)), pairs).accuracy(),
        {"river": river},
        per=len(pairs),
    )


def watched(metric, pairs):
    update, get, total = metric.update, metric.get, 0.0
    for true, predicted in pairs:
        update(true, predicted)
        total += get()
    return total


def test_one_event_then_accuracy(compare, classes, kind):
    pairs = stream(50_000, classes, kind)

    def ours():
        cm = ConfusionMatrix()
        update, accuracy, total = cm.update, cm.accuracy, 0.0
        for true, predicted in pairs:
            update(true, predicted)
            total += accuracy()
        return total

    peers = {"river": lambda: watched(metrics.Accuracy(), pairs)}
    compare(f"one event, then accuracy, {classes} {kind} classes", 3, ours, peers, per=len(pairs))


def test_one_event_then_macro_f1(compare, classes, kind):
    pairs = stream(20_000 + (1000 if classes == 1000 else 10_000), classes, kind)
    before, pairs = pairs[:20_000], pairs[20_000:]
    cm, river = fed(ConfusionMatrix(), before), fed(metrics.MacroF1(), before)

    def ours():
        update, f1, total = cm.update, cm.f1, 0.0
        for true, predicted in pairs:
            update(true, predicted)
            total += f1(average="macro")
        return total

    compare(
        f"one event, then macro F1, {classes} {kind} classes",
        {2: 20, 10: 40, 1000: 200}[classes],
        ours,
        {"river": lambda: watched(river, pairs)},
        per=len(pairs),
        rounds=3 if classes == 1000 else 9,
    )
