"""Label sets, against scikit-learn."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from river.metrics.multioutput import MultiLabelConfusionMatrix
from scipy import sparse
from sklearn import metrics
from sklearn.preprocessing import MultiLabelBinarizer

from streamcm import MultilabelMatrix

AUDIOSET = Path(__file__).resolve().parents[2] / "shared" / "data" / "audioset_multilabel.jsonl"


def counted(true, predicted, weights=None):
    tags = MultilabelMatrix()
    tags.update_many(true, predicted, weights)
    return tags


@pytest.mark.parametrize(
    ("events", "labels", "weighted"),
    [(500_000, 20, False), (200_000, 1000, False), (200_000, 30_000, False), (200_000, 1000, True)],
)
def test_sparse_indicators(compare, events, labels, weighted):
    random = np.random.default_rng(0)

    def indicators(per_event):
        density = per_event / labels
        return sparse.random_array((events, labels), density=density, format="csr", rng=random) > 0

    shared = indicators(3)
    true, predicted = ((shared + indicators(1)).astype(np.int8) for _ in range(2))
    w = random.random(events) if weighted else None
    # The peer's least work: each label's matrix, without the per-event counts that ours keeps.
    compare(
        f"multilabel, sparse, {events:,} x {labels:,}" + ", weighted" * weighted,
        None if weighted else 2,
        lambda: counted(true, predicted, w).to_numpy(),
        {
            "scikit-learn": lambda: metrics.multilabel_confusion_matrix(
                true, predicted, sample_weight=w
            )
        },
        rounds=5,
    )


def test_one_event(compare):
    shared, *extra = (np.random.default_rng(0).random((3, 5000, 20)).T < [0.15, 0.05, 0.05]).T
    sides = [(shared | more).tolist() for more in extra]
    flags = [[dict(enumerate(row)) for row in side] for side in sides]
    sets = [[{label for label in row if row[label]} for row in side] for side in flags]

    def fed(counter, sides):
        for true, predicted in zip(*sides, strict=True):
            counter.update(true, predicted)
        return counter

    def river():
        by_label = fed(MultiLabelConfusionMatrix(), flags).data.values()
        return sum(cm.true_positives(True) for cm in by_label)

    def ours():
        return fed(MultilabelMatrix(), sets).to_numpy()[:, 1, 1].sum()

    compare("multilabel, one event of 20 labels", None, ours, {"river": river}, per=5000, rounds=3)


@pytest.mark.skipif(not AUDIOSET.exists(), reason="the real predictions are not in ../shared/data")
def test_audioset_from_arrow_lists(compare):
    table = pa.Table.from_pylist(list(map(json.loads, AUDIOSET.read_text().splitlines())))
    lists = table["y_true"].to_pylist(), table["y_pred"].to_pylist()
    binarizer = MultiLabelBinarizer(sparse_output=True).fit(lists[0] + lists[1])
    true, predicted = map(binarizer.transform, lists)
    averages = ("micro", "macro", "samples")

    def ours():
        tags = counted(table["y_true"], table["y_pred"])
        names = ["subset_accuracy", "hamming_loss", *(f"{average}_f1" for average in averages)]
        return list(map(tags.metric, names))

    def theirs():  # from indicators that are ready made
        f1 = [metrics.f1_score(true, predicted, average=a, zero_division=0) for a in averages]
        return [metrics.accuracy_score(true, predicted), metrics.hamming_loss(true, predicted), *f1]

    compare("multilabel, audioset from Arrow lists, 5 metrics", 2, ours, {"scikit-learn": theirs})
