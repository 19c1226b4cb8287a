"""Values that could pass for something else are refused by name."""

import numpy as np
import polars as pl
import pytest

from streamcm import ClassProbabilities, ConfusionMatrix, InputError, Monitor


def test_masked_probabilities_are_missing():
    rows = np.ma.array([[0.9, 0.1], [0.2, 0.8]], mask=[[1, 1], [0, 0]])
    probabilities = ClassProbabilities([0, 1], missing="skip")
    probabilities.update_many([0, 1], rows)
    for row in rows:
        probabilities.update(1, row)
    assert probabilities.tally == {"received": 4, "counted": 2, "missing": 2}


@pytest.mark.parametrize("unit", ["ns", "s"])
def test_a_duration_is_no_class(unit):
    with pytest.raises(InputError, match="cannot be a class"):
        ConfusionMatrix().update_many(np.array([1], f"m8[{unit}]"), [0])


def test_a_weight_in_text_is_named():
    with pytest.raises(InputError, match="the weight '2' is not a number"):
        ConfusionMatrix().update(7, 1, "2")


def test_a_lazy_frame_must_be_collected():
    with pytest.raises(InputError, match="collect"):
        Monitor(true="y", pred="p").update_many(pl.LazyFrame({"y": [1], "p": [1]}))
