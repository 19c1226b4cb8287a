import numpy as np
import pyarrow as pa
import pytest

from streamcm import (
    Coverage,
    Drop,
    InputError,
    MixShift,
    MultilabelMatrix,
    ScoreHistogram,
    Silence,
    explain,
    load,
)
from tests.traffic import START, daily, day

SHOPS, DAYS, SIZE = 3, 24, 400
PERIODS = {"before": (None, day(20)), "after": (day(20), None)}


def traffic(kind, seed=0, broken=True):
    """Shop 1 gets worse on day 20."""
    rng = np.random.default_rng(seed)
    days, shops, _ = np.indices((DAYS, SHOPS, SIZE)).reshape(3, -1)
    is_worse = broken & (shops == 1) & (days >= 20)
    columns = {"ts": np.datetime64("2026-01-05") + days, "shop": shops}
    if kind == "scores":
        true = rng.integers(0, 2, len(days))
        logits = rng.normal(np.where(is_worse, 0.4, 2) * (true - 0.5))
        return columns | {"t": true, "s": (1 / (1 + np.exp(-2 * logits))).round(2).clip(0.01, 0.99)}
    true = rng.random((len(days), 5)) < 0.3
    is_hard = rng.random(len(days)) < np.where(is_worse, 0.45, 0.15)  # its labels err together
    for name, flags in {
        "t": true,
        "p": true ^ (is_hard[:, None] & (rng.random(true.shape) < 0.8)),
    }.items():
        offsets = np.append(0, flags.sum(axis=1).cumsum())
        columns[name] = pa.ListArray.from_arrays(offsets, flags.nonzero()[1])
    return columns


def watched(kind, threshold=0.5, **options):
    scores = {"pred": None, "score": "s", "threshold": threshold}
    monitor = daily(**scores if kind == "scores" else {"multilabel": True})
    monitor.update_many(traffic(kind, **options))
    return monitor


def fired(monitor, rules):
    rows = monitor.alerts(rules, false_alarm_every=1e4).to_pylist()
    return [(row["shop"], (row["window_start"] - START).days) for row in rows]


CASES = [("scores", name) for name in ("roc_auc", "log_loss", "brier", "recall", "f1")] + [
    ("sets", name)
    for name in ("subset_accuracy", "hamming_loss", "micro_f1", "macro_f1", "samples_f1")
]


@pytest.mark.parametrize(("kind", "metric"), CASES)
def test_a_drop_is_caught_and_explained(kind, metric):
    monitor = watched(kind)
    assert fired(monitor, [Drop(metric), Silence()]) == [(1, 20)]
    found = explain(monitor, metric=metric, **PERIODS)
    assert found.slices["shop"][0].as_py() == 1
    assert found.slices["n_after"][0].as_py() == 4 * SIZE
    assert found.after == pytest.approx(monitor.snapshot(start=day(20)).metric(metric))
    is_a_mean = metric in ("log_loss", "brier", "subset_accuracy", "hamming_loss")
    assert abs(found.unexplained) <= (1e-12 if is_a_mean else 0.25 * abs(found.change))
    assert "shop=1" in repr(found)


@pytest.mark.parametrize(
    ("kind", "metrics"), [("scores", ["roc_auc", "log_loss"]), ("sets", ["micro_f1", "macro_f1"])]
)
def test_healthy_traffic_keeps_the_budget(kind, metrics):
    rules = list(map(Drop, metrics))
    monitors = (watched(kind, seed=seed, broken=False) for seed in range(15))
    assert sum(len(monitor.alerts(rules)) for monitor in monitors) <= 15 * (DAYS - 14) / 30


@pytest.mark.parametrize(("kind", "metric"), [("scores", "roc_auc"), ("sets", "macro_f1")])
def test_a_saved_histogram_or_multilabel_matrix_is_a_baseline(kind, metric):
    past = traffic(kind, seed=1, broken=False)
    state = ScoreHistogram() if kind == "scores" else MultilabelMatrix()
    state.update_many(past["t"], past["s" if kind == "scores" else "p"])
    monitor = watched(kind, threshold=None)
    assert fired(monitor, Drop(metric, load(state.to_bytes()))) == [(1, 20)]
    assert explain(state, monitor, metric=metric).before == pytest.approx(state.metric(metric))


def test_scores_with_a_threshold_have_confused_pairs_and_a_mix():
    [row] = (
        watched("scores").alerts([Drop("roc_auc"), MixShift()], false_alarm_every=1e4).to_pylist()
    )
    assert row["why"].startswith("errors went from 15.9% to 43% of events")


@pytest.mark.parametrize(
    ("kind", "rule", "message"),
    [
        ("sets", Coverage(0.9), "only tally"),
        ("sets", MixShift(), "one class an event"),
        ("scores", MixShift(), "needs threshold="),
        ("scores", Drop("recall"), "needs threshold="),
    ],
)
def test_a_rule_that_the_counts_cannot_judge_is_refused(kind, rule, message):
    with pytest.raises(InputError, match=message):
        watched(kind, threshold=None).alerts(rule)
