"""Class probabilities by window and slice: from Python, files, the command line and stores."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn import metrics

from streamcm import (
    ClassProbabilities,
    Drop,
    InputError,
    LateLabels,
    MixShift,
    Monitor,
    Store,
    evaluate,
    explain,
)
from streamcm.display.html_report import html_report
from tests.command import as_json, run

PETS = ["cat", "dog", "emu"]
COLUMNS = [f"p_{pet}" for pet in PETS]
NAMES = ["accuracy", "log_loss", "top_2_accuracy", "macro_roc_auc"]
SETTINGS = {"true": "y", "labels": PETS}


def frame(rows=300, skill=2.0, seed=0):
    random = np.random.default_rng(seed)
    true = random.integers(3, size=rows)
    chances = (
        np.array(
            [random.multinomial(61, random.dirichlet(1 + skill * np.eye(3)[t])) + 1 for t in true]
        )
        / 64
    )
    columns = {"id": range(rows), "y": np.array(PETS)[true], "shop": np.arange(rows) % 2}
    return pd.DataFrame(columns | dict(zip(COLUMNS, chances.T, strict=True)))


def expected(table):
    true, chances = table["y"], table[COLUMNS].to_numpy()
    return pytest.approx(
        [
            metrics.accuracy_score(true, np.array(PETS)[chances.argmax(axis=1)]),
            metrics.log_loss(true, chances),
            metrics.top_k_accuracy_score(true, chances, k=2),
            metrics.roc_auc_score(true, chances, multi_class="ovr"),
        ]
    )


def values(state):
    (row,) = state.results(NAMES, by=[]).to_pylist()
    return [row[name] for name in NAMES]


def with_lists(table):
    return table.assign(p=table[COLUMNS].to_numpy().tolist())


@pytest.mark.parametrize("names", [COLUMNS, COLUMNS[::-1]])
def test_columns_go_to_the_classes_that_they_name(names):
    monitor = Monitor(probabilities=names, **SETTINGS)
    monitor.update_many(frame())
    assert values(monitor) == expected(frame())


@pytest.mark.parametrize(
    "container",
    [
        lambda table: table,
        pa.Table.from_pandas,
        pl.from_pandas,
        lambda table: table.to_dict("records"),
        lambda table: {"y": table["y"], "p": table[COLUMNS].to_numpy()},
        lambda table: {"y": table["y"], "p": [dict(zip(PETS, p, strict=True)) for p in table["p"]]},
    ],
)
def test_one_column_of_lists_or_mappings(container):
    monitor = Monitor(probabilities="p", **SETTINGS)
    monitor.update_many(container(with_lists(frame())))
    assert values(monitor) == expected(frame())


@pytest.mark.parametrize("probabilities", ["p", ",".join(COLUMNS)])
@pytest.mark.parametrize("name", ["in.csv", "in.jsonl", "in.parquet"])
def test_files_on_the_command_line(tmp_path, name, probabilities):
    table, path = with_lists(frame()), tmp_path / name
    if name == "in.parquet":
        pq.write_table(pa.Table.from_pandas(table), path)
    else:
        path.write_text(
            table.to_csv() if name == "in.csv" else table.to_json(orient="records", lines=True)
        )
    flags = f"--true y --probabilities {probabilities} --labels cat,dog,emu --by shop"
    asked = " ".join(f"--metric {each}" for each in NAMES)
    rows = as_json(f"evaluate {path} {flags} {asked} --save {tmp_path}/s.scm")["rows"]
    assert len(rows) == 2
    for shop, row in enumerate(rows):
        assert [row[name] for name in NAMES] == expected(table[table["shop"] == shop])
    assert "macro_roc_auc" in run(f"report {tmp_path}/s.scm").output


def test_a_monitor_agrees_with_the_accumulator_on_intervals_and_classes():
    table, alone = frame(), ClassProbabilities(PETS)
    alone.update_many(table["y"], table[COLUMNS])
    monitor = Monitor(probabilities=COLUMNS, **SETTINGS)
    monitor.update_many(table)
    (row,) = monitor.results(NAMES, interval=0.95).to_pylist()
    for name in NAMES:
        assert (row[f"{name}_low"], row[f"{name}_high"]) == pytest.approx(
            tuple(alone.interval(name))
        )
    each = monitor.results(["recall", "roc_auc"], per_class=True)
    assert each["roc_auc"].to_pylist() == pytest.approx(alone.roc_auc(average=None))
    assert (monitor.snapshot() + alone).n == 600


@pytest.mark.parametrize("singly", [False, True])
def test_an_event_without_probabilities_is_a_miss_and_a_bad_one_is_named(singly):
    rows = [
        {"y": "cat", "p": p} for p in ([0.2, 0.5, 0.3], [0.5, 0.25, 0.25], None, [0.9, 0.9, 0], [1])
    ]
    rows += [{"y": None, "p": [1.0, 0, 0]}, {"y": "fox", "p": [1.0, 0, 0]}]
    strict, lenient = (
        Monitor(probabilities="p", bad_rows=b, **SETTINGS) for b in ("raise", "skip")
    )
    with pytest.raises(InputError, match=r"column 'p'.*add up to 1\.8"):
        strict.update(rows[3]) if singly else strict.update_many(rows[:4])
    assert strict.tally["received"] == 0
    for batch in rows if singly else ():
        lenient.update(batch)
    lenient.update_many([] if singly else rows)
    reasons = {"bad_row": 2, "missing_label": 1, "undeclared_label": 1}
    assert lenient.tally == {"received": 7, "counted": 3, **reasons}
    (row,) = lenient.results(NAMES[:3]).to_pylist()
    assert (row["unanswered"], row["accuracy"], row["top_2_accuracy"]) == (1, 1 / 3, 1 / 3)
    assert row["log_loss"] == pytest.approx(-np.log([0.2, 0.5]).mean())


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"probabilities": COLUMNS, "labels": None}, "needs labels="),
        ({"probabilities": COLUMNS[:2]}, "a probability for each of"),
        ({"probabilities": COLUMNS, "pred": "guess"}, "just one"),
        ({"probabilities": COLUMNS, "threshold": 0.5}, "belong to a score"),
    ],
)
def test_settings_that_cannot_work_are_refused(keywords, message):
    with pytest.raises(InputError, match=message):
        Monitor(**SETTINGS | keywords)


def test_a_store_keeps_them_across_partitions_and_runs(tmp_path):
    table = frame()
    with Store(tmp_path / "s.db", probabilities=COLUMNS, by="shop", **SETTINGS) as store:
        for name, rows in ("a", table[:100]), ("b", table[100:200]), ("a", table[200:]):
            part = store.claim(name)
            assert part.add(rows) == {}
            part.save({})
    with Store(tmp_path / "s.db") as store:
        assert values(store.monitor()) == expected(table)
        assert store.monitor().tally == {"received": 300, "counted": 300}


@pytest.mark.parametrize("probabilities", ["p", COLUMNS])
def test_late_and_corrected_labels_find_their_probabilities(tmp_path, probabilities):
    table = with_lists(frame())
    with LateLabels(tmp_path / "s.db", id="id", probabilities=probabilities, **SETTINGS) as joined:
        joined.add_predictions(table.drop(columns="y"))
        joined.add_labels(table[:100].assign(y="emu"))
        joined.add_labels(table[:200])
        assert values(joined) == expected(table[:200])
        assert joined.results([])["unlabelled"].to_pylist() == [100]
    table.drop(columns="y").to_csv(tmp_path / "p.csv")
    table[["id", "y"]].to_csv(tmp_path / "y.csv")
    found = evaluate(
        tmp_path / "p.csv",
        truth=tmp_path / "y.csv",
        id="id",
        probabilities=probabilities,
        **SETTINGS,
    )
    assert values(found) == expected(table)


def test_alerts_explanations_and_the_page_read_them():
    monitor = Monitor(probabilities=COLUMNS, time="ts", window="1d", by="shop", **SETTINGS)
    for day in range(1, 21):
        table = frame(600, skill=0.5 if day > 15 else 3, seed=day)
        monitor.update_many(table.assign(ts=f"2026-01-{day:02}"))
    rules = [Drop(name) for name in NAMES]
    found = monitor.alerts([*rules, MixShift()], false_alarm_every=1000).to_pylist()
    assert {(row["metric"], row["window_start"].day) for row in found} == {(n, 16) for n in NAMES}
    periods = {"before": (None, "2026-01-16"), "after": ("2026-01-16", None)}
    assert explain(monitor, **periods, metric="log_loss").change > 0.3
    assert explain(monitor, **periods).change < -0.2
    assert "macro_roc_auc" in html_report(monitor)


@pytest.mark.parametrize(
    ("columns", "labels"),
    [
        (["P_Dog", "P_Cat"], ["cat", "dog"]),
        (["pDog", "pCat"], ["cat", "dog"]),
        (["p_big_dog", "p_big_cat"], ["big cat", "big dog"]),
        (["p_True", "p_False"], [False, True]),
    ],
)
def test_columns_are_matched_to_labels_however_they_are_spelled(columns, labels):
    monitor = Monitor(true="y", probabilities=columns, labels=labels)
    monitor.update_many({"y": labels, columns[0]: [0.1, 0.8], columns[1]: [0.9, 0.2]})
    assert monitor.results("accuracy")["accuracy"].to_pylist() == [1]


@pytest.mark.parametrize("kind", [None, pa.map_(pa.string(), pa.float64())])
def test_a_mapping_in_an_arrow_column_may_leave_out_a_class(kind):
    given = pa.array([{"a": 0.9, "b": 0.1}, {"c": 0.9, "b": 0.1}, None], kind)
    monitor = Monitor(true="y", probabilities="p", labels=["a", "b", "c"])
    monitor.update_many(pa.table({"y": ["a", "c", "b"], "p": given}))
    assert monitor.results("accuracy").to_pylist() == [{"n": 3, "accuracy": 2 / 3, "unanswered": 1}]
