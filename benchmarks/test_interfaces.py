"""Each way into an accumulator, beside the fastest thing that a user would otherwise write.

The NumPy peers are told the number of classes and check nothing. Most rows have no target.
"""

import pickle
import subprocess
import sys
from collections import Counter
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from river import metrics, utils
from sklearn.metrics import log_loss

import streamcm
from streamcm import ClassProbabilities, ConfusionMatrix, Decay, Last
from streamcm.runtime import jit

ROWS = {32: 32_000, 1000: 200_000, 1_000_000: 1_000_000}  # in all, by the size of a batch
CONTAINERS = {
    "list": np.ndarray.tolist,
    "NumPy": np.asarray,
    "Arrow": pa.array,
    "pandas": pd.Series,
    "Polars": pl.Series,
    "torch": lambda values: pytest.importorskip("torch").from_numpy(values),
}
each_size = pytest.mark.parametrize("size", ROWS)


@pytest.fixture
def show(compare, monkeypatch):
    monkeypatch.setattr(jit, "mode", "compile")  # as in a process that has run for a second
    return lambda row, *jobs, target=None, **more: compare(row, target, *jobs, rounds=5, **more)


def columns(rows, classes=10, shape="even"):
    random = np.random.default_rng(0)
    true, guess = random.integers(classes, size=(2, rows))
    if shape == "skewed":
        true, guess = (random.zipf(2, size=(2, rows)) - 1) % classes
    elif shape == "sorted":
        true.sort()
    return true, np.where(random.random(rows) < 0.8, true, guess)


def cut(size, *whole, container=np.asarray):
    starts = range(0, len(whole[0]), size)
    return [[container(column[start : start + size]) for column in whole] for start in starts]


def events(rows, classes=10):
    return list(zip(*(column.tolist() for column in columns(rows, classes)), strict=True))


def accuracy(batches, **settings):
    cm = ConfusionMatrix(**settings)
    for batch in batches:
        cm.update_many(*batch)
    return cm.accuracy()


def numpy_accuracy(batches, classes=10):
    sums = np.zeros(classes * classes)
    for true, predicted, *w in batches:
        cells = np.asarray(true) * classes + np.asarray(predicted)
        if len(sums) > len(cells):
            np.add.at(sums, cells, *w or [1.0])
        else:
            sums += np.bincount(cells, *w, minlength=len(sums))
    return sums[:: classes + 1].sum() / sums.sum()


def counter_accuracy(batches):
    cells = Counter()
    for batch in batches:
        cells.update(zip(*(b if type(b) is list else listed(b) for b in batch), strict=True))
    return sum(n for (true, predicted), n in cells.items() if true == predicted) / cells.total()


def listed(column):
    return column.to_pylist() if isinstance(column, pa.Array) else column.to_list()


def polars_accuracy(batches):
    parts = [pl.DataFrame({"t": t, "p": p}).group_by("t", "p").len() for t, p in batches]
    cells = pl.concat(parts).group_by("t", "p").sum()
    return cells.filter(pl.col("t") == pl.col("p"))["len"].sum() / cells["len"].sum()


@each_size
@pytest.mark.parametrize("container", CONTAINERS)
def test_integers(show, container, size):
    batches = cut(size, *columns(ROWS[size]), container=CONTAINERS[container])
    row, peers = f"{size:,} integers, {container}", {"NumPy": partial(numpy_accuracy, batches)}
    show(row, partial(accuracy, batches), peers, per=len(batches))


@each_size
@pytest.mark.parametrize(
    ("container", "prefix"),
    [*((c, "class") for c in ("list", "Arrow", "pandas", "Polars")), ("Arrow", "a/long/path" * 8)],
)
def test_text(show, container, prefix, size):
    names = np.array([f"{prefix} {code}" for code in range(10)], object)
    whole = (names[column] for column in columns(ROWS[size]))
    batches = cut(size, *whole, container=lambda part: CONTAINERS[container](part))
    if container == "Polars":
        batches = [[pl.Series(column.to_list()) for column in batch] for batch in batches]
    peers = {"Polars": partial(polars_accuracy, batches)} if size > 32 else {}
    peers |= {"Counter": partial(counter_accuracy, batches)} if size <= 1000 else {}
    row = f"{size:,} texts of {len(names[0])} bytes, {container}"
    show(row, partial(accuracy, batches), peers, per=len(batches))


@each_size
def test_weighted(show, size):
    batches = cut(size, *columns(ROWS[size]), np.random.default_rng(1).random(ROWS[size]))
    row, peers = f"{size:,} weighted integers", {"NumPy": partial(numpy_accuracy, batches)}
    show(row, partial(accuracy, batches), peers, per=len(batches))


@pytest.mark.parametrize("shape", ["even", "skewed", "sorted"])
@pytest.mark.parametrize("classes", [2, 100, 100_000])
def test_shapes(show, classes, shape):
    batches = [columns(1_000_000, classes, shape)]
    peers = {"Polars": partial(polars_accuracy, batches)}
    peers |= {"NumPy": partial(numpy_accuracy, batches, classes)} if classes <= 100 else {}
    show(f"1,000,000 integers, {classes:,} classes, {shape}", partial(accuracy, batches), peers)


@pytest.mark.parametrize("classes", [10, 1000])
@pytest.mark.parametrize("metric", ["accuracy", "macro_f1"])
def test_a_read_after_each_batch(show, metric, classes):
    batches = cut(1000, *columns(100_000, classes))

    def ours():
        cm = ConfusionMatrix()
        return [cm.update_many(*batch) or cm.metric(metric) for batch in batches]

    def numpy():
        counts, values = np.zeros((classes, classes), np.int64), []
        for true, predicted in batches:
            np.add.at(counts.ravel(), true * classes + predicted, 1)
            if metric == "accuracy":
                values.append(counts.trace() / counts.sum())
            else:
                sizes = counts.sum(axis=0) + counts.sum(axis=1)
                values.append((2 * counts.diagonal()[sizes > 0] / sizes[sizes > 0]).mean())
        return values

    row = f"1,000 integers, then {metric}, {classes:,} classes"
    show(row, ours, {"NumPy": numpy}, per=len(batches))


@pytest.mark.parametrize("size", [32, 1000])
def test_batches_into_last(show, size):
    batches = cut(size, *columns(32_000), container=np.asarray)

    def river():
        rolling = utils.Rolling(metrics.Accuracy, 10_000)
        for true, predicted in batches:
            for event in zip(true.tolist(), predicted.tolist(), strict=True):
                rolling.update(*event)
        return rolling.get()

    ours = partial(accuracy, batches, window=Last(10_000))
    show(f"{size:,} integers into Last(10000)", ours, {"river": river}, per=len(batches))


@pytest.mark.parametrize("size", [32, 1000])
def test_batches_into_decay(show, size):
    batches = cut(size, *columns(ROWS[size]))

    def numpy():
        sums = np.zeros(100)
        for true, predicted in batches:
            sums *= 0.5 ** (len(true) / 1000)
            ages = np.arange(len(true))[::-1]
            sums += np.bincount(true * 10 + predicted, np.exp2(-ages / 1000), 100)
        return sums[::11].sum() / sums.sum()

    ours = partial(accuracy, batches, window=Decay(1000))
    show(f"{size:,} integers into Decay(1000)", ours, {"NumPy": numpy}, per=len(batches))


def test_one_event_into_decay(show):
    pairs = events(30_000)

    def ours():
        cm = ConfusionMatrix(window=Decay(1000))
        for true, predicted in pairs:
            cm.update(true, predicted)
        return cm.accuracy()

    def river():  # it has no decay, so each event weighs more than the one before
        metric = metrics.Accuracy()
        for age, (true, predicted) in enumerate(pairs):
            metric.update(true, predicted, 2 ** (age / 1000))
        return metric.get()

    show("one event into Decay(1000)", ours, {"river": river}, per=len(pairs))


@pytest.mark.parametrize("apart", [1, 600])
def test_decay_by_time_read_after_each_event(show, apart):
    pairs = events(2000)

    def ours():
        cm = ConfusionMatrix(window=Decay("10m"))
        for step, (true, predicted) in enumerate(pairs):
            cm.update(true, predicted, t=1_700_000_000 + apart * step)
            value = cm.accuracy()
        return value

    def by_hand():  # which trusts every time
        right = total = 0.0
        for true, predicted in pairs:
            right = right * 0.5 ** (apart / 600) + (true == predicted)
            total = total * 0.5 ** (apart / 600) + 1
            value = right / total
        return value

    row = f"one event into Decay('10m'), {apart} s apart, then accuracy"
    show(row, ours, {"two sums": by_hand}, per=len(pairs))


@pytest.mark.parametrize("classes", [10, 1000])
def test_one_weighted_event(show, classes):
    pairs = events(50_000, classes)

    def run(new):
        cm = new()
        for true, predicted in pairs:
            cm.update(true, predicted, 0.5)
        return cm.total_true_positives

    row, river = f"one weighted event, {classes:,} classes", partial(run, metrics.ConfusionMatrix)
    show(row, partial(run, ConfusionMatrix), {"river": river}, per=len(pairs), target=2.3)


@pytest.mark.parametrize("read_each", [False, True])
@pytest.mark.parametrize("classes", [10, 1000])
@pytest.mark.parametrize("w", [1, 0.5])
def test_revert(show, w, classes, read_each):
    pairs = events(10_000, classes)

    def run(new, accuracy):
        cm = new()
        for true, predicted in pairs[:1000]:
            cm.update(true, predicted, w)
        for (true, predicted), (old_true, old_predicted) in zip(pairs[1000:], pairs, strict=False):
            cm.update(true, predicted, w)
            cm.revert(old_true, old_predicted, w)
            if read_each:
                accuracy(cm)
        return accuracy(cm)

    def river_accuracy(cm):
        return cm.total_true_positives / cm.total_weight

    row = f"one event and revert{', then accuracy' * read_each}, weight {w}, {classes:,} classes"
    ours = partial(run, ConfusionMatrix, ConfusionMatrix.accuracy)
    peers = {"river": partial(run, metrics.ConfusionMatrix, river_accuracy)}
    show(row, ours, peers, per=9000, target=2.5 if read_each else None)


def test_one_row_of_probabilities(show):
    true = columns(5000)[0].tolist()
    rows = np.random.default_rng(1).dirichlet(np.ones(10), len(true)).tolist()
    mappings = [dict(enumerate(row)) for row in rows]

    def run(new, read):
        metric = new()
        for event in zip(true, mappings, strict=True):
            metric.update(*event)
        return read(metric)

    ours = partial(run, partial(ClassProbabilities, labels=range(10)), ClassProbabilities.log_loss)
    peers = {"river, log loss alone": partial(run, metrics.CrossEntropy, metrics.CrossEntropy.get)}
    assert ours() == pytest.approx(log_loss(true, rows))
    show("one row of 10 probabilities", ours, peers, per=len(true))


@pytest.mark.parametrize("classes", [10, 1000])
def test_merge_of_1000_partials(show, classes):
    batches = cut(1000, *columns(1_000_000, classes))
    partials = [ConfusionMatrix() for _ in batches]
    for cm, batch in zip(partials, batches, strict=True):
        cm.update_many(*batch)
    counters = [Counter(zip(t.tolist(), p.tolist(), strict=True)) for t, p in batches]

    def ours():
        total = ConfusionMatrix()
        for cm in partials:
            total += cm
        return total.n

    def counter():  # like ours, and unlike arrays, it matches classes by value
        total = Counter()
        for cells in counters:
            total.update(cells)
        return total.total()

    show(f"merge of 1,000 partials, {classes:,} classes", ours, {"Counter": counter})


@pytest.mark.parametrize("classes", [10, 1000])
def test_save_and_load(show, classes):
    cm, river, batch = ConfusionMatrix(), metrics.ConfusionMatrix(), columns(200_000, classes)
    cm.update_many(*batch)
    for event in zip(*(column.tolist() for column in batch), strict=True):
        river.update(*event)
    peers = {"river, pickled": lambda: pickle.loads(pickle.dumps(river)).n_samples}
    show(f"save and load, {classes:,} classes", lambda: streamcm.load(cm.to_bytes()).n, peers)


COLUMNS = ("--true", "y_true", "--pred", "y_pred")
SCRIPT = """
import sys, pandas, sklearn.metrics
table = pandas.read_csv(sys.argv[1])
print(sklearn.metrics.classification_report(table["y_true"], table["y_pred"], digits=4))
"""


def test_command_from_a_cold_start(show, tmp_path):
    path, (true, predicted) = tmp_path / "predictions.csv", columns(10_000)
    pl.DataFrame({"y_true": true, "y_pred": predicted}).write_csv(path)

    def prints_accuracy(*arguments):
        output = subprocess.check_output([sys.executable, *arguments, path], text=True)
        assert f"{(true == predicted).mean():.4f}" in output
        return 0

    ours = partial(prints_accuracy, "-m", "streamcm", "evaluate", *COLUMNS)
    peers = {"pandas and scikit-learn": partial(prints_accuracy, "-c", SCRIPT)}
    show("a report of 10,000 rows from a cold start", ours, peers)
