import math

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn import metrics

from streamcm import ClassProbabilities, InputError


def filled(labels, true, probabilities, w=None, **settings):
    result = ClassProbabilities(labels, **settings)
    result.update_many(true, probabilities, w)
    return result


def test_newsgroups(data_dir):
    table = pq.read_table(data_dir / "newsgroups20.parquet")
    ours = filled(sorted(set(table["y_true"].to_pylist())), table["y_true"], table)
    names = "accuracy", "macro_f1", "top_2_accuracy", "top_5_accuracy", "log_loss"
    expected = 0.92339352, 0.92220133, 0.96627722, 0.98592671, 0.71929301
    assert list(map(ours.metric, names)) == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("average", ["macro", "weighted", None])
def test_weighted_shards_match_scikit_learn(data_dir, average):
    data, labels = pd.read_csv(data_dir / "hpc_cv.csv"), ["F", "L", "M", "VF"]
    ours = sum(filled(labels, part.obs, part, part.weight) for _, part in data.groupby("Resample"))
    given, w = (data.obs, data[labels].to_numpy()), {"sample_weight": data.weight}
    auc = metrics.roc_auc_score(*given, multi_class="ovr", average=average, **w)
    assert ours.roc_auc(average=average) == pytest.approx(auc, abs=1e-4)
    assert ours.log_loss() == pytest.approx(metrics.log_loss(*given, **w))
    assert ours.top_k_accuracy(2) == pytest.approx(metrics.top_k_accuracy_score(*given, **w))
    assert ours.predictions().accuracy() == pytest.approx(0.70028224)


def test_ties_never_let_more_than_k_classes_in():
    ours = filled(range(4), [0, 1, 2, 3], np.full((4, 4), 0.25))
    assert [ours.top_k_accuracy(k) for k in (1, 2, 4, 9)] == [0.25, 0.5, 1, 1]


def test_a_nan_is_refused_or_tallied_and_never_the_maximum():
    batch = [0, 1], [[0.9, 0.1], [0.2, math.nan]]
    with pytest.raises(InputError, match=r"y_proba at position 1.*missing"):
        filled([0, 1], *batch)
    ours = filled([0, 1], *batch, missing="skip")
    assert ours.predictions().to_numpy().tolist() == [[1, 0], [0, 0]]
    assert ours.tally == {"received": 2, "counted": 1, "missing": 1}


@pytest.mark.parametrize("container", [dict, pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("prefix", ["", "p_"])
def test_named_columns_are_found_in_any_order(container, prefix):
    table = container({f"{prefix}b": [0.1, 0.8], "id": [7, 8], f"{prefix}a": [0.9, 0.2]})
    assert filled(["a", "b"], ["a", "b"], table).predictions().accuracy() == 1


def test_single_events_equal_a_batch():
    ours = ClassProbabilities(["a", "b", "c"])
    ours.update("a", [0.5, 0.25, 0.25])
    ours.update("c", {"c": 0.4, "b": 0.6}, w=2)
    batch = filled(["a", "b", "c"], ["a", "c"], [[0.5, 0.25, 0.25], [0, 0.6, 0.4]], [1, 2])
    assert ours.report() == batch.report()
    assert (ours.roc_auc("a"), ours.roc_auc()) == (1, 1)
    assert math.isnan(ours.roc_auc("b"))


@pytest.mark.parametrize(
    ("true", "row", "message"),
    [
        ("z", [0.5, 0.5], "'z' is not one of the declared"),
        ("a", [2.0, -1.0], "softmax"),
        ("a", [1, 1], "add up to 2"),
        ("a", [0.2, 0.3, 0.5], "a probability for each of"),
        ("a", ["x", 1], "not a number"),
    ],
)
def test_a_refused_batch_changes_nothing(true, row, message):
    ours = ClassProbabilities(["a", "b"])
    with pytest.raises(InputError, match=message):
        ours.update_many(["b", true], [[0.5, 0.5], row])
    with pytest.raises(InputError, match=message):
        ours.update(true, row)
    assert ours.tally["received"] == 0
    assert all(math.isnan(ours.metric(name)) for name in ("roc_auc", "log_loss", "top_1_accuracy"))


def test_a_snapshot_stays_as_it_was():
    ours = filled([0, 1], [1], [[0.2, 0.8]])
    frozen = ours.snapshot()
    ours.update(0, [0.2, 0.8])
    assert not any(hasattr(frozen, name) for name in ("update", "update_many", "merge"))
    assert (frozen.n, (frozen + ours).n) == (1, 3)
