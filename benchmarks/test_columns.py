"""Weights and text in each kind of column. These have no target."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from streamcm import ConfusionMatrix

ROWS, CLASSES = 1_000_000, 10
CODES = np.random.default_rng(0).integers(CLASSES, size=(2, ROWS))


def accuracy(*columns):
    cm = ConfusionMatrix()
    cm.update_many(*columns)
    return cm.accuracy()


def test_weights(compare):
    (true, predicted), w = CODES, np.random.default_rng(1).random(ROWS)

    def bincount():
        sums = np.bincount(true * CLASSES + predicted, w, CLASSES * CLASSES)
        return sums[:: CLASSES + 1].sum() / sums.sum()

    row, peers = "batch of 1M weighted integers", {"np.bincount": bincount}
    compare(row, None, lambda: accuracy(true, predicted, w), peers)


@pytest.mark.parametrize("container", [list, pa.array, pd.Series, pl.Series])
def test_text(compare, container):
    names = np.array([f"class {code}" for code in range(CLASSES)], object)
    true, predicted = map(container, names[CODES].tolist())

    def group_by():
        cells = pl.DataFrame({"t": true, "p": predicted}).group_by("t", "p").len()
        return cells.filter(pl.col("t") == pl.col("p"))["len"].sum() / ROWS

    row = f"batch of 1M texts, {type(true).__module__.partition('.')[0]} {type(true).__name__}"
    compare(row, None, lambda: accuracy(true, predicted), {"Polars": group_by})
