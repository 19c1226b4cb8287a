"""Values that are easy to get wrong, each by single events, by a batch and by a merge."""

from math import inf, isnan, nan

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pytest import approx  # noqa: PT013

from streamcm import ConfusionMatrix, Decay, InputError, Last


@pytest.fixture(params=["events", "lists", "arrays", "merge"])
def count(request):
    def counted(true, predicted, w=None, t=None, **settings):
        cm = ConfusionMatrix(**settings)
        columns = list(true), list(predicted), w, t
        if request.param == "lists" or (request.param == "merge" and isinstance(cm.window, Last)):
            cm.update_many(*columns)
        elif request.param == "arrays":
            cm.update_many(*(column and np.array(column) for column in columns))
        else:
            size = len(true)
            for event in zip(true, predicted, w or [1] * size, t or [None] * size, strict=True):
                part = cm if request.param == "events" else ConfusionMatrix(**settings)
                part.update(*event)
                cm = cm if part is cm else part + cm
        return cm

    return counted


def test_the_textbook_example(count):
    cm = count([0, 1, 0, 1, 1, 0, 0, 1, 1, 1], [0, 1, 0, 1, 0, 1, 0, 0, 1, 1])
    assert cm.to_numpy().tolist() == [[3, 1], [2, 4]]
    expected = {"tn": 3, "fp": 1, "fn": 2, "tp": 4, "accuracy": 0.7, "error_rate": 0.3}
    expected |= {"precision": 0.8, "recall": 2 / 3, "specificity": 0.75, "f1": 8 / 11}
    expected |= {"type_i_error": 0.25, "type_ii_error": 1 / 3}
    assert {name: getattr(cm, name)() for name in expected} == approx(expected)
    assert cm.f1(average="weighted") == approx(0.6 * 8 / 11 + 0.4 * 2 / 3)
    assert cm.to_numpy("true") == approx(np.array([[3 / 4, 1 / 4], [1 / 3, 2 / 3]]))
    assert cm.cost({(1, 0): 10, (0, 1): 1}) == cm.cost([[0, 1], [10, 0]]) == 21
    assert cm.most_confused() == [(1, 0, 2), (0, 1, 1)]
    assert cm.worst_classes(1) == [(0, approx(2 / 3), 4)]
    assert cm.per_class("recall")["recall"].to_pylist() == approx([0.75, 2 / 3])
    assert cm.to_arrow().to_pylist()[2] == {"true": 1, "predicted": 0, "count": 2}


def test_both_binary_classes_exist_when_one_was_seen(count):
    cm = count([0, 0, 0], [0, 0, 0])
    assert (cm.to_numpy().tolist(), cm.accuracy()) == ([[3, 0], [0, 0]], 1)
    assert isnan(cm.mcc())
    assert isnan(cm.kappa())


def test_f1_is_defined_where_precision_is_not(count):
    cm = count([0, 1, 0, 0], [0, 0, 0, 0])
    assert isnan(cm.precision())
    assert (cm.recall(), cm.f1(), cm.precision(zero_division=1)) == (0, 0, 1)


@pytest.mark.parametrize(
    ("true", "predicted", "settings", "expected"),
    [
        ("aabb", "aabb", {"labels": list("abcde")}, {"macro_f1": 1}),
        ("aabc", "aabb", {}, {"macro_f1": 5 / 9}),
        ("aaaab", "abbbb", {}, {"macro_f1": 0.4}),
        ([1, 1, 2, 2, 9], [1, 9, 2, 2, 1], {"ignore": 9}, {"macro_recall": 0.75, "accuracy": 0.75}),
        ([1, 2, 5, 5, 2], [2, 1, 5, 2, 2], {"labels": range(1, 6)}, {"quadratic_kappa": 0.56}),
        ("aabb", "abbb", {"w": [3, 1, 2, 2]}, {"kappa": 0.75, "accuracy": 0.875}),
        ([1, 1, 0, 0, 0], [1, 1, 1, 1, 0], {}, {"precision": 0.5}),
        ([0, 0, 0, 1, 1], [0, 1, 1, 1, 1], {}, {"precision": 0.5}),
        ([1, 1, 0, 0, 0], [1, 1, 1, 1, 0], {"positive": 0}, {"precision": 1, "recall": 1 / 3}),
    ],
)
def test_metric_values(count, true, predicted, settings, expected):
    cm = count(true, predicted, **settings)
    assert {name: cm.metric(name) for name in expected} == approx(expected)


@pytest.mark.parametrize(
    ("true", "predicted", "settings", "matrix"),
    [
        ("aabb", "abbb", {"w": [3, 1, 2, 2]}, [[3, 1], [0, 4]]),
        ([7, 4_000_000_000], [7, 7], {}, [[1, 0], [1, 0]]),
        ([1, 0, 1], [1.0, 0.0, 1.0], {}, [[1, 0], [0, 2]]),
        ([1, 0, 1], [True, False, True], {}, [[1, 0], [0, 2]]),
        ([1, nan, nan, 0], [1, 1, 0, 0], {"missing": "skip"}, [[1, 0], [0, 1]]),
        ([1, 1, 2, 2, 9], [1, 9, 2, 2, 1], {"ignore": 9}, [[1, 0, 1], [0, 2, 0], [0, 0, 0]]),
        ("abcb", "aacb", {}, [[1, 0, 0], [1, 1, 0], [0, 0, 1]]),
        ("cbab", "cbaa", {}, [[1, 0, 0], [1, 1, 0], [0, 0, 1]]),
        ("ab", "aa", {"labels": ["b", "a"]}, [[0, 1], [0, 1]]),
    ],
)
def test_matrices(count, true, predicted, settings, matrix):
    assert count(true, predicted, **settings).to_numpy().tolist() == matrix


@pytest.mark.parametrize(
    ("true", "predicted", "settings", "message"),
    [
        *(([1, 1], [1, 1], {"w": [2, w]}, "weight") for w in (-1, inf, nan, np.float32(inf))),
        (["1", "0"], [1, 0], {}, "text '[01]' and the number [01]"),
        ([1, nan, nan, 0], [1, 1, 0, 0], {}, "y_true.*missing"),
        ([1, 0], [1, 0.25], {}, "y_pred.*scores"),
        ([1, 2], [1, 3], {"labels": [1, 3]}, "2 is not one of the declared"),
        ([1], [1], {"t": [5]}, "decay by time"),
        ([1], [1], {"window": Decay("1s")}, "time"),
    ],
)
def test_bad_input_is_refused(count, true, predicted, settings, message):
    with pytest.raises(InputError, match=message):
        count(true, predicted, **settings)


def test_nothing_is_guessed(count):
    cm = count("ab", "ab")
    with pytest.raises(InputError, match=r"label=.*average="):
        cm.f1()
    with pytest.raises(InputError, match="labels="):
        cm.linear_kappa()


@pytest.mark.parametrize("start", [2**24, 2**31 - 1, 2**32 - 1, 2**53, 2**61])
def test_large_cells_stay_exact(count, start):
    cm = ConfusionMatrix.from_matrix([[start, 0], [0, 1]], labels=[0, 1])
    cm.update(0, 0)
    cm.update_many(np.zeros(1, int), np.zeros(1, int))
    cm += count([0], [0], labels=[0, 1])
    assert (cm[0, 0], cm.tn(), cm.n, cm.mcc()) == (start + 3, start + 3, start + 4, 1)


@pytest.mark.parametrize("unit", [10_000, 2**57])
def test_no_formula_overflows(unit):
    cm = ConfusionMatrix.from_matrix(np.array([[9, 1], [1, 9]]) * unit)
    assert (cm.mcc(), cm.kappa(), cm.f1()) == approx((0.8, 0.8, 0.9))
    wide = ConfusionMatrix.from_matrix(np.eye(20, dtype=int) * unit + 1)
    assert wide.specificity(average="micro") == approx(1 - 1 / (unit + 20))
    assert wide.tn(average="micro") == approx(20 * (19 * unit + 19 * 19))


def test_a_crosstab_is_read_by_its_labels():
    table = pd.crosstab(pd.Series(list("abc")), pd.Series(list("acc")))
    assert ConfusionMatrix.from_matrix(table).most_confused() == [("b", "c", 1)]


def test_expired_weights_leave_nothing_behind(count):
    cm = count("zzab", "aaab", [0.1, 0.2, 1, 1], window=Last(2))
    assert (cm.labels, cm.f1(average="macro"), cm["z", "a"]) == (["a", "b"], 1, 0)


def test_decay_by_time_survives_a_long_gap(count):
    cm = count([1, 1, 1], [1, 0, 1], t=[0, 1, 2], window=Decay("1s"))
    assert cm.accuracy() == approx(5 / 7)
    cm.update(1, 0, t=1102)
    assert (cm.accuracy(), cm.n, cm.total_weight) == (0, 4, 1)


def test_dictionaries_are_counted_by_value(kernels):
    parts = [pa.array(names).dictionary_encode() for names in (["cat", "dog"], ["dog", "emu"])]
    streamed, chunked = ConfusionMatrix(), ConfusionMatrix()
    for part in parts:
        streamed.update_many(part, part)
    chunked.update_many(pa.chunked_array(parts), ["cat", "dog", "dog", "emu"])
    assert (streamed + chunked).to_numpy().tolist() == np.diag([2, 4, 2]).tolist()
