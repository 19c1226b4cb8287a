import hashlib
import math

import numpy as np
import pytest

from streamcm.counting.axes.bins import bins_for
from streamcm.counting.codes.vocabulary import MISSING
from streamcm.runtime import jit

SCALES = ["probability", "logit"]


@pytest.mark.parametrize("scale", SCALES)
def test_a_score_finds_the_same_bin_singly_and_in_a_batch(kernels, scale):
    bins = bins_for(scale, [1 / 3, 0.12345, 0.123451, 1e-30])
    edges = bins.edges[:: 9 if jit.mode == "interpret" else 1]
    any_bits = np.random.default_rng(0).integers(2**64, size=3000, dtype=np.uint64).view(float)
    with np.errstate(all="ignore"):
        beside = [np.nextafter(edges, side) for side in (-np.inf, np.inf)]
    scores = np.concatenate([edges, *beside, any_bits[any_bits == any_bits], [-0.0, 1, np.nan]])
    codes = np.empty(len(scores), np.int32)
    bins.codes(scores, codes)
    valid = (scores >= bins.low) & (scores <= bins.high)
    assert (codes[~valid] == MISSING).all()
    scores, codes = scores[valid], codes[valid]
    assert codes.tolist() == [bins.code(score) for score in scores.tolist()]
    assert (bins.edges[codes] <= scores).all()
    assert not (np.append(bins.edges, math.nan)[codes + 1] <= scores).any()


@pytest.mark.parametrize(
    ("scale", "digest"), [("probability", "d998f07bff31a257"), ("logit", "f24f9f45061b77eb")]
)
def test_the_edges_that_saved_states_rely_on_never_move(scale, digest):
    assert hashlib.sha256(bins_for(scale).edges.astype("<f8").tobytes()).hexdigest()[:16] == digest


def test_a_checked_column_tells_bad_scores_from_missing_ones():
    scores = bins_for().scores(["0.5", "NA", "high", "1.5"], text=True)
    assert scores.missing.tolist() == [False, True, False, False]
    assert scores.bad.tolist() == [False, False, True, True]
    assert "'high' is not a number" in scores.cause(2)
    assert "1.5 is not a probability" in scores.cause(3)
