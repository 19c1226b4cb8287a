import math
import pickle

import numpy as np
import pytest
from scipy.stats import binomtest

from streamcm import ConfusionMatrix, Decay, InputError
from streamcm.metrics.catalog import LABEL_METRICS


def population(classes, accuracy, skew):
    """Each cell's probability, with class sizes that fall off as a power."""
    sizes = np.arange(1, classes + 1) ** -float(skew)
    sizes /= sizes.sum()
    errors = np.outer(sizes, sizes) * (1 - np.eye(classes))
    errors *= (1 - accuracy) * sizes[:, None] / errors.sum(axis=1, keepdims=True)
    return errors + np.diag(sizes * accuracy)


def simulated(cells, events, metric, runs):
    rng = np.random.default_rng(0)
    truth = ConfusionMatrix.from_matrix(cells).metric(metric)
    samples = rng.multinomial(events, cells.ravel(), runs).reshape(runs, *cells.shape)
    intervals = [ConfusionMatrix.from_matrix(sample).interval(metric) for sample in samples]
    return np.mean([low <= truth <= high for low, high in intervals]), intervals


@pytest.mark.parametrize(
    ("metric", "hits", "trials"),
    [("accuracy", 70, 100), ("recall", 40, 60), ("fpr", 10, 40), ("precision", 40, 50)],
)
def test_shares_get_wilsons_interval(metric, hits, trials):
    expected = binomtest(hits, trials).proportion_ci(0.9, method="wilson")
    matrix = ConfusionMatrix.from_matrix([[30, 10], [20, 40]])
    assert matrix.interval(metric, level=0.9) == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    "name", [*LABEL_METRICS, "macro_f1", "micro_recall", "weighted_fpr", "macro_tp"]
)
def test_every_metric_has_an_interval_around_its_value(name):
    matrix = ConfusionMatrix.from_matrix([[300, 100], [200, 400]], labels=[0, 1])
    low, high = interval = matrix.interval(name)
    assert low <= matrix.metric(name) <= high
    assert not interval.sparse
    assert interval == matrix.snapshot().interval(name) == pickle.loads(pickle.dumps(interval))


@pytest.mark.parametrize(
    ("shape", "events", "metric"),
    [
        ((2, 0.85, 1), 200, "f1"),
        ((2, 0.9, 4), 800, "mcc"),
        ((5, 0.8, 1), 600, "weighted_f1"),
        ((10, 0.8, 0), 450, "macro_f1"),
        ((10, 0.8, 0), 450, "kappa"),
    ],
)
def test_95_percent_intervals_cover_93_to_98_percent(shape, events, metric):
    coverage, _ = simulated(population(*shape), events, metric, runs=1000)
    assert 0.93 <= coverage <= 0.98


def test_sparse_classes_widen_the_interval_and_flag_it():
    coverage, intervals = simulated(population(50, 0.8, 1), 300, "macro_f1", runs=100)
    assert coverage >= 0.93
    assert all(interval.sparse for interval in intervals)


def test_no_errors_so_far_is_not_certainty():
    interval = ConfusionMatrix.from_matrix([[30, 0], [0, 30]]).interval("f1")
    assert interval.sparse
    assert interval.low < 0.95
    assert interval.high == 1


def test_no_hits_so_far_is_not_certainty():
    interval = ConfusionMatrix.from_matrix([[300, 0], [200, 0]]).interval("f1")
    assert interval.sparse
    assert interval.low == 0 < interval.high


@pytest.mark.parametrize("metric", ["accuracy", "macro_f1"])
def test_weighted_intervals_cover_at_their_effective_size(metric):
    rng, cells = np.random.default_rng(0), population(3, 0.75, 0)
    truth, covered = ConfusionMatrix.from_matrix(cells).metric(metric), []
    for _ in range(600):
        matrix = ConfusionMatrix()
        events = rng.choice(9, 900, p=cells.ravel())
        matrix.update_many(events // 3, events % 3, 1000 * rng.exponential(size=900))
        low, high = matrix.interval(metric)
        covered.append(low <= truth <= high)
    assert 0.93 <= np.mean(covered) <= 0.98


def test_a_decayed_interval_does_not_shrink_with_forgotten_events():
    matrix = ConfusionMatrix(window=Decay(half_life=100))
    matrix.update_many(np.ones(500_000, int), np.arange(500_000) % 2)
    effective = 2 * 100 / math.log(2)
    low, high = matrix.interval("accuracy")
    assert high - low == pytest.approx(2 * 1.96 * math.sqrt(0.25 / effective), rel=0.02)
    assert matrix.interval("f1").low > 0.55


def test_an_undefined_value_has_an_undefined_interval():
    assert np.isnan(ConfusionMatrix.from_matrix([[3, 0], [1, 0]]).interval("precision")).all()
    assert np.isnan(ConfusionMatrix().interval("macro_f1")).all()


@pytest.mark.parametrize("level", [95, 0, 1, "0.95", math.nan])
def test_a_level_is_between_0_and_1(level):
    with pytest.raises(InputError, match="between 0 and 1"):
        ConfusionMatrix.from_matrix([[3, 1], [2, 4]]).interval("recall", level)
