"""Batches of integers, against NumPy with no checks at all."""

import numpy as np
import pytest

from streamcm import ConfusionMatrix

pytestmark = pytest.mark.parametrize("classes", [2, 10, 1000])


def columns(events, classes):
    random = np.random.default_rng(0)
    true = random.integers(classes, size=events)
    return true, np.where(random.random(events) < 0.8, true, random.integers(classes, size=events))


def test_batches_of_1000(compare, classes):
    # A few batches in turn stay in the cache, as a model's fresh output does.
    true, predicted = (column.reshape(20, 1000) for column in columns(20_000, classes))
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
    compare(f"batch of 1,000 integers, {classes} classes", 1.5, ours, peers, per=len(batches))


def test_batch_of_10_million(compare, classes):
    true, predicted = columns(10_000_000, classes)

    def ours():
        cm = ConfusionMatrix()
        cm.update_many(true, predicted)
        return cm.accuracy()

    def bincount():
        counts = np.bincount(true * classes + predicted, minlength=classes * classes)
        return counts[:: classes + 1].sum() / len(true)

    compare(f"batch of 10M integers, {classes} classes", 4, ours, {"np.bincount": bincount})
