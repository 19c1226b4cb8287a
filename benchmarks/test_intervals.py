"""Confidence intervals, against resampling the events."""

import numpy as np
from scipy.stats import bootstrap

from streamcm import ConfusionMatrix

RESAMPLES = 200  # scipy's default is 9,999, which would take it fifty times as long


def test_f1_interval(compare):
    random = np.random.default_rng(0)
    true = random.random(1_000_000) < 0.3
    predicted = true ^ (random.random(len(true)) < 0.1)

    def ours():
        matrix = ConfusionMatrix()
        matrix.update_many(true, predicted)
        return tuple(matrix.interval("f1"))

    def f1(ones):
        hits = np.count_nonzero(ones == 2)
        return 2 * hits / (np.count_nonzero(ones) + hits)

    def theirs():
        # One byte an event, one resample at a time to stay in cache, and no jackknife.
        ones = true.view(np.int8) + predicted.view(np.int8)
        options = {"method": "percentile", "vectorized": False, "batch": 1, "rng": 0}
        return tuple(bootstrap([ones], f1, n_resamples=RESAMPLES, **options).confidence_interval)

    def agree(our_ends, their_ends):
        np.testing.assert_allclose(our_ends, their_ends, atol=0.15 * np.ptp(our_ends))

    peers = {f"scipy, {RESAMPLES} resamples": theirs}
    compare("F1 interval, 1M events", 100, ours, peers, rounds=3, agree=agree)
