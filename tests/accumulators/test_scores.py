import math
import threading

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn import metrics
from sklearn.calibration import calibration_curve

from streamcm import (
    ConfusionMatrix,
    Decay,
    InputError,
    Last,
    Monitor,
    ScoreHistogram,
)
from streamcm.counting.axes.bins import bins_for

NAMES = ["roc_auc", "average_precision", "ks", "log_loss", "brier", "ece"]


def histogram(true, scores, w=None, t=None, **settings):
    result = ScoreHistogram(**settings)
    result.update_many(true, scores, w, t)
    return result


def events(size, seed=0):
    random = np.random.default_rng(seed)
    scores = random.random(size)
    return (random.random(size) < scores).astype(int), scores, random.random(size)


def values(scores):
    return [
        scores.n,
        scores.total_weight,
        *map(scores.metric, NAMES),
        *scores.at(0.5).to_numpy().flat,
    ]


def assert_near_scikit_learn(true, scores):
    ours = histogram(true, scores)
    error = abs(ours.roc_auc() - metrics.roc_auc_score(true, scores))
    assert error <= min(1e-4, ours.roc_auc_bound())
    assert abs(ours.average_precision() - metrics.average_precision_score(true, scores)) <= 2e-3
    assert ours.log_loss() == pytest.approx(metrics.log_loss(true, scores), rel=1e-10)
    assert ours.brier() == pytest.approx(metrics.brier_score_loss(true, scores), rel=1e-10)
    return ours


def test_senate_forecasts(data_dir):
    data = pd.read_csv(data_dir / "senate_election_night.csv")
    ours = assert_near_scikit_learn(data.probwin_outcome, data.probwin)
    assert ours.at(0.5).to_numpy().tolist() == [[8247, 860], [870, 8252]]


def test_california_housing(data_dir):
    parts = (pd.read_csv(data_dir / f"california_{part}.csv") for part in ("predictions", "labels"))
    data = pd.merge(*parts, on="id")
    ours = assert_near_scikit_learn(data.clf_target, data.y_pred_proba)
    assert ours.at(0.8).to_numpy().tolist() == [[3901, 16], [3370, 945]]


@pytest.mark.parametrize(("centre", "mirrored"), [(-8, False), (-16, False), (-8, True)])
def test_a_million_events_with_rare_positives_crowded_at_one_end(centre, mirrored):
    random = np.random.default_rng(0)
    true = random.random(1_000_000) < 0.001
    scores = expit(random.normal(centre + 3 * true, 1.3))
    assert_near_scikit_learn(*((~true, 1 - scores) if mirrored else (true, scores)))


crowded = st.sampled_from([0.0, 0.3, 0.5, 1.0]).flatmap(
    lambda centre: st.floats(max(centre - 1e-3, 0), min(centre + 1e-3, 1))
)


@pytest.mark.parametrize(
    ("scale", "score"),
    [("probability", st.floats(0, 1) | crowded), ("logit", st.floats(allow_nan=False) | crowded)],
)
@given(data=st.data())
def test_the_auc_bound_always_holds(scale, score, data):
    side = st.lists(st.tuples(score, st.floats(1e-3, 1e3)), min_size=1, max_size=12)
    positives, negatives = data.draw(side), data.draw(side)
    pairs = [(v * w, (p > n) + (p == n) / 2) for p, v in positives for n, w in negatives]
    exact = sum(weight * won for weight, won in pairs) / sum(weight for weight, _ in pairs)
    true = [1] * len(positives) + [0] * len(negatives)
    ours = histogram(true, *zip(*positives, *negatives, strict=True), scale=scale)
    assert abs(ours.roc_auc() - exact) <= ours.roc_auc_bound()


def test_the_bound_is_nothing_where_ties_are_real():
    assert histogram([0, 1, 0, 1], [0.0, 0.0, 1.0, 1.0]).roc_auc_bound() < 1e-11


@pytest.mark.parametrize("spread", [1e-6, 1, 1e3, 1e9])
def test_logits_of_any_size_are_resolved(spread):
    true, _, _ = events(20_000)
    scores = np.random.default_rng(1).normal(true, 1) * spread
    ours = histogram(true, scores, scale="logit")
    assert ours.roc_auc() == pytest.approx(metrics.roc_auc_score(true, scores), abs=1e-4)


def test_losses_of_logits_are_those_of_their_probabilities(kernels):
    true, scores, w = events(300)
    scores = np.append(scores[:-4] * 20 - 10, [-np.inf, np.inf, 800, -800])
    ours, p = histogram(true, scores, w, scale="logit"), expit(scores)
    assert ours.log_loss() == pytest.approx(metrics.log_loss(true, p, sample_weight=w))
    assert ours.brier() == pytest.approx(metrics.brier_score_loss(true, p, sample_weight=w))


def test_curves_match_scikit_learn():
    true, scores, w = events(2000)
    scores = (np.floor(scores * 100) * 10 + 5) / 1000
    ours = histogram(true, scores, w)
    for name in ("roc_curve", "precision_recall_curve"):
        theirs = getattr(metrics, name)(true, scores, sample_weight=w, drop_intermediate=False)
        for our_part, their_part in zip(getattr(ours, name)(), theirs, strict=True):
            np.testing.assert_allclose(our_part, their_part, atol=1e-12)
    theirs = calibration_curve(true, scores, n_bins=5)
    np.testing.assert_allclose(histogram(true, scores).calibration_curve(5)[:2], theirs)


def test_average_precision_of_a_named_positive_class():
    ours = histogram(["fraud", "ok", "ok", "fraud"], [0.9, 0.6, 0.1, 0.4], positive="fraud")
    assert ours.average_precision() == pytest.approx(5 / 6)
    assert ours.at(0.5).labels == ["fraud", "ok"]
    ours.update("unsure", 0.7)
    assert ours.at(0.5)["not fraud", "fraud"] == 2


def test_a_score_at_the_threshold_is_positive():
    assert histogram([1, 0, 1], [0.5, 0.5, 0.9]).at(0.5).to_numpy().tolist() == [[0, 1], [0, 2]]


def test_float32_is_compared_as_float64_singly_and_in_a_batch():
    single = ScoreHistogram()
    single.update(1, np.float32(0.7))
    assert single.at(0.7).fn() == histogram([1], np.float32([0.7])).at(0.7).fn() == 1


def test_small_logits_are_not_taken_for_probabilities():
    single = ScoreHistogram(scale="logit")
    for event in (1, 0.2), (1, 3), (0, -2):
        single.update(*event)
    assert values(single) == pytest.approx(
        values(histogram([1, 1, 0], [0.2, 3, -2], scale="logit"))
    )


@pytest.mark.parametrize(
    ("scale", "steps"), [("probability", (0, 1001)), ("logit", (-10000, 10001))]
)
def test_at_is_exact_for_thousandths_and_declared_thresholds(scale, steps):
    grid = np.append(np.arange(*steps) / 1000, 1 / 3)
    assert np.isin(grid, bins_for(scale, 1 / 3).edges).all()
    scores = np.concatenate([grid, np.nextafter(grid, 0.5)])
    ours = histogram(np.ones(len(scores)), scores, scale=scale, thresholds=[1 / 3])
    for threshold in [*grid[:: len(grid) // 20], *grid[-2:]]:
        matrix = ours.at(threshold)
        assert (matrix.exact, matrix.tp()) == (True, (scores >= threshold).sum())


def test_at_says_when_it_used_another_threshold():
    matrix = histogram([1, 0], [0.4002, 0.4009]).at(0.4007)
    assert (matrix.threshold, matrix.exact, matrix.fp()) == (0.401, False, 0)
    assert "At threshold 0.401, the nearest to 0.4007" in repr(matrix)
    assert (matrix + matrix).n == 4


@pytest.mark.parametrize("name", ["f1", "mcc", "macro_f1", "error_rate", "f2", "balanced_accuracy"])
@pytest.mark.parametrize("weighted", [False, True])
def test_no_threshold_beats_the_best(name, weighted):
    true, scores, w = events(40)
    scores, w = scores.round(2), w if weighted else None
    sign, reached = -1 if name == "error_rate" else 1, []
    for threshold in [*scores, 2]:
        cm = ConfusionMatrix()
        cm.update_many(true, scores >= threshold, w)
        reached.append(sign * cm.metric(name))
    ours = histogram(true, scores, w)
    assert sign * ours.at(ours.best_threshold(name)).metric(name) == pytest.approx(
        np.nanmax(reached)
    )


def test_thresholds_by_cost_limit_and_budget():
    ours = histogram(list("ynynnyn"), [0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3], positive="y")
    assert ours.best_threshold(costs={("y", "n"): 10, ("n", "y"): 1}) == 0.4
    assert ours.best_threshold(costs=[[0, 10], [1, 0]]) == 0.9
    assert ours.best_threshold("recall", at_most={"fpr": 0.5}) == 0.7
    assert ours.best_threshold("precision", at_least={"recall": 1}) == 0.4
    assert ours.best_threshold(budget=4) == 0.6
    with pytest.raises(InputError, match=r"no threshold gives recall >= 1 and fpr <= 0\.1"):
        ours.best_threshold(at_least={"recall": 1}, at_most={"fpr": 0.1})
    with pytest.raises(InputError, match="from 'n', 'y'"):
        ours.best_threshold(costs={(1, 0): 1})
    with pytest.raises(InputError, match="not a share"):
        ours.best_threshold(budget=0.05)


def test_flagging_nothing_can_be_best():
    ours = histogram([0, 0], [0.2, 1.0])
    assert ours.at(ours.best_threshold("accuracy")).accuracy() == 1


@pytest.mark.parametrize("window", [None, Last(150), Decay(40), Decay("1s")])
@pytest.mark.parametrize("weighted", [False, True])
def test_windows_match_a_plain_list_however_events_arrive(kernels, window, weighted):
    true, scores, w = events(400)
    w, age = w if weighted else np.ones(400), np.arange(400)[::-1]
    times = np.arange(400) * 0.25 if window == Decay("1s") else None
    ours = ScoreHistogram(window=window)
    for start in range(0, 400, 100):
        for i in range(start, start + 20):
            ours.update(true[i], scores[i], w[i], None if times is None else times[i])
        part = slice(start + 20, start + 100)
        ours.update_many(true[part], scores[part], w[part], None if times is None else times[part])
    if isinstance(window, Decay):
        w = w * 0.5 ** (age / (40 if times is None else 4))
    kept = slice(-150 if isinstance(window, Last) else 0, None)
    true, scores, w = true[kept], scores[kept], w[kept]
    assert ours.log_loss() == pytest.approx(metrics.log_loss(true, scores, sample_weight=w))
    assert values(ours) == pytest.approx(values(histogram(true, scores, w)))
    assert values(ours.snapshot()) == pytest.approx(values(ours))


def test_weights_that_have_faded_beyond_precision_give_no_value():
    ours = histogram([1, 0], [0.7, 0.2], t=[0, 0], window=Decay("1s"))
    ours.advance(900)
    assert ours.brier() == pytest.approx(0.065)
    ours.advance(1070)
    assert math.isnan(ours.brier())


def test_shards_add_up_to_the_whole():
    true, scores, _ = events(900)
    names = np.array(["no", "yes"])[true]
    parts = [histogram(names[i::3], scores[i::3], positive="yes") for i in range(3)]
    whole = histogram(names, scores, positive="yes")
    assert sum(parts).roc_auc() == whole.roc_auc()
    assert values(parts[2].merge(parts[0].snapshot() + parts[1])) == pytest.approx(values(whole))
    assert parts[0].n == 300


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (ScoreHistogram(scale="logit"), "scale='probability' with scale='logit'"),
        (ScoreHistogram(thresholds=0.12345), "thresholds"),
        (ScoreHistogram(window=Last(5)), "snapshots"),
        (ConfusionMatrix(), "ConfusionMatrix"),
    ],
    ids=["scale", "thresholds", "window", "kind"],
)
def test_unlike_states_do_not_merge(other, message):
    with pytest.raises(InputError, match=message):
        ScoreHistogram().merge(other)


@pytest.mark.parametrize("container", [list, np.array, pa.array, pd.Series, pl.Series])
def test_any_container_and_events_left_out(kernels, container):
    true, scores = container(["a", "b", "x", "a"] * 30), container([0.9, 0.2, 0.5, math.nan] * 30)
    ours = histogram(true, scores, positive="a", ignore="x", missing="skip")
    assert ours.tally == {"received": 120, "counted": 60, "ignored": 30, "missing": 30}
    assert (ours.roc_auc(), ours.at(0.5).tally) == (1, ours.tally)


@pytest.mark.parametrize(
    ("true", "score", "w", "message"),
    [
        (2, 0.5, 1, "the truth 2 is neither 0 nor 1"),
        ("1", 0.5, 1, "the truth '1' is neither 0 nor 1"),
        (None, 0.5, 1, "y_true.*missing"),
        (1, math.nan, 1, "y_score.*missing"),
        (1, 1.5, 1, "1.5 is not a probability.*logit"),
        (1, "0.5", 1, "not a number"),
        (1, 0.5, -1, "weight"),
    ],
)
def test_a_refused_event_or_batch_changes_nothing(true, score, w, message):
    ours = ScoreHistogram()
    ours.update(1, 0.3)
    before = ours.to_bytes()
    with pytest.raises(InputError, match=message):
        ours.update(true, score, w)
    with pytest.raises(InputError, match=message) as refusal:
        ours.update_many([0, true], [0.1, score], [1, w])
    assert "position 1" in str(refusal.value)
    assert ours.to_bytes() == before


def test_without_events_everything_is_undefined():
    empty = histogram([], [])
    assert all(math.isnan(empty.metric(name)) for name in NAMES)
    assert math.isnan(empty.best_threshold("f1"))
    assert (empty.at(0.5).n, len(empty.roc_curve().fpr)) == (0, 1)
    assert empty.metric("roc_auc", zero_division=0.5) == 0.5


def test_label_metrics_read_at_a_default_threshold_or_ask_for_one():
    monitor = Monitor(true="t", score="s", positive="y", threshold=0.4321)
    monitor.update_many({"t": ["y", "n", "y"], "s": [0.9, 0.4322, 0.432]})
    frozen = monitor.snapshot()
    assert (frozen.recall(), frozen.metric("f1"), frozen.roc_auc()) == (0.5, 0.5, 0.5)
    assert (frozen + frozen).to_numpy().tolist() == [[0, 2], [2, 2]]
    with pytest.raises(InputError, match="recall needs a threshold"):
        histogram([1], [0.5]).recall()


def test_concurrent_writers_and_a_reader_lose_nothing():
    ours = ScoreHistogram()

    def write():
        for _ in range(20):
            for _ in range(1000):
                ours.update(1, 0.75)
            ours.update_many([0] * 100, [0.25] * 100)

    writers = [threading.Thread(target=write) for _ in range(3)]
    for writer in writers:
        writer.start()
    while any(writer.is_alive() for writer in writers):
        assert ours.at(0.5).tn() % 100 == 0
    assert ours.at(0.5).to_numpy().tolist() == [[6000, 0], [0, 60_000]]
