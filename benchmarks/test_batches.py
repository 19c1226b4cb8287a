"""Batches of integers, against NumPy with no checks at all."""

import numpy as np
import pytest

from streamcm import ConfusionMatrix

each_size = pytest.mark.parametrize("classes", [2, 10, 1000])


def columns(events, classes):
    random = np.random.default_rng(0)
    true = random.integers(classes, size=events)
    return true, np.where(random.random(events) < 0.8, true, random.integers(classes, size=events))


@each_size
@pytest.mark.parametrize("rows", [32, 1000])
def test_short_batches(compare, classes, rows):
    # A few batches in turn stay in the cache, as a model's fresh output does.
    true, predicted = (column.reshape(20, rows) for column in columns(20 * rows, classes))
    batches = list(zip(true, predicted, strict=True)) * 500

    def ours():
        cm = ConfusionMatrix()
        for true, predicted in batches:
            cm.update_many(true, predicted)
        return cm.accuracy()

    def add_at():
        counts = np.zeros(classes * classes, np.int64)
        for true, predicted in batches:
            np.add.at(counts, true * classes + predicted, 1)
        return counts[:: classes + 1].sum() / counts.sum()

    def bincount():
        counts = np.zeros(classes * classes, np.int64)
        for true, predicted in batches:
            counts += np.bincount(true * classes + predicted, minlength=len(counts))
        return counts[:: classes + 1].sum() / counts.sum()

    peers = {"np.add.at": add_at} | ({"np.bincount": bincount} if classes <= 10 else {})
    compare(f"batch of {rows:,} integers, {classes} classes", 2, ours, peers, per=len(batches))


def compare_with_bincount(compare, row, target, classes, true, predicted):
    def ours():
        cm = ConfusionMatrix()
        cm.update_many(true, predicted)
        return cm.accuracy()

    def bincount():
        counts = np.bincount(true * classes + predicted, minlength=classes * classes)
        return counts[:: classes + 1].sum() / len(true)

    compare(f"{row}, {classes} classes", target, ours, {"np.bincount": bincount})


@each_size
def test_batch_of_10_million(compare, classes):
    batch = columns(10_000_000, classes)
    compare_with_bincount(compare, "batch of 10M integers", 4, classes, *batch)


@pytest.mark.parametrize(("classes", "target"), [(13, 4.5), (800, 3.3)])
def test_batch_of_10_million_skewed(compare, classes, target):
    """Classes follow Zipf's law, in no order, so a few cells take most of the events."""
    random = np.random.default_rng(0)
    shares = random.permutation(1 / np.arange(1, classes + 1))
    true, other = random.choice(classes, (2, 10_000_000), p=shares / shares.sum())
    predicted = np.where(random.random(len(true)) < 0.8, true, other)
    compare_with_bincount(compare, "batch of 10M skewed integers", target, classes, true, predicted)
