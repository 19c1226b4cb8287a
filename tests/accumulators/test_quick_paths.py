"""The shortcuts for weights, short batches, reverts and single rows give the plain answers."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn import metrics

from streamcm import ClassProbabilities, ConfusionMatrix, Decay, Last, MultilabelMatrix, load
from streamcm.errors import InputError
from streamcm.runtime import jit

TRUE, PREDICTED = np.random.default_rng(0).integers(5, size=(2, 12_000))
WEIGHTS = np.random.default_rng(1).random(12_000)


@pytest.fixture(autouse=True)
def with_kernels(monkeypatch):
    if jit.mode == "auto":
        monkeypatch.setattr(jit, "mode", "interpret")


def test_weighted_and_plain_batches_mix_and_a_bad_weight_counts_nothing():
    cm, weights = ConfusionMatrix(ignore=4), WEIGHTS[:600].copy()
    weights[200:400] = 1
    for start in 0, 200, 400:
        cm.update_many(*(column[start : start + 200] for column in (TRUE, PREDICTED, weights)))
    for bad in -1, np.nan, np.inf:
        with pytest.raises(InputError, match="weight"):
            cm.update_many(TRUE[:2], PREDICTED[:2], np.array([0.5, bad]))
    kept = TRUE[:600] != 4
    expected = metrics.confusion_matrix(TRUE[:600], PREDICTED[:600], sample_weight=weights * kept)
    np.testing.assert_allclose(cm.to_numpy(), expected)
    assert cm.tally == {"received": 600, "counted": kept.sum(), "ignored": 600 - kept.sum()}


def test_weights_of_one_are_no_weights():
    cm = ConfusionMatrix()
    for _ in range(2):
        cm.update_many(TRUE[:200], PREDICTED[:200], np.ones(200))
    assert (cm.n, cm.weighted) == (400, False)


@pytest.mark.parametrize("window", [None, Last(500), Decay(300), Decay(0.5)])
@pytest.mark.parametrize("container", [np.asarray, np.ndarray.tolist])
def test_short_batches_equal_one_long_batch(window, container):
    cm, whole = ConfusionMatrix(window=window), ConfusionMatrix(window=window)
    for start in range(0, 6000, 30):
        cm.update_many(*(container(column[start : start + 30]) for column in (TRUE, PREDICTED)))
    for refused in ([0, 1], [0]), ([0, 1], [0, None]), ([0, 1], [0, [1]]):
        with pytest.raises(InputError):
            cm.update_many(*refused)
    whole.update_many(TRUE[:6000], PREDICTED[:6000])
    assert (cm.n, cm.accuracy()) == (whole.n, pytest.approx(whole.accuracy()))
    np.testing.assert_allclose(cm.to_numpy(), whole.to_numpy(), atol=1e-12)


@pytest.mark.parametrize("weights", [np.ones(12_000), WEIGHTS])
def test_a_long_run_of_reverts_leaves_the_rest_and_then_refuses(weights):
    cm = ConfusionMatrix()
    events = list(zip(TRUE.tolist(), PREDICTED.tolist(), weights.tolist(), strict=True))
    for position, event in enumerate(events):
        cm.update(*event)
        if position >= 6000:
            cm.revert(*events[position - 6000])
    last = slice(6000, None)
    expected = metrics.confusion_matrix(TRUE[last], PREDICTED[last], sample_weight=weights[last])
    np.testing.assert_allclose(cm.to_numpy(), expected)
    for event in events[last]:
        cm.revert(*event)
    with pytest.raises(InputError, match="empty"):
        cm.revert(0, 0)
    assert (cm.n, cm.total_weight) == (0, 0)


def test_single_rows_of_probabilities_show_in_every_read():
    rows = np.random.default_rng(2).dirichlet(np.ones(5), 50)
    for read in (
        lambda p: p.tally,
        lambda p: load(p.to_bytes()).n,
        lambda p: p.top_k_accuracy(2),
        lambda p: p.predictions().n,
    ):
        single, whole = ClassProbabilities(range(5)), ClassProbabilities(range(5))
        for true, row in zip(TRUE[:50].tolist(), rows, strict=True):
            single.update(true, row)
        whole.update_many(TRUE[:50], rows)
        assert (single.n, read(single)) == (50, read(whole))


@pytest.mark.parametrize("density", [0.05, 0.6])
def test_weighted_indicators(density):
    true, predicted = np.random.default_rng(3).random((2, 60, 70)) < density
    tags, w = MultilabelMatrix(), WEIGHTS[:60]
    tags.update_many(sparse.csr_array(true), sparse.csr_array(predicted), w)
    expected = metrics.multilabel_confusion_matrix(true, predicted, sample_weight=w)
    np.testing.assert_allclose(tags.to_numpy(), expected, atol=1e-9)
    f1 = metrics.f1_score(true, predicted, average="samples", sample_weight=w, zero_division=0)
    assert tags.metric("samples_f1", zero_division=0) == pytest.approx(f1)


def test_a_large_batch_of_many_classes_carries_past_a_byte(monkeypatch):
    monkeypatch.setattr(jit, "mode", "compile")
    true, predicted = np.random.default_rng(4).zipf(1.5, (2, 1_100_000)) % 400
    true[1] = 401  # outside the range that a sample finds
    cm = ConfusionMatrix()
    cm.update_many(true, predicted)
    cm.update_many(true, predicted)
    assert cm.accuracy() == (true == predicted).mean()
    np.testing.assert_array_equal(cm.to_numpy(), 2 * metrics.confusion_matrix(true, predicted))


@pytest.mark.parametrize("container", [pa.array, pl.Series, lambda v: pd.Series(v, dtype="string")])
def test_short_columns_of_text_count_skip_and_refuse_as_lists_do(container):
    true, predicted = (column[:300].astype(str).tolist() for column in (TRUE, PREDICTED))
    true[250] = None
    cm, whole = (ConfusionMatrix(ignore="4", missing="skip", window=Last(100)) for _ in range(2))
    for start in range(0, 300, 20):
        cm.update_many(*(container(column[start : start + 20]) for column in (true, predicted)))
    with pytest.raises(InputError, match="differ in length"):
        cm.update_many(container(["0", "1"]), container(["0"]))
    whole.update_many(true, predicted)
    assert cm.to_arrow() == whole.to_arrow()
    assert cm.tally == whole.tally
