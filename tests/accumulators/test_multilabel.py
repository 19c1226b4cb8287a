import json
import math
import pickle
import threading

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn import metrics

from streamcm import ConfusionMatrix, InputError, MultilabelMatrix
from streamcm.counting.sets.label_sets import unpacked
from streamcm.inputs.set_columns import as_sets
from streamcm.metrics.multilabel import SetCounts, ask_of_sets

NAMES = list("abcdef")


def indicators(seed=0, events=120):
    random = np.random.default_rng(seed)
    true = random.random((events, len(NAMES))) < 0.25
    return true, true ^ (random.random(true.shape) < 0.2), random.random(events) * 3


def as_lists(grid):
    return [[name for name, is_set in zip(NAMES, row, strict=True) if is_set] for row in grid]


def counted(true, predicted, w=None, **settings):
    matrix = MultilabelMatrix(**settings)
    matrix.update_many(true, predicted, w)
    return matrix


def state(matrix):
    return matrix.labels, matrix.to_numpy().tolist(), matrix.tally, repr(matrix)


def test_the_small_example():
    tags = counted([{"a", "c"}, {"b"}], [{"a"}, {"b"}])
    assert (tags.metric("subset_accuracy"), tags.metric("micro_f1")) == (0.5, 0.8)
    assert tags["c"].tolist() == [[1, 0], [1, 0]]
    assert tags["unseen"].tolist() == [[2, 0], [0, 0]]
    assert tags.metric("recall", label="c") == 0
    assert tags.per_class("tp").to_pydict() == {
        "label": ["a", "b", "c"],
        "support": [1, 1, 1],
        "tp": [1, 1, 0],
    }


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("zero_division", [None, 1])
def test_values_are_scikit_learns(kernels, weighted, zero_division):
    true, predicted, weights = indicators()
    options = {"sample_weight": weights if weighted else None}
    tags = counted(true, predicted, options["sample_weight"])
    expected = metrics.multilabel_confusion_matrix(true, predicted, **options)
    np.testing.assert_allclose(tags.to_numpy(), expected)
    values = {
        "subset_accuracy": metrics.accuracy_score(true, predicted, **options),
        "hamming_loss": metrics.hamming_loss(true, predicted, **options),
    }
    for average in "micro", "macro", "weighted", "samples":
        options |= {"average": average, "zero_division": zero_division or 0}
        for name in "precision", "recall", "f1", "jaccard":
            score = getattr(metrics, f"{name}_score")
            values[f"{average}_{name}"] = score(true, predicted, **options)
        values[f"{average}_f2"] = metrics.fbeta_score(true, predicted, beta=2, **options)
    found = {name: tags.metric(name, zero_division=zero_division) for name in values}
    assert found == pytest.approx(values, rel=1e-12)


def test_specificity_of_each_event_counts_the_labels_that_it_lacks():
    true, predicted, _ = indicators()
    expected = metrics.recall_score(~true, ~predicted, average="samples", zero_division=0)
    assert counted(true, predicted).metric("samples_specificity") == pytest.approx(expected)


def test_audioset(data_dir):
    rows = list(map(json.loads, (data_dir / "audioset_multilabel.jsonl").read_text().splitlines()))
    table = pa.Table.from_pylist(rows)
    tags = counted(table["y_true"], table["y_pred"])
    assert (tags.n, len(tags.labels)) == (20_371, 527)
    expected = {
        "subset_accuracy": 0.03416622,
        "hamming_loss": 0.00540291,
        "micro_f1": 0.40661286,
        "macro_f1": 0.22096785,
        "samples_f1": 0.35604054,
    }
    assert {name: tags.metric(name) for name in expected} == pytest.approx(expected, abs=5e-9)
    assert "The worst 10 of 527 labels" in tags.report()


CONTAINERS = {
    "sets": lambda grid: list(map(set, as_lists(grid))),
    "repeated labels": lambda grid: [row + row[::-1] for row in as_lists(grid)],
    "dicts": lambda grid: [dict(zip(NAMES, row, strict=True)) for row in grid],
    "arrow, sliced": lambda grid: pa.array([["z"], *as_lists(grid)])[1:],
    "arrow, chunked": lambda grid: pa.chunked_array([as_lists(grid[:7]), as_lists(grid[7:])]),
    "arrow views": lambda grid: pa.array(as_lists(grid), pa.list_view(pa.string())),
    "pandas arrays": lambda grid: pa.array(as_lists(grid)).to_pandas(),
    "pandas arrow": lambda grid: pd.Series(
        as_lists(grid), dtype=pd.ArrowDtype(pa.list_(pa.utf8()))
    ),
    "polars": lambda grid: pl.Series(as_lists(grid)),
    "polars categories": lambda grid: pl.Series(as_lists(grid), dtype=pl.List(pl.Categorical)),
    "pandas frame": lambda grid: pd.DataFrame(grid, columns=NAMES)[NAMES[::-1]],
    "nullable frame": lambda grid: pd.DataFrame(grid, columns=NAMES).astype("boolean"),
    "polars frame": lambda grid: pl.DataFrame(grid, schema=NAMES),
    "arrow table": lambda grid: pa.table(dict(zip(NAMES, grid.T, strict=True))),
    "floats": lambda grid: np.asfortranarray(grid, float),
    "csr": sparse.csr_matrix,
    "coo": sparse.coo_array,
    "stored zeros": lambda grid: sparse.csr_array(np.ones(grid.shape)).multiply(grid),
}


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_every_container_gives_the_counts_of_single_events(kernels, container):
    true, predicted, _ = indicators()
    singly = MultilabelMatrix(labels=NAMES)
    for event in zip(as_lists(true), CONTAINERS["dicts"](predicted), strict=True):
        singly.update(*event)
    for other in container(predicted), as_lists(predicted):
        assert state(counted(container(true), other, labels=NAMES)) == state(singly)


def test_any_split_merges_to_the_same_values():
    true, predicted, weights = indicators()
    whole = counted(as_lists(true), as_lists(predicted), weights)
    parts = [MultilabelMatrix() for _ in range(4)]
    for place, event in enumerate(zip(as_lists(true), as_lists(predicted), weights, strict=True)):
        parts[place % 4].update(*event)
    before = state(parts[1])
    total = sum(pickle.loads(pickle.dumps(part)) for part in parts[::-1])
    for merged in total, parts[0].merge(parts[1].snapshot() + parts[2]).merge(parts[3]):
        np.testing.assert_allclose(merged.to_numpy(), whole.to_numpy())
        assert repr(merged) == repr(whole)
    assert state(parts[1]) == before


def test_a_snapshot_stays_as_it_was():
    tags = counted([{"a"}], [{"a"}])
    frozen = tags.snapshot()
    tags.update({"b"}, set())
    assert (frozen.n, frozen.labels, tags.merge(tags).n) == (1, ["a"], 4)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (MultilabelMatrix(labels=["a"]), "unlike settings"),
        (ConfusionMatrix(), "with a ConfusionMatrix"),
        (counted([{1}], [{2}]), "cannot be mixed"),
    ],
)
def test_a_refused_merge_changes_nothing(other, message):
    tags = counted([{"a"}], [{"a"}])
    before = state(tags)
    with pytest.raises(InputError, match=message):
        tags.merge(other)
    assert state(tags) == before


def test_a_label_that_never_occurs_counts_in_hamming_loss_but_joins_no_average():
    for tags in (
        counted(np.array([[1, 1, 0, 0]]), np.array([[1, 0, 0, 0]])),
        counted([{"a", "b"}], [{"a"}], labels=list("abcd")),
        counted([{"a": True, "b": True, "c": False}], [{"a": True, "d": False}]),
    ):
        copy = pickle.loads(pickle.dumps(tags + tags))
        assert (copy.metric("hamming_loss"), copy.metric("macro_f1")) == (0.25, 0.5)


def test_nothing_is_defined_without_events_and_empty_sets_match():
    tags = MultilabelMatrix()
    tags.update_many([], [])
    for name in "subset_accuracy", "hamming_loss", "macro_f1", "samples_f1":
        assert math.isnan(tags.metric(name))
    assert tags.report() == "MultilabelMatrix: 0 events, 0 labels"
    tags.update_many([set(), []], [[], []])
    assert (tags.metric("subset_accuracy"), tags.to_numpy().shape) == (1, (0, 2, 2))


def test_weights_leave_no_residue_in_true_negatives():
    weights = np.random.default_rng(1).random(50)
    tags = counted([{"a"}] * 50, [{"a"}, {"b"}, {"a", "c"}, set(), {"c"}] * 10, weights)
    assert math.isnan(tags.metric("specificity", label="a"))


@pytest.mark.parametrize(
    ("true", "predicted", "message"),
    [
        ([{"new"}, "a,b"], [{"a"}, {"a"}], "y_true at position 1: 'a,b' is one value"),
        ([{"new"}, {"a"}], [{"a", "b"}, {1}], "y_pred at position 1: .*cannot be mixed"),
        ([{"new"}, None], [{"a"}, {"a"}], "y_true at position 1: a missing value"),
        ([["new"], ["a"]], pa.array([["a"], ["a", None]]), "y_pred at position 1: a missing"),
        ([{"new"}], [{"a": 0.7}], "threshold"),
        ([{"new"}], [[["a"]]], "cannot be a class"),
        ([{"new"}], [{"a"}, {"a"}], "differ in length"),
        (np.eye(2), np.array([[1, 0], [0.3, 0]]), "y_pred at position 1: found 0.3"),
        (np.eye(2), np.ones((2, 3)), "2 columns, but y_pred has 3"),
        (np.eye(2), np.eye(2), "see labels="),
        (np.array([["a"]]), [{"a"}], "tolist"),
        (pd.DataFrame([[1, 1]], columns=["x", "x"]), [{"a"}], "same name"),
    ],
)
def test_a_refused_batch_changes_nothing(true, predicted, message):
    tags = counted([{"a"}], [{"a"}])
    before = state(tags)
    with pytest.raises(InputError, match=message):
        tags.update_many(true, predicted)
    assert state(tags) == before
    tags.update_many([{"z"}], [{"new"}])
    assert (tags.labels, tags["new"][0, 1]) == (["a", "new", "z"], 1)


@pytest.mark.parametrize(
    "event", [({"a"}, "a"), ({"a"}, None), ({"a"}, {1}), ({"a"}, {"a": 2}), ({"a"}, {"a"}, -1)]
)
def test_a_refused_event_changes_nothing(event):
    tags = MultilabelMatrix()
    with pytest.raises(InputError):
        tags.update(*event)
    tags.update({1}, {2})
    assert (tags.n, tags.labels) == (1, [1, 2])


@pytest.mark.parametrize("rows", [[[1, 0, 1], [0, 0, 1]], [[False, True], [True, False]]])
def test_lists_that_could_be_indicator_rows_are_refused(rows):
    for container in list, pa.array, pl.Series:
        with pytest.raises(InputError, match="could be indicator rows"):
            counted(container(rows), container(rows))
    for row in rows[0], np.array(rows[0]):
        with pytest.raises(InputError, match="could be indicator rows"):
            MultilabelMatrix().update(row, row)
    assert counted(list(map(set, rows)), list(map(set, rows))).labels == [0, 1]


def test_lists_of_0_and_1_are_labels_where_they_cannot_be_indicator_rows():
    tags = counted([[0, 1], [2]], [[0, 1], [1]])
    tags.update([0, 1], [1, 0])
    assert tags.metric("subset_accuracy") == 2 / 3


@pytest.mark.parametrize(
    "true",
    [
        [{0}, None, {1, None}, {1: None}],
        pd.Series([[0], np.nan, [1, np.nan], pd.NA]),
        pa.array([[0], None, [1, None], None]),
        np.array([[1], [np.nan], [np.nan], [np.nan]]),
    ],
)
def test_skipped_events_are_tallied_and_bring_no_labels(true):
    predicted = [{0}, {7}, {8}, {9: False}]
    tags = counted(true, predicted, [2, 1, 1, 1], missing="skip")
    tags.update(None, {6})
    assert tags.tally == {"received": 5, "counted": 1, "missing": 4}
    assert (tags.labels, tags.total_weight) == ([0], 2)
    assert "left out: 4 missing" in repr(tags)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("accuracy", {}, "subset_accuracy"),
        ("f1", {}, "'micro_f1'"),
        ("samples_f1", {"average": "macro"}, "contradicts"),
        ("hamming_loss", {"label": "a"}, "takes no label="),
        ("f1", {"label": "z"}, "not one of the declared"),
    ],
)
def test_a_question_without_an_answer_says_why(name, options, message):
    with pytest.raises(InputError, match=message):
        MultilabelMatrix(labels=["a"]).metric(name, **options)


def test_many_groups_are_measured_at_once():
    true, predicted, _ = indicators()
    group_of = np.arange(len(true)) % 3
    sets = MultilabelMatrix()._table.kind.sets
    cells = sets.many(as_sets(true, "y_true"), as_sets(predicted, "y_pred"))
    codes = np.vstack([cells.spread(group_of), cells.codes])
    (groups, rows, columns), n = np.unique(codes[:, codes.min(0) >= 0], axis=1, return_counts=True)
    triples = unpacked(np.array(sets.columns.values)[columns])
    counts = SetCounts(groups, rows, triples, n, n, len(NAMES), np.zeros(len(n), bool))
    each = [counted(true[group_of == g], predicted[group_of == g]) for g in range(3)]
    for name in "subset_accuracy", "hamming_loss", "macro_npv", "micro_f1", "samples_f1":
        assert counts.answer(ask_of_sets(name)) == pytest.approx([m.metric(name) for m in each])


def test_threads_lose_no_count():
    tags, seen = MultilabelMatrix(), []

    def work(own):
        for _ in range(60):
            tags.update({"all", own}, {"all"})
            tags.update_many([{"all", own}], [{"all"}])
            seen.append(tags.metric("micro_recall"))

    threads = [threading.Thread(target=work, args=(own,)) for own in "abcd"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (tags.n, tags["a"][1, 0], set(seen)) == (480, 120, {0.5})


def test_the_report_shows_each_label_as_visible_text():
    lines = counted([{"a\x1b[2J", "b"}], [{"b"}]).report(digits=2).splitlines()
    rows = [line.split() for line in lines]
    assert ["a\\x1b[2J", "undefined", "0.00", "0.00", "0", "0", "1", "0"] in rows
    assert ["samples", "1.00", "0.50", "0.67"] in rows


def test_large_indicators_with_crowded_events_are_counted_across_threads(monkeypatch):
    monkeypatch.setenv("STREAMCM_THREADS", "2")
    random = np.random.default_rng(0)
    true, predicted = map(
        sparse.csr_array, random.random((2, 70_000, 24)) < random.random((70_000, 1))
    )
    tags = counted(true, predicted)
    assert (tags.to_numpy() == metrics.multilabel_confusion_matrix(true, predicted)).all()
    expected = metrics.f1_score(true, predicted, average="samples", zero_division=0)
    assert tags.metric("samples_f1") == pytest.approx(expected)
    tags.update({23, 24}, {0})
    assert (tags.labels, tags[24][1, 0]) == (list(range(25)), 1)


def test_micro_averages_count_an_absent_label_as_true_negatives():
    tags = MultilabelMatrix(labels=["a", "b", "c"])
    tags.update({"a"}, {"a", "b"})
    assert tags.metric("micro_fpr") == 0.5
