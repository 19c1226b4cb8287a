"""ROC AUC, against libraries that keep every score and those that bin them."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from streamcm import ScoreHistogram
from streamcm.runtime import jit


def columns(events):
    random = np.random.default_rng(0)
    true = (random.random(events) < 0.1).astype(np.int64)
    return true, 1 / (1 + np.exp(-random.normal(2 * true - 3, 1.5)))


def within(tolerance):
    return lambda ours, theirs: np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance)


def auc_of(batches):
    scores = ScoreHistogram()
    for batch in batches:
        scores.update_many(*batch)
    return scores.roc_auc()


def torchmetrics_job(batches, thresholds=None):
    torch = pytest.importorskip("torch")
    classification = pytest.importorskip("torchmetrics.classification")
    tensors = [(torch.from_numpy(scores), torch.from_numpy(true)) for true, scores in batches]

    def job():
        metric = classification.BinaryAUROC(thresholds=thresholds, validate_args=False)
        for batch in tensors:
            metric.update(*batch)
        return metric.compute().item()

    return job


def test_10_million_against_scikit_learn(compare):
    batch = columns(10_000_000)
    peers = {"scikit-learn": lambda: roc_auc_score(*batch)}
    compare("AUC of 10M scores", 10, lambda: auc_of([batch]), peers, rounds=3, agree=within(1e-4))


def test_10_million_against_the_fastest(compare):
    rapidstats = pytest.importorskip("rapidstats.metrics")
    batch = columns(10_000_000)
    peers = {
        "rapidstats": lambda: rapidstats.roc_auc(*batch),
        "torchmetrics": torchmetrics_job([batch]),
    }
    compare("AUC of 10M scores", 2, lambda: auc_of([batch]), peers, rounds=5, agree=within(1e-4))


@pytest.mark.parametrize("size", [32, 1000])
def test_small_batches(compare, monkeypatch, size):
    monkeypatch.setattr(jit, "mode", "compile")  # as in a process that has run for a second
    batches = list(zip(*(part.reshape(-1, size) for part in columns(1000 * size)), strict=True))
    peers = {
        "torchmetrics": torchmetrics_job(batches),
        "torchmetrics, 200 bins": torchmetrics_job(batches, 200),
    }
    options = {"per": len(batches), "rounds": 3, "agree": within(1e-3)}
    compare(f"batch of {size:,} scores", None, lambda: auc_of(batches), peers, **options)


def test_single_events(compare):
    from river.metrics import ROCAUC

    events = list(zip(*(part.tolist() for part in columns(100_000)), strict=True))

    def job(new, read):
        metric = new()
        for true, score in events:
            metric.update(true, score)
        return read(metric)

    compare(
        "one score",
        None,
        lambda: job(ScoreHistogram, ScoreHistogram.roc_auc),
        {"river, 10 thresholds": lambda: job(ROCAUC, ROCAUC.get)},
        per=len(events),
        rounds=3,
        agree=within(0.05),  # river's own error
    )
