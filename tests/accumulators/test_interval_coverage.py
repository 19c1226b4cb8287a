"""How often 95% intervals of scores, label sets and class probabilities hold the truth."""

from functools import cache

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import expit, softmax
from scipy.stats import binomtest

from streamcm import ClassProbabilities, InputError, Monitor

POPULATION = 300_000


def scores(rng, count, distance):
    """Calibrated, in few distinct values so that the simulation is quick."""
    true = rng.integers(0, 2, count)
    logits = distance * rng.normal(distance * (true - 0.5))
    return {"t": true, "s": expit(np.round(logits * 1.5) / 1.5).round(3).clip(0.001, 0.999)}


def label_sets(rng, count, together):
    true = rng.random((count, 4)) < 0.3
    luck = np.where(
        rng.random((count, 1)) < together, rng.random((count, 1)), rng.random(true.shape)
    )
    return {
        name: pa.ListArray.from_arrays(np.append(0, flags.sum(axis=1).cumsum()), flags.nonzero()[1])
        for name, flags in {"t": true, "p": true ^ (luck < 0.12)}.items()
    }


@cache
def simulation(draw, shape, size, runs):
    settings = {"score": "s"} if draw is scores else {"pred": "p", "multilabel": True}
    rng = np.random.default_rng(0)
    whole, samples = Monitor(true="t", **settings), Monitor(true="t", by="run", **settings)
    whole.update_many(draw(rng, POPULATION, shape))
    samples.update_many(draw(rng, size * runs, shape) | {"run": np.arange(runs).repeat(size)})
    return whole.snapshot(), samples


def coverage(metric, *case, runs=800):
    """The share of runs that cover, and the share that is flagged."""
    whole, samples = simulation(*case, runs)
    table, truth = samples.results(metric, interval=0.95), whole.metric(metric)
    low, high, sparse = (table[n].to_numpy() for n in (f"{metric}_low", f"{metric}_high", "sparse"))
    return np.mean((low <= truth) & (truth <= high)), sparse.mean()


@pytest.mark.parametrize("metric", ["roc_auc", "average_precision", "ks", "log_loss", "brier"])
def test_score_intervals_cover_93_to_98_percent(metric):
    covered, flagged = coverage(metric, scores, 1.5, 200)
    assert 0.93 <= covered <= 0.98
    assert flagged == 0


@pytest.mark.parametrize(
    "metric", ["subset_accuracy", "hamming_loss", "micro_f1", "samples_f1", "samples_jaccard"]
)
def test_multilabel_intervals_cover_93_to_98_percent(metric):
    covered, flagged = coverage(metric, label_sets, 0.5, 200)
    assert 0.93 <= covered <= 0.98
    assert flagged == 0


@pytest.mark.parametrize(("metric", "distance"), [("ece", 1.5), ("ks", 0.3)])
def test_a_gap_near_zero_gets_a_conservative_interval(metric, distance):
    assert coverage(metric, scores, distance, 200, runs=200)[0] >= 0.95


@pytest.mark.parametrize(
    "case",
    [
        ("roc_auc", scores, 3, 30),
        ("log_loss", scores, 3, 30),
        ("samples_f1", label_sets, 0.5, 20),
        ("macro_f1", label_sets, 1, 200),
    ],
)
def test_what_is_sparse_or_unknown_is_widened_and_flagged(case):
    covered, flagged = coverage(*case, runs=200)
    assert covered >= 0.93
    assert flagged == 1


def probabilities(rng, count):
    true = rng.integers(0, 3, count)
    state = ClassProbabilities([0, 1, 2])
    state.update_many(true, softmax(np.round(rng.normal(np.eye(3)[true])), axis=1))
    return state


def test_intervals_of_class_probabilities_cover():
    rng = np.random.default_rng(0)
    whole, samples = probabilities(rng, POPULATION), [probabilities(rng, 150) for _ in range(200)]
    for metric, label in [("log_loss", None), ("roc_auc", 1)]:
        truth = whole.metric(metric, label)
        intervals = [sample.interval(metric, label=label) for sample in samples]
        assert 0.92 <= np.mean([low <= truth <= high for low, high in intervals]) <= 0.99
        assert not any(interval.sparse for interval in intervals)


def test_every_metric_of_class_probabilities_has_an_interval():
    state = probabilities(np.random.default_rng(0), 200)
    wilson = binomtest(round(200 * state.top_k_accuracy(2)), 200).proportion_ci(method="wilson")
    assert state.interval("top_2_accuracy") == pytest.approx(tuple(wilson))
    assert state.interval("macro_f1") == state.predictions().interval("macro_f1")
    each = [state.interval("roc_auc", label=label) for label in state.labels]
    assert state.interval("macro_roc_auc") == pytest.approx(np.mean(each, axis=0))
    assert state.interval("weighted_roc_auc").sparse
    assert np.isnan(ClassProbabilities([0, 1]).interval("log_loss")).all()
    with pytest.raises(InputError, match="one value"):
        state.interval("roc_auc", average=None)
