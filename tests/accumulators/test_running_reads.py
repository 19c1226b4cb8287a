import numpy as np
import pytest

from streamcm import ConfusionMatrix, Decay, InputError, Last, load
from streamcm.accumulators import confusion
from streamcm.counting.cells import Cells
from streamcm.metrics.catalog import LABEL_METRICS
from streamcm.metrics.question import AVERAGES

PER_CLASS = [name for name, metric in LABEL_METRICS.items() if metric.scope == "class"]
NAMES = [*LABEL_METRICS, *(f"{average}_{name}" for average in AVERAGES for name in PER_CLASS)]


@pytest.mark.parametrize(
    "window", [None, Last(3), Last(25), Decay(4), Decay(0.02), Decay("3s")], ids=str
)
@pytest.mark.parametrize("weights", [[1], [1, 1, 1, 0, 0.1, 1e6]], ids=["plain", "weighted"])
@pytest.mark.parametrize("classes", [4, 60])
def test_reading_after_each_event_gives_what_a_snapshot_gives(short_log, window, weights, classes):
    random = np.random.default_rng(classes)
    settings = {"window": window, "labels": range(classes), "positive": 1, "ignore": classes}
    # One matrix for each metric, so that a read of one cannot settle the tail of another.
    watched = {name: ConfusionMatrix(**settings) for name in NAMES}
    reference = ConfusionMatrix(**settings)
    for step in range(36):
        pair = random.integers(classes + 1, size=2) if step % 7 == 0 else random.integers(3, size=2)
        time = (
            step / 64 + (step in (18, 27)) * int(random.integers(4))
            if window == Decay("3s")
            else None
        )
        event = *pair.tolist(), float(random.choice(weights)), time
        reference.update(*event)
        frozen = reference.snapshot()
        for name, cm in watched.items():
            cm.update(*event)
            found, expected = cm.metric(name), frozen.metric(name)
            assert found == pytest.approx(expected, rel=1e-9, abs=1e-9, nan_ok=True), (name, step)


@pytest.mark.parametrize("window", [None, Last(25), Decay(40), Decay("1h")], ids=str)
@pytest.mark.parametrize("name", ["accuracy", "recall", "macro_f1", "weighted_precision"])
def test_a_read_after_each_event_does_not_go_through_the_cells(monkeypatch, window, name):
    cm, passes = ConfusionMatrix(window=window), []
    frozen = Cells.frozen
    monkeypatch.setattr(Cells, "frozen", lambda *given: passes.append(1) or frozen(*given))
    for step in range(2000):
        cm.update(step % 2, step % 3 % 2, 1 + step % 2, 0 if window == Decay("1h") else None)
        cm.metric(name)
    assert 1 <= len(passes) <= 8


def test_a_third_class_ends_the_default_positive_until_it_leaves():
    cm = ConfusionMatrix(window=Last(2))
    for _ in range(3):
        cm.update(1, 1)
        assert cm.recall() == 1
    cm.update(2, 1)
    with pytest.raises(InputError, match="label="):
        cm.recall()
    cm.update(1, 0)
    cm.update(1, 1)
    assert cm.recall() == 0.5


def test_a_window_over_ever_new_classes_stays_small(monkeypatch):
    monkeypatch.setattr(confusion, "_SPARE_CLASSES", 6)
    cm = ConfusionMatrix(window=Last(3))
    for label in range(200):
        cm.update(label, label)
        cm.update(label, label, 2)
        cm.update_many([label], [label + 1])
    assert (cm.labels, cm[199, 199], cm.tally["expired"]) == ([199, 200], 3, 597)
    assert len(cm._table.kind.classes) < 30


@pytest.mark.parametrize("by_time", [False, True])
@pytest.mark.parametrize("batch", [1, 7, 500])
def test_decay_follows_its_formula(store, by_time, batch):
    random = np.random.default_rng(1)
    true, predicted = random.integers(3, size=(2, 500))
    w = random.random(500)
    t = np.arange(500) + by_time * random.integers(20, size=500)
    cm = ConfusionMatrix(window=Decay("3s" if by_time else 3))
    for start in range(0, 500, batch):
        part = start if batch == 1 else slice(start, start + batch)
        update = cm.update if batch == 1 else cm.update_many
        update(true[part], predicted[part], w[part], t[part] if by_time else None)
        cm = load(cm.to_bytes()) if start == 245 else cm
    expected = np.zeros((3, 3))
    np.add.at(expected, (true, predicted), w * 0.5 ** ((t.max() - t) / 3))
    np.testing.assert_allclose(cm.to_numpy(), expected)
    assert (cm.n, cm.total_weight, cm[2, 1]) == pytest.approx((500, expected.sum(), expected[2, 1]))


def test_a_far_future_event_is_refused_until_the_gap_is_accepted():
    cm = ConfusionMatrix(window=Decay("1s", max_gap="1h"))
    cm.update("a", "a", t=0)
    with pytest.raises(InputError, match="advance"):
        cm.update("b", "a", t=10**6)
    with pytest.raises(InputError, match="position 1"):
        cm.update_many(["c", "c"], ["a", "a"], t=[1, 10**6])
    assert (cm.labels, cm.total_weight) == (["a"], 1)
    cm.advance(10**6)
    cm.update("b", "a", t=10**6)
    assert cm.accuracy() == 0


@pytest.mark.parametrize("window", [Last(5), Decay(5)], ids=str)
def test_windows_without_a_common_order_merge_only_as_snapshots(window):
    cm = ConfusionMatrix(window=window)
    cm.update(1, 1)
    with pytest.raises(InputError, match="snapshot"):
        cm + cm
    assert (cm.snapshot() + cm.snapshot())[1, 1] == 2


def test_a_snapshot_does_not_change():
    cm = ConfusionMatrix()
    cm.update(1, 1)
    frozen = alias = cm.snapshot()
    cm.update(0, 1)
    alias += cm
    frozen.to_numpy()[:] = 9
    assert (frozen.to_numpy().tolist(), alias.n) == ([[0, 0], [0, 1]], 3)


def test_reverting_beside_a_heavy_event_works_after_loading(store):
    cm = ConfusionMatrix()
    for weight in (0.1, 1e9):
        cm.update("a", "b", weight)
    cm.revert("a", "b", 1e9)
    for matrix in (load(cm.to_bytes()), cm):
        matrix.revert("a", "b", 0.1)
        matrix.update("a", "b", 0)
        assert matrix["a", "b"] == matrix.total_weight == 0
