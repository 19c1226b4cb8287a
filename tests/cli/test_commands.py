import csv
import io
import json
import os
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from streamcm import ConfusionMatrix, Last, load
from streamcm.cli.main import main

COLUMNS = ("--true", "t", "--pred", "p")
HOURLY = (*COLUMNS, "--time", "ts", "--window", "1h", "--by", "country")
TEXTBOOK = "t,p\n" + "".join(f"{t},{p}\n" for t, p in zip("0101100111", "0101010011", strict=True))
EVENTS = """ts,country,t,p
2026-01-01 09:10,DE,1,1
2026-01-01 09:20,DE,1,0
2026-01-01 09:30,FR,0,0
2026-01-01 10:10,DE,0,0
2026-01-02 10:10,FR,1,1
2026-01-02 10:20,FR,,1
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "book.csv").write_text(TEXTBOOK)
    (tmp_path / "events.csv").write_text(EVENTS)
    return tmp_path


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def as_json(*arguments):
    result = run(*arguments, "--format", "json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def metric_flags(names):
    return [part for name in names for part in ("--metric", name)]


def test_the_textbook_example():
    expected = {"accuracy": 0.7, "precision": 0.8, "f1": 8 / 11, "type_i_error": 0.25, "tn": 3}
    answer = as_json("evaluate", "book.csv", *COLUMNS, *metric_flags(expected))
    assert answer["rows"] == [{"n": 10, **expected}]
    assert answer["tally"] == {"received": 10, "counted": 10}
    assert answer["matrix"] == [[3, 1], [2, 4]]


def test_the_default_output_is_a_report_that_names_both_axes():
    result = run("evaluate", "book.csv", *COLUMNS)
    assert "true \\ predicted" in result.stdout
    assert "0.7273" in result.stdout
    assert result.stderr == ""


HPC = ("hpc_cv.csv", "--true", "obs", "--pred", "pred", "--labels", "VF,F,M,L")
NAMED = ("--true", "y_true", "--pred", "y_pred")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (HPC, {"macro_f1": 0.57045121, "mcc": 0.51530814, "quadratic_kappa": 0.69189244}),
        (
            (*HPC, "--weight", "weight"),
            {"accuracy": 0.70028224, "weighted_f1": 0.67806442, "linear_kappa": 0.59266861},
        ),
        (("imagenet_val.csv", *NAMED), {"macro_f1": 0.72048248, "kappa": 0.72704705}),
        (("newsgroups20.parquet", *NAMED), {"accuracy": 0.92339352, "mcc": 0.91932892}),
    ],
)
def test_real_predictions_give_their_reference_values(data_dir, arguments, expected):
    file, *flags = arguments
    (row,) = as_json("evaluate", data_dir / file, *flags, *metric_flags(expected))["rows"]
    assert {name: row[name] for name in expected} == pytest.approx(expected, abs=1e-8)


def test_windows_come_in_iso_8601_with_null_for_undefined():
    answer = as_json("evaluate", "events.csv", *HOURLY, "--metric", "recall")
    assert answer["rows"][1] == {
        "window_start": "2026-01-01T09:00:00+00:00",
        "window_end": "2026-01-01T10:00:00+00:00",
        "country": "FR",
        "n": 1,
        "recall": None,
    }
    assert answer["tally"] == {"received": 6, "counted": 5, "missing_label": 1}


def test_rows_that_were_left_out_are_mentioned_unasked():
    result = run("evaluate", "events.csv", *COLUMNS, "--format", "csv")
    assert "1 missing label" in result.stderr
    assert next(csv.DictReader(io.StringIO(result.stdout)))["n"] == "5"


def test_merged_shards_report_like_the_whole(folder):
    header, *rows = EVENTS.splitlines(keepends=True)
    for shard in (0, 1):
        (folder / f"{shard}.csv").write_text(header + "".join(rows[shard::2]))
        assert run("evaluate", f"{shard}.csv", *HOURLY, "--save", f"{shard}.scm").exit_code == 0
    assert run("merge", "1.scm", "0.scm", "-o", "all.scm").exit_code == 0
    assert as_json("report", "all.scm") == as_json("evaluate", "events.csv", *HOURLY)


def test_report_rolls_up_recuts_and_filters():
    run("evaluate", "events.csv", *HOURLY, "--save", "s.scm")

    def sizes(*flags):
        return [row["n"] for row in as_json("report", "s.scm", *flags)["rows"]]

    assert sizes("--window", "1d", "--no-slices") == [4, 1]
    assert sizes("--window", "1d", "--no-slices", "--cumulative") == [4, 5]
    assert sizes("--no-windows") == [3, 2]
    assert sizes("--no-windows", "--where", "country=FR", "--end", "2026-01-02") == [1]


def test_report_and_merge_take_saved_matrices():
    for name, pair in {"a": ("cat", "cat"), "b": ("dog", "cat")}.items():
        matrix = ConfusionMatrix()
        matrix.update(*pair)
        matrix.save(f"{name}.scm")
    run("merge", "a.scm", "b.scm", "-o", "a.scm")
    assert as_json("report", "a.scm", "--metric", "accuracy")["rows"] == [{"n": 2, "accuracy": 0.5}]
    by_class = as_json("report", "a.scm", "--per-class", "--metric", "recall")["rows"]
    assert [(row["label"], row["recall"]) for row in by_class] == [("cat", 1), ("dog", 0)]


@pytest.mark.parametrize("classes", [[0, 1, 2], ["0", "1", "2"]])
def test_labels_on_the_command_line_match_typed_columns(classes):
    a, b, c = classes
    pq.write_table(pa.table({"t": [a, b, c, c], "p": [a, c, c, b]}), "x.parquet")
    flags = "--positive", "2", "--labels", "2,1,0", "--metric", "recall"
    answer = as_json("evaluate", "x.parquet", *COLUMNS, *flags)
    assert answer["rows"] == [{"n": 4, "recall": 0.5}]
    assert answer["labels"] == [c, b, a]


def test_results_and_pictures_go_to_files(folder):
    flags = "-o", "out.parquet", "--plot", "time.png", "--heatmap", "matrix.svg"
    assert run("evaluate", "events.csv", *HOURLY, *flags).stdout == ""
    assert pq.read_table("out.parquet")["n"].to_pylist() == [2, 1, 1, 1]
    assert (folder / "time.png").read_bytes().startswith(b"\x89PNG")
    assert "<svg" in (folder / "matrix.svg").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("evaluate", "nowhere.csv", *COLUMNS), "nowhere.csv"),
        (("evaluate", "book.csv", "--true", "truth", "--pred", "p"), "'t', 'p'"),
        (("evaluate", "book.csv", "--true", "t"), "--pred"),
        (("evaluate", "book.csv", *COLUMNS, "--metric", "acuracy"), "'accuracy'"),
        (("evaluate", "book.csv", *COLUMNS, "--metric", "linear_kappa"), "--labels"),
        (("evaluate", "book.csv", *COLUMNS, "--window", "1h"), "--time"),
        (("evaluate", "book.csv", *COLUMNS, "--save", "book.csv"), "would be overwritten"),
        (("evaluate", "book.csv", *COLUMNS, "--save", "no/s.scm"), "folder does not exist"),
        (("evaluate", "events.csv", *COLUMNS, "--weight", "country"), "row 2, column 'country'"),
        (("report", "book.csv"), "not a saved streamcm state"),
        (("report", "nowhere.scm"), "No such file"),
        (("report", "last.scm", "--by", "country"), "no windows or slices"),
        (("merge", "last.scm", "last.scm", "-o", "out.scm"), "snapshots"),
    ],
)
def test_bad_input_exits_with_2_and_one_message(arguments, message):
    ConfusionMatrix(window=Last(5)).save("last.scm")
    result = run(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1


def test_standard_input_is_read_when_no_file_is_named():
    command = [sys.executable, "-m", "streamcm", "evaluate", *COLUMNS, "--save", "s.scm"]
    subprocess.run(command, input=TEXTBOOK, text=True, check=True, capture_output=True)
    assert load("s.scm").snapshot().accuracy() == 0.7


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="there are no pseudo-terminals here")
def test_a_terminal_gets_a_progress_bar():
    screen, terminal = os.openpty()
    command = [sys.executable, "-m", "streamcm", "evaluate", "book.csv", *COLUMNS]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, check=True)
    assert b"100%" in os.read(screen, 10_000)
    assert b"Counting" not in done.stdout
    os.close(screen)
    os.close(terminal)


def evaluated(folder, text, *flags):
    (folder / "in.csv").write_text(text)
    return run("evaluate", "in.csv", "--true", "t", *flags)


def test_a_stray_cell_does_not_set_true_apart_from_1(folder):
    flags = "--pred", "p", "--metric", "accuracy", "--format", "csv"
    result = evaluated(folder, "t,p\nTRUE,1\nFALSE,0\n1,1\noops,0\n", *flags)
    assert result.stdout == "n,accuracy\n4,0.75\n"


@pytest.mark.parametrize(("values", "expected"), [("1 1.0 2", [1, 2]), ("1.0 2.0", ["1.0", "2.0"])])
def test_slices_that_are_one_number_are_one_slice_but_versions_keep_their_spelling(
    folder, values, expected
):
    text = "t,p,g\n" + "".join(f"1,1,{value}\n" for value in values.split())
    evaluated(folder, text, "--pred", "p", "--by", "g", "--save", "s.scm")
    assert [row["g"] for row in as_json("report", "s.scm")["rows"]] == expected
    assert [row["g"] for row in as_json("report", "s.scm", "--where", "g=2")["rows"]] == expected[
        1:
    ]


BY_DAY = ("--pred", "p", "--time", "ts", "--window", "1d")


@pytest.mark.parametrize(
    ("text", "flags", "code", "message"),
    [
        ("t,p\nCat,cat\nDog,dog\n", ("--pred", "p"), 0, "No class is both true"),
        ("t,p\nNA,cat\ncat,NA\n", ("--pred", "p"), 0, "'NA' is counted as a class"),
        ("t,p\nspam,.9\nham,.2\n", ("--score", "p", "--positive", "Spam"), 2, "never occurs"),
        ("t,p,ts\n1,1,2024010210\n1,1,2024010311\n", BY_DAY, 2, "YYYYMMDDHH"),
        ("t,p,ts\n1,1,202401\n", BY_DAY, 2, "YYYYMM"),
        ("t,p\n1,1\n", ("--pred", "p", "-o", "out.xlsx"), 2, "--format"),
        ("t,p\n1,1\n", ("--pred", "p", "--metric", "f1_macro"), 2, "mean 'macro_f1'"),
        ("t,p\n1,1\n", ("--pred", "p", "--metric", "sensitivity"), 2, "mean 'recall'"),
        ("t,p\n1,1\n", ("--pred", "p", "--metric", "roc_auc"), 2, "--score"),
    ],
)
def test_likely_slips_are_pointed_out(folder, text, flags, code, message):
    result = evaluated(folder, text, *flags)
    assert result.exit_code == code
    assert message in result.stderr


def test_the_report_of_scores_shows_the_matrix_once(folder):
    result = evaluated(folder, "t,p\n1,.9\n0,.2\n", "--score", "p", "--threshold", ".5")
    assert result.stdout.count("true \\ predicted") == 1
