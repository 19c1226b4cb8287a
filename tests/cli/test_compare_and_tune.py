import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from sklearn import metrics

from streamcm import compare
from streamcm.cli.main import main

RNG = np.random.default_rng(0)
TRUTH = (RNG.random(900) < 0.3).astype(int)
SCORES = {
    name: (1 / (1 + np.exp(1.5 - 2.5 * TRUTH - RNG.normal(0, noise, 900)))).round(3)
    for name, noise in {"old": 2, "new": 1}.items()
}
NEW = SCORES["new"]
BOTH, ONE = "--true t --score old --score new", "scores.csv --true t --score new"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [f"{t},{a},{b}\n" for t, a, b in zip(TRUTH, *SCORES.values(), strict=True)]
    for name, part in {"scores": rows, "first": rows[:401], "second": rows[401:]}.items():
        Path(f"{name}.csv").write_text("".join(["t,old,new\n", *part]))


def run(line, code=0, stdin=None):
    result = CliRunner().invoke(main, line.split(), input=stdin, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def as_json(line, stdin=None):
    return json.loads(run(f"{line} --format json", stdin=stdin).stdout)


@pytest.mark.parametrize("metric", ["roc_auc", "f1", "accuracy"])
def test_files_in_parts_give_what_the_arrays_give(metric):
    found = as_json(f"compare first.csv second.csv {BOTH} --threshold 0.5 --metric {metric}")
    expected = compare(SCORES, metric, y_true=TRUTH, threshold=0.5).to_pylist()[1]
    for name in ("n", metric, "difference", "difference_low", "difference_high"):
        assert found["rows"][1][name] == pytest.approx(expected[name])


def test_spellings_of_classes_and_of_missing_are_a_monitors():
    text = "t,a,b,c\n1,1.0,TRUE,1\n0,0,1,0\n1,0,1,NA\nNA,1,1,1\n1,1,,0\n1,1,0,0\n"
    found = as_json("compare --true t --pred a --pred b --pred c", text)
    assert [row["accuracy"] for row in found["rows"]] == pytest.approx([0.8, 0.4, 0.4])
    assert [row["unanswered"] for row in found["rows"]] == [0, 1, 1]
    assert found["rows"][2]["difference"] == pytest.approx(-0.4)
    assert found["tally"] == {"received": 6, "counted": 5, "missing_label": 1}


def test_na_is_a_class_where_truth_and_models_use_it_among_text():
    found = as_json("compare --true t --pred a --pred b", "t,a,b\nNA,NA,EU\nEU,EU,EU\n")
    assert [(row["n"], row["accuracy"]) for row in found["rows"]] == [(2, 1), (2, 0.5)]


def test_a_winner_is_claimed_only_when_the_evidence_shows_one():
    assert "'new' is best" in run(f"compare scores.csv {BOTH}").stdout
    few = run("compare --true t --pred a --pred b", stdin="t,a,b\n" + "1,1,0\n" * 5).stdout
    assert "has not been shown to be better" in few
    assert "Sparse" in few


def test_saved_states_are_ranked_unpaired_and_the_winner_is_judged():
    for name in SCORES:
        run(f"evaluate scores.csv --true t --score {name} --save {name}.scm")
    best = as_json("compare old.scm new.scm")["rows"][0]
    assert (best["name"], best["paired"]) == ("new.scm", False)
    assert best["roc_auc"] == pytest.approx(metrics.roc_auc_score(TRUTH, NEW))
    run(f"compare old.scm new.scm --fail-under roc_auc={best['roc_auc'] - 0.001}")
    assert "new.scm" in run("compare old.scm new.scm --fail-under roc_auc=0.999", 1).stderr
    assert as_json("tune new.scm") == as_json(f"tune {ONE}")


@pytest.mark.parametrize(
    ("flags", "gain"),
    [
        ("", lambda tn, fp, fn, tp: 2 * tp / (2 * tp + fp + fn)),
        ("--cost 1,0=9 --cost 0,1=1", lambda tn, fp, fn, tp: -9 * fn - fp),
        ("--metric recall --at-most fpr=0.05", lambda tn, fp, fn, tp: tp * (19 * fp <= tn)),
        ("--metric tn --at-least recall=0.9", lambda tn, fp, fn, tp: tn * (tp >= 9 * fn)),
        ("--budget 50", lambda tn, fp, fn, tp: (tp + fp) * (tp + fp <= 50)),
    ],
)
def test_no_threshold_beats_the_chosen_one(flags, gain):
    def cells(threshold):
        return np.bincount(2 * TRUTH + (threshold <= NEW), minlength=4).tolist()

    found = as_json(f"tune {ONE} {flags}")
    assert np.ravel(found["matrix"]).tolist() == cells(found["threshold"])
    assert gain(*cells(found["threshold"])) == max(gain(*cells(each)) for each in NEW)
    (row,) = found["rows"]
    assert row["roc_auc"] == pytest.approx(metrics.roc_auc_score(TRUTH, NEW))
    assert row["recall_low"] < row["recall"] < row["recall_high"]


def test_tune_draws_and_reports_even_when_a_limit_fails():
    result = run(f"tune {ONE} --plot curves.svg --fail-under mcc=0.99", 1)
    threshold = as_json(f"tune {ONE}")["threshold"]
    assert result.stdout.startswith(f"Threshold {threshold} flags")
    assert "mcc is" in result.stderr
    assert f"threshold {threshold}" in Path("curves.svg").read_text()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("compare", "name saved states"),
        ("compare scores.csv first.csv", "scores.csv"),
        ("compare scores.csv --pred old --pred new", "with --true"),
        ("compare scores.csv --true t --score new", "from 2"),
        ("compare scores.csv --true t --score new --score new", "more than once"),
        ("compare scores.csv --true t --score new --score gone", "gone"),
        ("compare scores.csv --true t --pred old --pred new", "cannot be classes"),
        ("compare scores.csv --true old --score t --score new", "row 2, column 'old'"),
        (f"compare scores.csv {BOTH} --metric f1", "--threshold"),
        (f"compare scores.csv {BOTH} --metric ks --fail-under f1=1", "--threshold"),
        (f"compare scores.csv {BOTH} --interval 95", "between 0 and 1"),
        ("tune scores.csv --true t", "--score"),
        (f"tune {ONE} --cost 2,0=1", "'2'"),
        (f"tune {ONE} --cost 1,0=1 --metric f1", "not by both"),
        (f"tune {ONE} --at-least recall=high", "no number"),
        (f"tune {ONE} --at-least recall=1 --budget 3", "no threshold gives"),
        (f"tune {ONE} --ignore 1", "both classes"),
    ],
)
def test_bad_input_exits_with_2_and_one_message(line, message):
    (error,) = run(line, 2).stderr.splitlines()
    assert message in error


def test_a_limit_judges_the_winner_and_does_not_choose_it():
    Path("g.csv").write_text("y,good,always\n" + "0,0,1\n" * 50 + "1,1,1\n" * 40 + "1,0,1\n" * 10)
    result = run("compare g.csv --true y --pred good --pred always --fail-under recall=0.95", 1)
    assert "name good: recall is 0.8" in result.stderr


def test_scores_that_crowd_into_one_bin_are_not_called_worse():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=2000)
    crowded, weak = 0.5002 + 1e-4 * (truth + rng.random(2000)), (truth + 4 * rng.random(2000)) / 5
    rows = np.column_stack([truth, crowded, weak])
    np.savetxt("c.csv", rows, ["%d", "%.9f", "%.9f"], ",", header="y,a,b", comments="")
    assert "has not been shown" in run("compare c.csv --true y --score a --score b").stdout
    assert "crowd into few bins" in run("evaluate c.csv --true y --score a").stderr


@pytest.mark.parametrize("command", ["compare --score a --score b", "tune --score a"])
def test_a_misspelt_positive_class_is_refused(command):
    Path("w.csv").write_text("t,a,b\nwon,.9,.8\nlost,.2,.3\n")
    assert "never occurs" in run(f"{command} w.csv --true t --positive Won", 2).stderr
