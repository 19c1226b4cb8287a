"""Limits, intervals, joins and alerts, in `evaluate` and in `report`."""

import csv
import io
import json

import numpy as np
import pyarrow.parquet as pq
import pytest

from streamcm import load
from tests.command import run

DAILY = "--true t --time ts --window 1d"
KINDS = {
    "labels": ("--pred p", "accuracy"),
    "scores": ("--score s", "roc_auc"),
    "threshold": ("--score s --threshold 0.5", "recall"),
    "sets": ("--pred p --separator |", "micro_f1"),
}


@pytest.fixture(autouse=True)
def events(tmp_path, monkeypatch):
    """Nine in ten are right until 17 January, and then half."""
    monkeypatch.chdir(tmp_path)
    rng, lines = np.random.default_rng(0), ["id,ts,t,p,s"]
    for n in range(3600):
        day, true = n // 200 + 1, n % 2
        guess = true ^ (rng.random() < (0.1 if day < 17 else 0.5))
        lines.append(f"{n},2026-01-{day:02},{true},{guess},{0.1 + 0.6 * guess + n % 7 / 50:.2f}")
    (tmp_path / "e.csv").write_text("\n".join(lines))


@pytest.fixture(params=[(c, k) for c in ("evaluate", "report") for k in KINDS], ids="-".join)
def command(request):
    name, (flags, metric) = request.param[0], KINDS[request.param[1]]
    counting = f"evaluate e.csv {DAILY} {flags}"
    assert run(f"{counting} --save s.scm").exit_code == 0
    return counting if name == "evaluate" else "report s.scm", metric


def test_a_limit_sets_the_exit_code_and_names_the_windows(command):
    line, metric = command
    assert run(f"{line} --fail-under {metric}=0.2").exit_code == 0
    failed = run(f"{line} --fail-under {metric}=0.7")
    assert (failed.exit_code, failed.stderr.count("Failed: window_start 2026-01-1")) == (1, 2)
    assert "use --fail-under" in run(f"{line} --fail-over {metric}=0.7").stderr


def test_intervals_are_the_librarys(command):
    line, metric = command
    rows = csv.DictReader(
        io.StringIO(run(f"{line} --metric {metric} --interval 0.9 --format csv").stdout)
    )
    expected = load("s.scm").results(metric, interval=0.9)[f"{metric}_low"].to_pylist()
    assert [float(row[f"{metric}_low"]) for row in rows] == pytest.approx(expected)
    assert run(f"{line} --interval 0.9").exit_code == 0
    assert run(f"{line} --interval 95").exit_code == 2


def test_a_firing_alert_sets_the_exit_code(command, tmp_path):
    line, metric = command
    rule = f'[[alerts]]\nrule = "drop"\nmetric = "{metric}"\n'
    (tmp_path / "c.toml").write_text(rule)
    result = run(f"{line} --config c.toml --format json --false-alarm-every 1000")
    [alert] = json.loads(result.stdout)["alerts"]
    assert (result.exit_code, alert["window_start"][:10]) == (1, "2026-01-17")
    (tmp_path / "c.toml").write_text(rule + "min_change = 0.6")
    assert run(f"{line} --config c.toml").exit_code == 0


@pytest.mark.parametrize("flags", [flags for flags, _ in KINDS.values()])
@pytest.mark.parametrize("more", ["", "--format json", "--interval 0.9", "--format csv"])
def test_every_kind_is_shown_without_windows(flags, more):
    result = run(f"evaluate e.csv --true t {flags} {more}")
    assert result.exit_code == 0
    assert "3600" in result.stdout.replace(",", "")


def test_a_ceiling_on_a_loss():
    line = "evaluate e.csv --true t --score s --threshold 0.5 --metric f1 --fail-over log_loss="
    assert (run(line + "2").exit_code, run(line + "0.01").exit_code) == (0, 1)


@pytest.mark.parametrize("flags", ["--pred p", "--score s --threshold 0.5"])
def test_labels_from_another_file_are_joined_in_every_format(tmp_path, flags):
    (tmp_path / "t.csv").write_text("id,y\n" + "".join(f"{n},{n % 2}\n" for n in range(300)))
    line = f"evaluate e.csv --truth t.csv --id id --true y --time ts --window 1d {flags}"
    assert (
        "unlabelled"
        in run(f"{line} --save s.scm -o out.parquet").output + run("report s.scm").stdout
    )
    assert pq.read_table("out.parquet")["unlabelled"].to_pylist() == [0, 100] + [200] * 16
    rows = list(csv.DictReader(io.StringIO(run("report s.scm --format csv").stdout)))
    assert [row["n"] for row in rows[:3]] == ["200", "100", "0"]
    assert json.loads(run("report s.scm --format json").stdout)["label_tally"]["counted"] == 300
    assert run("report s.scm --no-windows --fail-under accuracy=0.8").exit_code == 0
    # A window that has no label yet has nothing to fail by.
    assert run("report s.scm --fail-under accuracy=0.8").exit_code == 0
    assert run("report s.scm --start 2026-01-05 --fail-under accuracy=0.8").exit_code == 1
