"""Batches that bring thousands of integer classes, which join together."""

from collections import Counter

import numpy as np
import pytest

from streamcm import ConfusionMatrix, InputError
from streamcm.counting.codes import vocabulary

pytestmark = pytest.mark.usefixtures("kernels")


def cells(cm):
    return Counter(
        {(row["true"], row["predicted"]): row["count"] for row in cm.to_arrow().to_pylist()}
    )


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint64])
@pytest.mark.parametrize("ignore", [None, 7000])
def test_they_count_as_a_list_of_events_does(dtype, ignore):
    true, predicted = (np.random.default_rng(0).integers(12_000, size=(2, 20_000)) * 1000).astype(
        dtype
    )
    true[5] = 7000
    cm = ConfusionMatrix(ignore=ignore)
    cm.update(3000, 5)
    for part in slice(15_000), slice(15_000, None):
        cm.update_many(true[part], predicted[part])
    events = [(3000, 5), *zip(true.tolist(), predicted.tolist(), strict=True)]
    assert cells(cm) == Counter(event for event in events if event[0] != ignore)


def test_they_do_not_mix_with_text():
    integers = np.arange(100) * 10**6
    texts, numbers = ConfusionMatrix(), ConfusionMatrix()
    texts.update("a", "a")
    numbers.update_many(integers, integers)
    with pytest.raises(InputError, match="cannot be mixed"):
        texts.update_many(integers, integers)
    with pytest.raises(InputError, match="cannot be mixed"):
        numbers.update("a", "a")
    assert (texts.n, numbers.n) == (1, 100)


def test_the_first_class_past_the_limit_is_named_and_none_joins(monkeypatch):
    monkeypatch.setattr(vocabulary, "MOST_CLASSES", 150)
    integers = np.arange(200) * 10**6
    cm = ConfusionMatrix()
    with pytest.raises(InputError, match=r"y_pred.*\b50\b.*more classes than the limit"):
        cm.update_many(integers[:100], integers[100:])
    cm.update_many(integers[50:], integers[50:])
    assert list(cm.labels) == integers[50:].tolist()
