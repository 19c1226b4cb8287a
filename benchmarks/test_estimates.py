"""Estimates without labels beside NannyML's CBPE, and from a sample of labels beside PPI++.

Each peer runs in a Python of its own: STREAMCM_NANNYML_PYTHON names one that has nannyml and
statsmodels, and STREAMCM_PPI_PYTHON one that has ppi-python.
"""

import json
import os
import subprocess
import time

import numpy as np
import pytest

from streamcm import Monitor
from streamcm.runtime import jit
from tests.conftest import data_dir  # noqa: F401
from tests.estimating import (
    DAY,
    METRICS,
    START,
    census,
    day_of,
    elec2,
    estimated,
    hidden,
    monitor_of,
    rows,
    truth_of,
)

ROUNDS, SAMPLES, EVENTS, LABELS = 5, 400, 50_000, 500
NAMES = ("accuracy", "F1", "AUC")

CBPE = """
import json, os, sys, time
os.environ["NML_DISABLE_USAGE_LOGGING"] = "1"
import nannyml, numpy as np, pandas as pd

given = dict(np.load(sys.argv[1]))
y, score, known, size = given["y"], given["score"], int(given["known"]), int(given["size"])
metrics = ["accuracy", "f1", "roc_auc"]
frame = pd.DataFrame({"y": y, "score": score, "pred": (score >= 0.5) * 1})

def estimates(reference, analysis):
    cbpe = nannyml.CBPE(
        metrics, y_pred_proba="score", y_pred="pred", y_true="y", chunk_size=size,
        problem_type="classification_binary",
    )
    cbpe.fit(reference.reset_index(drop=True))
    found = cbpe.estimate(analysis[["score", "pred"]].reset_index(drop=True))
    table = found.filter(period="analysis").to_df()
    return table[[(name, "value") for name in metrics]].values.tolist()

seconds = []
for _ in range(int(given["rounds"])):
    started = time.perf_counter()
    fixed = estimates(frame[:known], frame[known:])
    seconds.append(time.perf_counter() - started)
refitted = [
    estimates(frame[start - 3 * size : start], frame[start : start + size])[0]
    for start in range(known, len(frame), size) if given["refit"]
]
print(json.dumps({"fixed": fixed, "refitted": refitted, "seconds": min(seconds)}))
"""

PPI = """
import json, sys
import numpy as np
from ppi_py import ppi_mean_ci

given = dict(np.load(sys.argv[1]))
right, sure, found = given["right"], given["sure"], {"plain": [], "weighted": []}
for labelled in given["samples"]:
    rest = np.delete(sure, labelled)
    for name, weights in ("plain", None), ("weighted", 1 / given["chances"][labelled]):
        ends = ppi_mean_ci(right[labelled], sure[labelled], rest, alpha=0.05, w=weights)
        low, high = np.ravel(ends).tolist()
        found[name].append([(low + high) / 2, low, high])
print(json.dumps(found))
"""


def peer(variable, package, program, folder, **arrays):
    if (python := os.environ.get(variable)) is None:
        pytest.skip(f"{variable} does not name a Python that has {package}")
    np.savez(folder / "given.npz", **arrays)
    command = [python, "-c", program, folder / "given.npz"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def with_cbpe(folder, columns, first, *, refit):
    days = day_of(columns)
    given = {"known": (days < first).sum(), "size": (days == first).sum(), "refit": refit}
    given |= {"y": columns["y"], "score": columns["score"], "rounds": ROUNDS}
    return peer("STREAMCM_NANNYML_PYTHON", "nannyml", CBPE, folder, **given)


def timed(job):
    """Its answer, and its best time."""
    seconds = []
    for _ in range(ROUNDS):
        started = time.perf_counter()
        answer = job()
        seconds.append(time.perf_counter() - started)
    return answer, min(seconds)


def report(figure, title, columns, first, ours, theirs, limits):
    days = day_of(columns)
    truths = np.array([truth_of(rows(columns, days == d)) for d in range(first, days.max() + 1)])
    values, lows, highs = np.array([estimated(row) for row in ours]).transpose(1, 0, 2)
    found = [(who, abs(each - truths), [None] * 3) for who, each in theirs.items()]
    for who, errors, most in [*found, ("streamcm", abs(values - truths), limits)]:
        for name, error, limit in zip(NAMES, 100 * errors.mean(0), most, strict=True):
            figure(f"{title}, error of {name}: {who}", error, "points", at_most=limit)
    covered = ((lows <= truths) & (truths <= highs)).mean(0)
    for name, share in zip(NAMES, 100 * covered, strict=True):
        figure(f"{title}, coverage of {name}: streamcm", share, "%", at_least=88)


def report_times(figure, title, ours, theirs, target):
    figure(f"{title}, rows to estimates: CBPE", theirs * 1e3, "ms")
    figure(f"{title}, rows to estimates: streamcm", ours * 1e3, "ms")
    figure(f"{title}, speed against CBPE", theirs / ours, "x", at_least=target)


@pytest.fixture(autouse=True)
def compiled(monkeypatch):
    """Imports are timed on neither side, so Numba's need not wait until the work repays it."""
    monkeypatch.setattr(jit, "mode", "compile")


@pytest.fixture
def each_figure(figure):
    """As `figure`, but a miss fails only at the end, so that the later rows are shown too."""
    misses = []

    def shown(*row, **limit):
        try:
            figure(*row, **limit)
        except pytest.fail.Exception as miss:
            misses.append(str(miss))

    yield shown
    if misses:
        pytest.fail("\n".join(misses), pytrace=False)


def test_no_labels_and_a_reference(data_dir, each_figure, tmp_path):  # noqa: F811
    columns, first = census(data_dir)
    theirs = with_cbpe(tmp_path, columns, first, refit=False)
    is_known = day_of(columns) < first
    known, analysis = rows(columns, is_known), rows(hidden(columns, is_known), ~is_known)

    def estimates():
        reference, monitor = monitor_of(known, by="RELP"), monitor_of(analysis, by="RELP")
        return monitor.results(METRICS, by=[], estimate=True, reference=reference)

    ours, seconds = timed(estimates)
    title, peers = "Census, no labels", {"CBPE": theirs["fixed"]}
    report(each_figure, title, columns, first, ours.to_pylist(), peers, (0.45, 0.47, 0.35))
    report_times(each_figure, title, seconds, theirs["seconds"], 50)


def test_labels_one_window_late(data_dir, each_figure, tmp_path):  # noqa: F811
    """We are asked anew in every window. CBPE, whose reference is fixed, does all in one call."""
    columns, first = elec2(data_dir)
    theirs, days = with_cbpe(tmp_path, columns, first, refit=True), day_of(columns)
    past = rows(columns, days < first)
    windows = {day: rows(columns, days == day) for day in range(first, days.max() + 1)}

    def estimates():
        labelled, found = monitor_of(past, by="daypart"), []
        for day, window in windows.items():
            monitor = labelled + monitor_of(hidden(window, False), by="daypart")
            found += monitor.results(
                METRICS, by=[], start=START + day * DAY, estimate=True
            ).to_pylist()
            labelled.update_many(window)
        return found

    ours, seconds = timed(estimates)
    title = "Elec2, labels one window late"
    peers = {"CBPE": theirs["fixed"], "CBPE refitted on the last 3 windows": theirs["refitted"]}
    report(each_figure, title, columns, first, ours, peers, (None, 6.5, None))
    report_times(each_figure, title, seconds, theirs["seconds"], None)


@pytest.mark.parametrize("favour", [1, 10], ids=["uniform", "unsure"])
def test_a_sample_of_labels(data_dir, each_figure, tmp_path, favour):  # noqa: F811
    """Only PPI++ is ever told the chances with which events were sampled."""
    rng, columns = np.random.default_rng(0), census(data_dir)[0]
    chosen = rng.choice(len(columns["y"]), EVENTS, replace=False)
    y, score = columns["y"][chosen], columns["score"][chosen]
    right, sure = (y == (score >= 0.5)) * 1.0, np.maximum(score, 1 - score)
    chances = np.where(sure < 0.7, favour, 1)  # unsure: a score from 0.3 to 0.7
    chances = chances / chances.sum()
    samples = [rng.choice(EVENTS, LABELS, replace=False, p=chances) for _ in range(SAMPLES)]
    given = {"right": right, "sure": sure, "samples": samples, "chances": chances}
    theirs = peer("STREAMCM_PPI_PYTHON", "ppi-python", PPI, tmp_path, **given)

    def estimate(labelled):
        truths = np.full(EVENTS, np.nan)
        truths[labelled] = y[labelled]
        monitor = Monitor(true="y", score="score", threshold=0.5)
        monitor.update_many({"y": truths, "score": score})
        (row,) = monitor.results("accuracy", estimate=True).to_pylist()
        return estimated(row, ["accuracy"]).ravel()

    def summary(intervals):
        value, low, high = np.transpose(intervals) - right.mean()
        return 100 * np.array(
            [abs(value.mean()), (high - low).mean(), ((low <= 0) & (high >= 0)).mean()]
        )

    title = f"{LABELS} labels, {'uniform' if favour == 1 else 'unsure favoured'}"

    def show(who, figures, bias=None, width=None, coverage=None):
        each_figure(f"{title}, bias: {who}", figures[0], "points", at_most=bias)
        each_figure(f"{title}, interval width: {who}", figures[1], "points", at_most=width)
        each_figure(f"{title}, coverage: {who}", figures[2], "%", at_least=coverage)

    show("PPI++", plain := summary(theirs["plain"]))
    if favour > 1:
        show("PPI++ given the weights", summary(theirs["weighted"]))
    limits = (0.5, plain[1], 92) if favour == 1 else (0.5, None, 88)
    show("streamcm", summary(list(map(estimate, samples))), *limits)
