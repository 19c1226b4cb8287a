"""Monitors of scores and of label sets, against scikit-learn, by every route."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn import metrics as sk
from sklearn.preprocessing import MultiLabelBinarizer

from streamcm import InputError, Monitor, MultilabelMatrix, ScoreHistogram, evaluate, load

AUDIOSET = Path(__file__).parents[3] / "shared" / "data" / "audioset_multilabel.jsonl"
HOURLY = {"true": "t", "time": "ts", "window": "1h", "by": "shop"}
ROUTES = ["events", "batches", "shards", "csv", "jsonl", "parquet"]
TAGS = ["a", "b", "c", "d"]


def rows_of(kind, count=600):
    rng, rows = np.random.default_rng(0), []
    for _ in range(count):
        row = {"ts": int(rng.integers(7200)), "shop": "xy"[rng.integers(2)], "w": rng.random() * 3}
        if kind == "sets":
            true = rng.random(4) < 0.35
            sides = true, true ^ (rng.random(4) < 0.2)
            row["t"], row["p"] = ([TAGS[i] for i in np.flatnonzero(side)] for side in sides)
        else:
            row["t"] = int(rng.random() < 0.4)
            logit = round(rng.normal(2 * row["t"] - 1, 1.2), 1)
            row["s"] = logit if kind == "logit" else round(float(1 / (1 + np.exp(-logit))), 3)
        rows.append(row)
    return rows


def counted(route, rows, folder, **settings):
    monitor, path = Monitor(**settings), folder / f"events.{route}"
    if route == "events":
        for row in rows:
            monitor.update(row)
    elif route == "batches":
        monitor.update_many(rows[:50])
        monitor.update_many(pa.Table.from_pylist(rows[50:]))
    elif route == "shards":
        for first in range(3):
            (shard := Monitor(**settings)).update_many(rows[first::3])
            monitor.merge(load(shard.to_bytes()))
    else:
        if route == "csv":
            lines = [rows[0], *(["" if v is None else v for v in row.values()] for row in rows)]
            path.write_text("".join(",".join(map(str, line)) + "\n" for line in lines))
        elif route == "jsonl":
            path.write_text("\n".join(map(json.dumps, rows)))
        else:
            pq.write_table(pa.Table.from_pylist(rows), path)
        monitor = evaluate(path, **settings)
    return load(monitor.to_bytes())


def columns_for(result, rows, *names):
    place = result["window_start"].hour, result["shop"]
    own = [row for row in rows if (row["ts"] // 3600, row["shop"]) == place]
    assert result["n"] == len(own)
    return ([row[name] for row in own] for name in names)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("scale", "weight", "curves"),
    [("probability", None, True), ("logit", "w", True), ("probability", "w", False)],
)
def test_scores_match_scikit_learn(route, scale, weight, curves, tmp_path, small_limits):
    rows = rows_of(scale)
    settings = {"score": "s", "threshold": 0.4, "scale": scale, "weight": weight, "curves": curves}
    gaps = [rows[0] | {"s": None}, rows[1] | {"t": None}]
    monitor = counted(route, rows + gaps, tmp_path, **HOURLY, **settings, unanswered="skip")
    assert monitor.tally["missing_prediction"] == monitor.tally["missing_label"] == 1
    names = ["recall", "mcc", *["roc_auc", "log_loss", "average_precision"] * curves]
    results = monitor.results(names).to_pylist()
    assert len(results) == 4
    for result in results:
        t, s, w = map(np.array, columns_for(result, rows, "t", "s", "w"))
        w, p = w if weight else None, 1 / (1 + np.exp(-s)) if scale == "logit" else s
        expected = [
            sk.recall_score(t, s >= 0.4, sample_weight=w),
            sk.matthews_corrcoef(t, s >= 0.4, sample_weight=w),
            sk.roc_auc_score(t, s, sample_weight=w),
            sk.log_loss(t, p, sample_weight=w),
            sk.average_precision_score(t, s, sample_weight=w),
        ]
        assert [result[name] for name in names] == pytest.approx(expected[: len(names)])


@pytest.mark.parametrize(
    ("yes", "no", "positive"), [("True", "false", None), ("1.0", "0", None), ("bad", "ok", "bad")]
)
def test_a_csv_may_spell_its_truths_and_scores_in_other_ways(tmp_path, yes, no, positive):
    path = tmp_path / "scores.csv"
    path.write_text(f"t;s\n{yes};0,9\n{no};0,6\n{yes};0,4\n{no};1e-1\nNA;0,2\n{no};\n")
    monitor = evaluate(path, true="t", score="s", threshold=0.5, positive=positive)
    assert monitor.results(["roc_auc", "recall"]).to_pylist() == [
        {"n": 5, "roc_auc": 0.75, "recall": 0.5, "unanswered": 1}
    ]
    assert (monitor.snapshot().roc_auc(), monitor.snapshot().recall()) == (0.75, 0.5)


def test_a_snapshot_of_scores_adds_to_a_histogram(tmp_path):
    rows, histogram = rows_of("probability"), ScoreHistogram()
    t, s = ([row[name] for row in rows] for name in "ts")
    histogram.update_many(t[300:], s[300:])
    snapshot = counted("csv", rows[:300], tmp_path, score="s", **HOURLY).snapshot()
    for total in (snapshot + histogram.snapshot(), histogram + snapshot):
        assert total.roc_auc() == pytest.approx(sk.roc_auc_score(t, s))


@pytest.mark.parametrize(
    ("settings", "query", "message"),
    [
        ({}, {"metrics": "recall"}, "needs threshold="),
        ({}, {"per_class": True}, "needs threshold="),
        ({"threshold": 0.5, "curves": False}, {"metrics": "roc_auc"}, "curves=False"),
        ({"threshold": 0.5}, {"metrics": "roc_auc", "per_class": True}, "both classes"),
    ],
)
def test_what_scores_cannot_answer_is_refused(settings, query, message):
    with pytest.raises(InputError, match=message):
        Monitor(true="t", score="s", **settings).results(**query)


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize(
    ("route", "multilabel"),
    [(r, m) for r in ROUTES for m in (True, "|") if (r, m) != ("csv", True)],
)
def test_label_sets_match_scikit_learn(route, multilabel, weight, tmp_path, small_limits):
    given = rows = rows_of("sets", 240)
    if multilabel == "|":
        given = [row | {name: "|".join(row[name]) for name in "tp"} for row in rows]
    settings = {"pred": "p", "multilabel": multilabel, "weight": weight}
    monitor = counted(route, given, tmp_path, **HOURLY, **settings)
    assert monitor.tally == {"received": 240, "counted": 240}
    names = ["subset_accuracy", "hamming_loss", "micro_f1", "macro_f1", "weighted_f1"]
    results = monitor.results(names).to_pylist()
    assert len(results) == 4
    for result in results:
        t, p, w = columns_for(result, rows, "t", "p", "w")
        t, p = map(MultiLabelBinarizer(classes=TAGS).fit_transform, (t, p))
        more = {"sample_weight": w if weight else None}
        expected = [sk.accuracy_score(t, p, **more), sk.hamming_loss(t, p, **more)]
        expected += [sk.f1_score(t, p, average=a, **more) for a in ("micro", "macro", "weighted")]
        assert [result[name] for name in names] == pytest.approx(expected)


def test_single_events_may_hold_the_labels_0_and_1():
    monitor, matrix = Monitor(true="t", pred="p", multilabel=True), MultilabelMatrix()
    for t, p in [([2], [2, 3, 4]), ([0, 1], [0, 1]), ([1], [0]), ([], [1])]:
        monitor.update({"t": t, "p": p})
        matrix.update(set(t), set(p))
    assert (monitor.snapshot().to_numpy() == matrix.to_numpy()).all()
    assert (monitor.snapshot() + matrix.snapshot()).n == 8


def test_a_row_that_is_no_set_is_refused_or_skipped_whole():
    rows = [{"t": ["a"], "p": ["a"]}, {"t": ["new"], "p": 0.5}, {"t": None, "p": ["other"]}]
    strict = Monitor(true="t", pred="p", multilabel=True)
    with pytest.raises(InputError, match=r"^[^\"]*column 'p'[^\"]*one value"):
        strict.update_many(rows)
    assert strict.tally["received"] == 0
    batch, single = (Monitor(true="t", pred="p", multilabel=True, bad_rows="skip") for _ in "12")
    batch.update_many(rows)
    for row in rows:
        single.update(row)
    for monitor in batch, single:
        assert monitor.tally == {"received": 3, "counted": 1, "bad_row": 1, "missing_label": 1}
        assert monitor.snapshot().labels == ["a"]


@pytest.mark.parametrize("separator", [",", "|"])
@pytest.mark.parametrize("printed", ["['a', 'b']", "[3, 7]", "[]", "{'a'}"])
def test_printed_lists_in_a_csv_are_not_taken_for_labels(tmp_path, printed, separator):
    (path := tmp_path / "tags.csv").write_text(f't,p\n"{printed}","{printed}"\n')
    with pytest.raises(InputError, match="printed list"):
        evaluate(path, true="t", pred="p", multilabel=separator)


@pytest.mark.skipif(not AUDIOSET.exists(), reason="the AudioSet predictions are not here")
def test_audioset_has_its_published_values():
    monitor = evaluate(AUDIOSET, true="y_true", pred="y_pred", multilabel=True)
    expected = [20_371, 0.03416622, 0.00540291, 0.40661286, 0.22096785, 0.35604054]
    assert list(monitor.results().to_pylist()[0].values()) == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("per_class", [False, True])
@pytest.mark.parametrize(
    ("kind", "settings", "names"),
    [
        ("probability", {"pred": "guess"}, "accuracy f1 macro_f1 mcc"),
        ("probability", {"score": "s", "threshold": 0.5}, "roc_auc ks ece log_loss recall f1"),
        (
            "sets",
            {"pred": "p", "multilabel": True},
            "subset_accuracy hamming_loss micro_f1 micro_fpr macro_f1 samples_f1",
        ),
    ],
)
def test_intervals_in_results_are_those_of_the_snapshots(kind, settings, names, per_class, weight):
    monitor = Monitor(true="t", by="shop", weight=weight, **settings)
    rows = [row | {"guess": int(row.get("s", 0) > 0.5)} for row in rows_of(kind, 300)]
    monitor.update_many(rows + [row | {"shop": "z"} for row in rows[:12]])
    for name in ["recall", "f1"] if per_class else names.split():
        for row in monitor.results(name, interval=0.9, per_class=per_class).to_pylist():
            snapshot, label = monitor.snapshot(where={"shop": row["shop"]}), row.get("label")
            interval = snapshot.interval(name, 0.9, **{"label": label} if per_class else {})
            found = row[f"{name}_low"], row[f"{name}_high"]
            assert found == pytest.approx(tuple(interval), nan_ok=True), (name, row)
            assert row[name] == pytest.approx(snapshot.metric(name, label), nan_ok=True)
            assert row["sparse"] == interval.sparse or np.isnan(row[name])


@pytest.mark.parametrize(
    "settings", [{"pred": "p"}, {"score": "s", "threshold": 0.5}, {"score": "s"}]
)
def test_a_join_says_what_each_row_still_waits_for(tmp_path, settings):
    rows = [(n, n % 2, 0.2 + n % 2 / 2, 1200 * n) for n in range(9)]
    lines = "".join(",".join(map(str, row)) + "\n" for row in rows)
    (tmp_path / "p.csv").write_text("id,p,s,ts\n" + lines)
    (tmp_path / "t.csv").write_text("id,t\n0,0\n1,1\n2,1\n3,1\n")
    columns = {"id": "id", "true": "t", "time": "ts", "window": "1h"}
    monitor = evaluate(tmp_path / "p.csv", truth=tmp_path / "t.csv", **columns, **settings)
    table = load(monitor.to_bytes()).results(interval=0.95).to_pydict()
    assert (table["n"], table["unlabelled"]) == ([3, 1, 0], [0, 2, 3])
    assert table["final"] == [True, False, False]
    by_class = [[], [(0, 1), (1, 1)], [(0, 2), (1, 1)]]
    assert table.get("unlabelled_by_class") == (None if settings == {"score": "s"} else by_class)
    assert monitor.results(cumulative=True)["unlabelled"].to_pylist() == [0, 2, 5]
    assert monitor.results(window=None)["unlabelled"].to_pylist() == [5]
