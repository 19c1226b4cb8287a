import numpy as np
import pytest
from sklearn import metrics

from streamcm.counting.axes.bins import bins_for
from streamcm.metrics.catalog import SCORE_METRICS
from streamcm.metrics.score_cells import ScoreCells


def reference(name, true, scores, w):
    if name in ("roc_auc", "ks") and len(set(true)) < 2:
        return np.nan
    if name == "ks":
        fpr, tpr, _ = metrics.roc_curve(true, scores, sample_weight=w)
        return abs(tpr - fpr).max()
    if name == "ece":
        bands = np.minimum(np.rint(scores * 100).astype(int) // 10, 9)
        return abs(np.bincount(bands, w * (scores - true))).sum() / w.sum()
    if name == "average_precision" and not true.any():
        return np.nan
    options = {"labels": [False, True]} if name in ("log_loss", "brier") else {}
    function = {"log_loss": "log_loss", "brier": "brier_score_loss"}.get(name, f"{name}_score")
    return getattr(metrics, function)(true, scores, sample_weight=w, **options)


@pytest.mark.parametrize("name", SCORE_METRICS)
@pytest.mark.parametrize("weighted", [False, True])
def test_many_groups_at_once_give_each_group_its_own_value(name, weighted):
    random, bins = np.random.default_rng(1), bins_for()
    groups = np.repeat(np.arange(30), random.choice([1, 2, 5, 80], 30))
    scores = random.integers(101, size=len(groups)) / 100
    scores = scores[np.lexsort([scores, groups])]
    true = random.random(len(groups)) < 0.1 + 0.8 * scores
    # A light group must keep its digits beside a heavy one.
    w = random.random(len(groups)) * 1e30 ** (groups % 3 - 1) if weighted else np.ones_like(groups)
    codes = np.empty(len(groups), np.int32)
    bins.codes(scores, codes)
    cells = ScoreCells(bins.axis, groups, codes, true, w, bins.sums(scores, w))
    expected = [
        reference(name, true[own], scores[own], w[own] / w[own].max())
        for own in (groups == group for group in range(30))
    ]
    np.testing.assert_allclose(SCORE_METRICS[name].of_scores(cells), expected, atol=1e-12)
