import csv
import io
import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from streamcm import ScoreHistogram, Store, load
from tests.brokers import wait_until
from tests.command import as_json, run
from tests.estimating import DAILY, day_of, hidden, monitor_of, rows, scored, truth_of

pytest_plugins = ["tests.brokers", "tests.serving"]

SCORES = "--score score --threshold 0.5"
COUNT = f"--true y {SCORES} --time ts --window 1d"
STREAM = scored(np.random.default_rng(0), 8, 1000)
IS_OLD = day_of(STREAM) < 7
LATE = hidden(STREAM, IS_OLD)
TODAY = {name: STREAM[name][~IS_OLD] for name in ("score", "ts")}


def table_of(columns):
    return pa.table({name: pa.array(values, from_pandas=True) for name, values in columns.items()})


def lines_of(columns):
    return "".join(f"{json.dumps(row)}\n" for row in table_of(columns).to_pylist())


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pyarrow.csv.write_csv(table_of(LATE), "late.csv")
    monitor_of(LATE).save("late.scm")
    monitor_of(rows(STREAM, IS_OLD)).save("old.scm")


@pytest.fixture(scope="module")
def newest():
    return monitor_of(LATE).results("f1", estimate=True).to_pylist()[-1]


def test_the_table_keeps_estimates_out_of_the_measured_column(newest):
    text = run(f"evaluate late.csv {COUNT} --metric f1 --estimate").stdout
    heading, *cells, _, record = (re.split("  +", line) for line in text.splitlines())
    assert heading[2:] == ["n", "f1", "f1_estimate [low, high]", "unlabelled", "final"]
    assert [row[4] for row in cells[:-1]] == ["-"] * 7
    estimate = "{f1_estimate:.4f} [{f1_estimate_low:.4f}, {f1_estimate_high:.4f}]"
    assert cells[-1][2:6] == ["0", "undefined", estimate.format(**newest), "1,000"]
    assert record == [
        f"Past error of f1: {newest['f1_estimate_past_error']:.4f} for the estimate, "
        f"{newest['f1_carried_past_error']:.4f} for the last labelled value."
    ]


def test_each_note_is_given_once_and_marks_its_rows():
    pyarrow.csv.write_csv(table_of(hidden(STREAM, False)), "none.csv")
    done = run(f"evaluate none.csv {COUNT} --estimate")
    *table, _, note = done.stdout.splitlines()
    assert (done.exit_code, [line[-3:] for line in table[1:]]) == (0, ["(1)"] * 8)
    assert note.startswith("(1) no labels to learn from")


def test_files_of_results_have_every_column(newest):
    line = "report late.scm --metric f1 --estimate"
    run(f"{line} -o out.parquet")
    in_csv = list(csv.DictReader(io.StringIO(run(f"{line} --format csv").stdout)))
    for found in as_json(line)["rows"], in_csv, pq.read_table("out.parquet").to_pylist():
        assert list(found[-1]) == list(newest)
        assert float(found[-1]["f1_estimate"]) == newest["f1_estimate"]


def test_a_range_of_a_store_is_calibrated_by_the_windows_before_it(newest):
    with Store("s.db", **DAILY) as store:
        (part := store.claim("0")).add(LATE)
        part.save()
    (row,) = as_json("report s.db --start 2024-01-08 --metric f1 --estimate")["rows"]
    assert row["f1_estimate"] == pytest.approx(newest["f1_estimate"])
    (row,) = as_json("report late.scm --start 2024-01-08 --estimate --reference s.db")["rows"]
    assert row["f1_estimate"] == pytest.approx(truth_of(rows(STREAM, ~IS_OLD))[1], abs=0.04)


@pytest.mark.parametrize("truth", ["", "--true y"])
@pytest.mark.parametrize("name", ["new.csv", "new.parquet", "new.jsonl", "new.npz", "-"])
def test_with_a_reference_the_truth_column_may_be_absent(name, truth, save):
    pyarrow.csv.write_csv(table_of(TODAY), "new.csv")
    pq.write_table(table_of(TODAY), "new.parquet")
    np.savez("new.npz", **TODAY)
    save("new.jsonl", lines_of(TODAY))
    line = f"evaluate {name} {truth} {SCORES} --estimate --reference old.scm"
    (row,) = as_json(line, lines_of(TODAY))["rows"]
    monitor = monitor_of(rows(LATE, ~IS_OLD))
    expected = monitor.results("f1", estimate=True, reference=load("old.scm"))["f1_estimate"]
    assert (row["n"], row["f1"], row["unlabelled"]) == (0, None, 1000)
    assert row["f1_estimate"] == pytest.approx(expected[0].as_py())


def test_labels_that_begin_late_in_a_file_are_still_read(save):
    save("new.jsonl", lines_of(TODAY) + lines_of(rows(STREAM, slice(50))))
    (row,) = as_json(f"evaluate new.jsonl {SCORES} --estimate --reference old.scm")["rows"]
    assert (row["n"], row["unlabelled"]) == (50, 1000)


def test_the_config_file_asks_for_estimates_and_all_time_is_a_table_too(save):
    save("c.toml", 'estimate = true\nreference = "old.scm"\n')
    done = run(f"evaluate late.csv {SCORES} --config c.toml")
    assert "roc_auc_estimate [low, high]" in done.stdout.splitlines()[0]


def test_gates_judge_measured_values_only():
    pyarrow.csv.write_csv(table_of(TODAY), "new.csv")
    done = run(f"evaluate new.csv {SCORES} --estimate --reference old.scm --fail-under f1=0.1")
    assert (done.exit_code, "f1 is undefined" in done.stderr) == (1, True)
    unsure = LATE | {"score": np.where(IS_OLD, LATE["score"], 0.5 + LATE["score"] / 20)}
    monitor_of(unsure).save("unsure.scm")
    found = as_json("report unsure.scm --metric f1 --estimate --fail-under f1=0.65")["rows"]
    assert found[-1]["f1_estimate"] < 0.65


@pytest.mark.parametrize("source", [f"late.csv {COUNT}", f"new.csv {SCORES} --reference old.scm"])
def test_pictures_and_the_page_are_written(source, tmp_path):
    pyarrow.csv.write_csv(table_of(TODAY), "new.csv")
    done = run(f"evaluate {source} --estimate --plot p.svg --html p.html --heatmap h.png")
    assert done.exit_code == 0, done.stderr
    assert "<!-- estimate" in (tmp_path / "p.svg").read_text()
    assert "<html" in (tmp_path / "p.html").read_text()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("report late.scm --reference old.scm", "needs --estimate"),
        ("report late.scm --estimate --reference gone.scm", "gone.scm"),
        ("report alone.scm --estimate", "keeps no unlabelled predictions"),
        ("serve alone.scm --estimate", "keeps no unlabelled predictions"),
        ("report late.scm --estimate --reference old.scm --format csv -o old.scm", "is an input"),
        (f"evaluate late.csv {COUNT} --estimate --reference old.scm --save old.scm", "is an input"),
        (f"evaluate late.csv {SCORES} --estimate", "--true"),
        (
            f"evaluate late.csv --true why {SCORES} --estimate --reference old.scm",
            "no column 'why'",
        ),
        ("evaluate gone.csv --pred p --estimate --reference old.scm", "the reference has scores"),
    ],
)
def test_mistakes_are_named(line, message):
    ScoreHistogram().save("alone.scm")
    done = run(line)
    assert (done.exit_code, message in done.stderr) == (2, True), done.stderr


def test_serve_exports_estimates(start):
    served = start("serve", "late.scm", "--estimate", "--reference", "old.scm", "--metric", "mcc")
    expected = load("late.scm").results("mcc", estimate=True, reference=load("old.scm"))
    assert served.sum("estimate") == pytest.approx(expected["mcc_estimate"][-1].as_py())
    assert served.get("/")[0] == 200
    served.stop()


def test_consume_exports_shows_and_prints_estimates(start, broker, newest, save):
    topic, producer = broker.topic(1), broker.producer()
    for line in lines_of(LATE).splitlines():
        producer.produce(topic, line.encode())
    producer.flush()
    save("c.toml", "\n".join(["[kafka]", *(f"{k} = {v}" for k, v in broker.quick.items())]))
    line = f"consume --brokers {broker.address} --topic {topic} --state s.db --config c.toml"
    line += f" {COUNT} --metric f1 --estimate --save-every 0.05"
    worker, expected = start(*line.split()), pytest.approx(newest["f1_estimate"])
    wait_until(lambda: worker.sum("estimate", metric="f1") == expected, 60)
    wait_until(
        lambda: f"unlabelled 1,000, f1_estimate {newest['f1_estimate']:.4f}" in worker.said()
    )
    worker.stop()
    assert as_json(f"{line} --until-end")["rows"][-1]["f1_estimate"] == expected


def test_alerts_judge_estimates_by_the_reference(save):
    monitor_of(hidden(STREAM, False)).save("blind.scm")
    save(
        "c.toml", '[[alerts]]\nrule = "floor"\nmetric = "accuracy"\nlimit = 0.95\nestimate = true\n'
    )
    assert run("report blind.scm --config c.toml --estimate").exit_code == 0
    done = run("report blind.scm --config c.toml --estimate --reference old.scm")
    assert done.exit_code == 1
    assert "estimated accuracy" in done.stdout + done.stderr
