"""Long runs of events, reverts, batches and merges take shortcuts, which must not show."""

import threading
import warnings
from collections import Counter

import numpy as np
import pytest
from river import metrics as river_metrics
from sklearn import metrics

from streamcm import ConfusionMatrix, Decay, InputError, Last, ScoreHistogram, load
from streamcm.counting.direct.integer_pairs import IntegerPairs
from streamcm.runtime import jit


@pytest.fixture(autouse=True)
def with_kernels(monkeypatch):
    monkeypatch.setattr(jit, "mode", "compile")


def stream(events, classes, seed=0):
    random = np.random.default_rng(seed)
    true, guess = random.integers(classes, size=(2, events))
    return true, np.where(random.random(events) < 0.7, true, guess), random.random(events)


def weights_by_cell(cm):
    rows = cm.to_arrow().to_pylist()
    return {(row["true"], row["predicted"]): row.get("weight", row["count"]) for row in rows}


@pytest.mark.parametrize("classes", [3, 1000])
@pytest.mark.parametrize("unread_events", [0, 5000])
def test_a_light_event_outlives_a_heavy_one_that_was_reverted(classes, unread_events):
    cm = ConfusionMatrix()
    cm.update_many(range(classes), range(classes))
    cm.update(0, 1, 1e20)
    assert cm[0, 1] == 1e20
    for _ in range(unread_events):
        cm.update(0, 0)
    cm.revert(0, 1, 1e20)
    cm.update(0, 1, 0.1)
    assert weights_by_cell(cm)[0, 1] == 0.1


@pytest.mark.parametrize("classes", [4, 300])
@pytest.mark.parametrize("choices", [[1], [0, 1, 2], [0.1, 0.7, 1e6]])
def test_a_rolling_window_holds_its_last_events_and_refuses_others(classes, choices):
    true, predicted, _ = stream(9000, classes)
    weights = np.random.default_rng(1).choice(choices, len(true))
    events = list(zip(true.tolist(), predicted.tolist(), weights.tolist(), strict=True))
    cm = ConfusionMatrix()
    cm.update_many(true[:200], predicted[:200], weights[:200])
    for position, event in enumerate(events[200:]):
        cm.update(*event)
        cm.revert(*events[position])
        if position % 3000 == 2999:
            for refused in (*event[:2], 1e12), (*event[:2], -1), (classes, 0, 1):
                with pytest.raises(InputError):
                    cm.revert(*refused)
    expected = Counter()
    for true, predicted, weight in events[-200:]:
        expected[true, predicted] += weight
    assert weights_by_cell(load(cm.to_bytes())) == pytest.approx(dict(expected), abs=1e-6)
    assert (cm.n, cm.weighted) == (200, choices != [1])


@pytest.mark.parametrize("choices", [[1], [0, 1, 2], [0.1, 0.7, 1e12]])
def test_reads_follow_a_rolling_window(choices):
    true, predicted, _ = stream(2500, 3)
    weights = np.random.default_rng(1).choice(choices, len(true))
    events = list(zip(true.tolist(), predicted.tolist(), weights.tolist(), strict=True))
    cm = ConfusionMatrix()
    for stop, event in enumerate(events, 1):
        cm.update(*event)
        if stop > 200:
            cm.revert(*events[stop - 201])
            held = slice(stop - 200, stop)
            hits = weights[held] @ (true[held] == predicted[held])
            assert cm.accuracy() == pytest.approx(hits / weights[held].sum())


@pytest.mark.parametrize("container", [np.asarray, np.ndarray.tolist])
@pytest.mark.parametrize("positive", [0, 1])
def test_small_batches_of_scores_equal_a_large_one(container, positive):
    true, _, scores = stream(960, 2)
    parts, whole = ScoreHistogram(positive=positive), ScoreHistogram(positive=positive)
    for start in range(0, 960, 32):
        parts.update_many(*(container(column[start : start + 32]) for column in (true, scores)))
    for bad in 1.5, np.nan:
        with pytest.raises(InputError, match="position 1"):
            parts.update_many(container(true[:2]), container(np.array([0.5, bad])))
    parts.update_many(container(np.array([0, 2])), container(scores[:2]))
    true, scores = np.append(true, [0, 2]), np.append(scores, scores[:2])
    whole.update_many(true, scores)
    assert (parts.n, parts.roc_auc()) == (962, whole.roc_auc())
    assert parts.log_loss() == pytest.approx(metrics.log_loss(true == positive, scores))


@pytest.mark.parametrize("every", [1, 7, 100])
def test_reverts_leave_no_weight_to_events_that_had_none(every):
    true, predicted, _ = stream(3000, 3)
    weights = np.random.default_rng(1).choice([0, 0.1, 0.7, 3.3], len(true))
    rolling, last = ConfusionMatrix(), ConfusionMatrix(window=Last(8))
    events = list(zip(true.tolist(), predicted.tolist(), weights.tolist(), strict=True))
    for position, event in enumerate(events):
        rolling.update(*event)
        last.update(*event)
        if position >= 8:
            rolling.revert(*events[position - 8])
        for name in ("macro_f1", "balanced_accuracy") if position % every == 0 else ():
            assert rolling.metric(name) == pytest.approx(last.metric(name), nan_ok=True)


def test_an_event_is_reverted_once_whichever_values_name_it():
    cm = ConfusionMatrix()
    cm.update("a", "b")
    for _ in range(5000):
        cm.update(b"b", "b")
    cm.revert("a", "b")
    with pytest.raises(InputError, match="empty"):
        cm.revert(b"a", b"b")


def test_threads_that_weigh_and_revert_lose_nothing(short_log):
    cm = ConfusionMatrix()

    def write(weight):
        for i in range(4000):
            cm.update(0, i % 2, weight)
            cm.update(1, 1, weight)
            cm.revert(0, i % 2, weight)
            if i % 500 == 0:
                cm.snapshot()

    threads = [threading.Thread(target=write, args=(weight,)) for weight in (0.5, 1, 2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (cm.n, weights_by_cell(cm)) == (12_000, {(1, 1): 14_000})


REFERENCES = {
    "accuracy": metrics.accuracy_score,
    "balanced_accuracy": metrics.balanced_accuracy_score,
    "mcc": metrics.matthews_corrcoef,
    "kappa": metrics.cohen_kappa_score,
    "macro_f1": lambda *a, **k: metrics.f1_score(*a, average="macro", **k),
    "micro_jaccard": lambda *a, **k: metrics.jaccard_score(*a, average="micro", **k),
    "weighted_precision": lambda *a, **k: metrics.precision_score(*a, average="weighted", **k),
}


@pytest.mark.parametrize("name", REFERENCES)
@pytest.mark.parametrize("kind", ["plain", "weighted", "decayed", "both"])
def test_a_read_after_each_batch_agrees_with_scikit_learn(name, kind):
    true, predicted, weights = stream(2412, 6)
    true, predicted = (column * 2 - 3 for column in (true, predicted))  # with gaps
    predicted[1500] = 12
    weighs, decays = kind in ("weighted", "both"), kind in ("decayed", "both")
    cm = ConfusionMatrix(window=Decay(20) if decays else None)
    for stop in range(201, 2413, 201):
        batch = slice(stop - 201, stop - (stop == 804))
        cm.update_many(true[batch], predicted[batch], weights[batch] if weighs else None)
        if stop == 804:
            cm.update(true[803], predicted[803], weights[803] if weighs else 1)
        elif stop != 603:
            ages = np.arange(stop)[::-1]
            w = (weights[:stop] if weighs else 1) * 0.5 ** (decays * ages / 20)
            with warnings.catch_warnings(action="ignore"):
                expected = REFERENCES[name](true[:stop], predicted[:stop], sample_weight=w)
            assert cm.metric(name) == pytest.approx(expected, rel=1e-9)
    assert cm.n == 2412


def test_one_class_is_read_between_batches_by_the_usual_rules():
    cm = ConfusionMatrix()
    cm.update_many(np.array([0, 0, 1]), np.array([0, 1, 1]))
    assert (cm.precision(), cm.recall(label=0), cm.tn(), cm.specificity()) == (0.5, 0.5, 1, 0.5)
    assert type(cm.tp()) is int
    cm.update_many(np.array([2]), np.array([2]))
    with pytest.raises(InputError, match="takes no label"):
        cm.metric("mcc", label=1)
    cm.update_many(np.array([2]), np.array([2]))
    with pytest.raises(InputError, match="label="):
        cm.precision()


@pytest.mark.parametrize("counted", [False, True])
def test_ctrl_c_leaves_the_decay_clock_with_the_counts(monkeypatch, counted):
    cm, batch = ConfusionMatrix(window=Decay(200)), np.zeros(200, int)
    for _ in range(2):
        cm.update_many(batch, batch)
    weigh = IntegerPairs.weigh

    def interrupted(*arguments):
        if counted:
            weigh(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(IntegerPairs, "weigh", interrupted)
    with pytest.raises(KeyboardInterrupt):
        cm.update_many(batch, batch)
    assert cm.n == 400 + 200 * counted
    assert cm.total_weight == pytest.approx((0.5 ** (np.arange(cm.n) / 200)).sum())


def test_partials_merge_by_value_whatever_their_order_of_classes():
    total, expected = ConfusionMatrix(), Counter()
    for seed in range(12):
        true, predicted = (
            column.astype(str).tolist() for column in stream(40, 3 + seed % 7, seed)[:2]
        )
        partial = ConfusionMatrix()
        partial.update_many(true, predicted)
        total += partial
        expected.update(zip(true, predicted, strict=True))
        hits = sum(n for (t, p), n in expected.items() if t == p)
        assert total.metric("micro_f1") == pytest.approx(hits / expected.total())
    total += total
    assert weights_by_cell(total) == expected + expected


def test_large_weighted_batches_count_whole_or_not_at_all():
    true, predicted, weights = stream(600_000, 5)
    cm = ConfusionMatrix()
    cm.update_many(true, predicted, weights)
    weights[-1], last = -1, weights[-1]
    with pytest.raises(InputError, match=r"599,?999"):
        cm.update_many(true, predicted, weights)
    weights[-1] = last
    expected = metrics.confusion_matrix(true, predicted, sample_weight=weights)
    np.testing.assert_allclose(cm.to_numpy(), expected)


def test_a_large_batch_of_many_integers_is_refused_at_its_first_stray():
    true, predicted, _ = stream(50_000, 9000)
    cm, strays = ConfusionMatrix(labels=range(9000)), predicted.copy()
    strays[[20_000, 40_000]] = 9500, 9001
    with pytest.raises(InputError, match=r"position 20,?000: 9500"):
        cm.update_many(true, strays)
    cm.update_many(true, predicted)
    assert weights_by_cell(cm) == Counter(zip(true.tolist(), predicted.tolist(), strict=True))


@pytest.mark.parametrize("container", ["list", "arrow", "polars"])
def test_long_columns_tell_apart_texts_that_differ_in_one_place(container):
    import polars as pl
    import pyarrow as pa

    wrap = {"list": list, "arrow": pa.array, "polars": pl.Series}[container]
    names = ["a", "b", "\x001", *("x" * at + "y" + "x" * (26 - at) for at in range(27)), "x" * 26]
    codes = np.array(stream(150_000, len(names))[:2])
    codes[:, :140_000] %= 2  # so that the rest come late
    true, predicted = np.array(names, object)[codes].tolist()
    cm = ConfusionMatrix()
    cm.update_many(wrap(true), wrap(predicted))
    assert weights_by_cell(cm) == Counter(zip(true, predicted, strict=True))


@pytest.mark.parametrize("kind", [river_metrics.Accuracy, river_metrics.MacroF1])
def test_rivers_metrics_see_every_kind_of_change(kind):
    cm, theirs, other = ConfusionMatrix(), kind(), ConfusionMatrix()
    other.update(2, 0)
    ours, many = kind(cm=cm), np.full(200, 2)
    for change, events in [
        (lambda: cm.update(0, 0), [(0, 0)]),
        (lambda: cm.update(0, 1), [(0, 1)]),
        (lambda: cm.update_many([1, 1], [0, 1]), [(1, 0), (1, 1)]),
        (lambda: cm.update_many(many, many), [(2, 2)] * 200),
        (lambda: cm.update_many(many, many - 1), [(2, 1)] * 200),
        (lambda: cm.merge(other), [(2, 0)]),
        (lambda: cm.revert(0, 1), [(0, 1, -1)]),
        (lambda: cm.update(1, 1, 7.5), [(1, 1, 7.5)]),
    ]:
        before, kept = dict(cm.sum_row), cm.sum_row
        change()
        for event in events:
            theirs.update(*event)
        assert ours.get() == pytest.approx(theirs.get())
        assert kept == before
