import json

import numpy as np
import pytest
from click.testing import CliRunner
from sklearn import metrics

from streamcm import ConfusionMatrix, InputError
from streamcm.analysis.explanation import explain
from streamcm.cli.explain import command
from tests.traffic import daily, day, errors_with, events, monitored

HALVES = {"before": (None, day(7)), "after": (day(7), None)}


def state(*cells, **settings):
    """From (shop, true, predicted, how many)."""
    monitor = daily(**settings)
    rows = [{"shop": s, "t": t, "p": p, "ts": day(0)} for s, t, p, n in cells for _ in range(n)]
    monitor.update_many(rows)
    return monitor


def total(table, column):
    return pytest.approx(sum(table[column].to_pylist()), abs=1e-12)


def test_the_planted_slice_and_pair_come_first():
    rng = np.random.default_rng(0)
    for _ in range(10):
        columns, monitor = events(rng, errors_with(50, 14), classes=5), daily()
        planted = (columns["shop"] == 7) & (columns["t"] == 3) & (columns["p"] == 3)
        planted &= (columns["ts"] >= np.datetime64("2026-01-12")) & (
            rng.random(len(planted)) < 0.28
        )
        columns["p"][planted] = 1
        monitor.update_many(columns)
        for metric in ("accuracy", "macro_f1"):
            found = explain(monitor, **HALVES, metric=metric)
            assert found.slices["shop"][0].as_py() == 7
            assert found.slice_pairs.slice(0, 1).select(range(3)).to_pylist() == [
                {"shop": 7, "true": 3, "predicted": 1}
            ]
            assert found.summary.startswith("in shop=7, 3 predicted as 1 went from 0% to")


@pytest.mark.parametrize("costs", [None, {(0, 1): 5, (1, 2): 0.5, (2, 2): -1}])
@pytest.mark.parametrize("seed", range(5))
def test_the_parts_sum_to_the_whole_with_weights_and_one_sided_slices(seed, costs):
    rng, monitors, values = np.random.default_rng(seed), [], []
    for absent in (0, 1):
        sizes = rng.integers(1, 200, (6, 1)) * (np.arange(6) != absent)[:, None]
        columns = events(rng, rng.random((6, 1)), sizes, classes=3 + absent)
        weights = rng.random(len(columns["t"]))
        monitors.append(daily(weight="w"))
        monitors[-1].update_many(columns | {"w": weights})
        pairs = zip(columns["t"], columns["p"], strict=True)
        each = [t == p if costs is None else costs.get((t, p), 0) for t, p in pairs]
        values.append(np.average(each, weights=weights))
    found = explain(*monitors, costs=costs)
    assert [found.before, found.after] == pytest.approx(values)
    assert found.unexplained == 0
    for table in (found.slices, found.pairs):
        assert (found.mix, found.within) == (total(table, "mix"), total(table, "within"))
        assert values[1] - values[0] == total(table, "effect")
    assert found.within == total(found.slice_pairs, "effect")


def test_traffic_moving_to_a_hard_slice_is_all_mix():
    old = state(("easy", 1, 1, 90), ("hard", 1, 1, 5), ("hard", 1, 0, 5))
    new = state(("easy", 1, 1, 50), ("hard", 1, 1, 25), ("hard", 1, 0, 25))
    found = explain(old, new)
    assert (found.mix, found.within) == pytest.approx((-0.2, 0))
    assert found.summary == "shop='hard' went from 10% to 50% of the traffic"


def test_a_new_slice_is_a_change_of_mix():
    found = explain(state(("a", 1, 1, 10)), state(("a", 1, 1, 10), ("b", 1, 0, 10)))
    row = found.slices.to_pylist()[0]
    assert (row["shop"], row["n_before"], row["within"]) == ("b", 0, 0)
    assert np.isnan(row["value_before"])
    assert found.mix == pytest.approx(-0.5)


@pytest.mark.parametrize(
    ("metric", "reference"),
    [
        ("recall", metrics.recall_score),
        ("f1", metrics.f1_score),
        ("mcc", metrics.matthews_corrcoef),
    ],
)
def test_other_metrics_leave_little_unexplained(metric, reference):
    rng, monitor = np.random.default_rng(1), daily()
    columns = events(rng, errors_with(4, 14, (2, 7, 14, 0.3)), rng.integers(50, 500, (4, 14)))
    monitor.update_many(columns)
    found, late = (
        explain(monitor, **HALVES, metric=metric),
        columns["ts"] >= np.datetime64("2026-01-12"),
    )
    assert found.before == pytest.approx(reference(columns["t"][~late], columns["p"][~late]))
    assert found.after == pytest.approx(reference(columns["t"][late], columns["p"][late]))
    assert abs(found.unexplained) < 0.01 * abs(found.change)


def test_more_positives_do_not_blame_the_misses_for_recall():
    old = state(("a", 1, 1, 8), ("a", 1, 0, 2), ("a", 0, 0, 90))
    new = state(("a", 1, 1, 40), ("a", 1, 0, 10), ("a", 0, 0, 50))
    assert explain(old, new, metric="recall").summary == "no confused pair accounts for a change"


def test_a_matrix_is_compared_with_a_whole_monitor():
    matrix = ConfusionMatrix()
    matrix.update_many(["a", "b"], ["a", "b"])
    found = explain(matrix, state(("x", "a", "a", 3), ("y", "c", "a", 1), ("z", None, "a", 5)))
    assert found.change == -0.25
    assert "'c' predicted as 'a' went from 0% to 25%" in repr(found)


@pytest.mark.parametrize(
    ("other", "options", "message"),
    [
        (None, {}, "two states"),
        (None, HALVES, "no labelled events after"),
        (None, {"before": day(0), "after": day(1)}, "start, end"),
        (state(("a", "cat", "cat", 1)), {}, "'cat'"),
        (state(("a", 1, 1, 1)), {"metric": "tp"}, "cannot be explained"),
        (state(("a", 1, 1, 1)), {"costs": {1: 2}}, "a cost is"),
        (ConfusionMatrix(), {"by": "shop"}, "no windows or slices"),
        ("old.scm", {}, "only a Monitor"),
    ],
)
def test_what_cannot_be_compared_is_refused(other, options, message):
    with pytest.raises(InputError, match=message):
        explain(state(("a", 1, 1, 1)), other, **options)


def test_the_command_explains_periods_states_and_costs(tmp_path):
    monitor = monitored(np.random.default_rng(0), errors_with(3, 14, (2, 7, 14, 0.4)))
    monitor.save(path := str(tmp_path / "state.scm"))

    def run(*flags):
        return CliRunner().invoke(command, [path, *flags], catch_exceptions=False).output

    assert "Largest effect: in shop=2, " in run("--at", "2026-01-12")
    assert "(+0.0000)" in run(path)
    flags = "--before", "..2026-01-12", "--after", "2026-01-12..", "--where", "shop=2"
    document = json.loads(run(*flags, "--cost", "1,0=10", "--format", "json"))
    after = monitor.snapshot(day(7), None, {"shop": 2})
    assert document["after"] == pytest.approx(after.cost({(1, 0): 10}) / after.n)
    assert [(row["true"], row["predicted"]) for row in document["pairs"]] == [(1, 0)]
    with pytest.raises(InputError, match="--cost takes"):
        run("--at", "2026-01-12", "--cost", "1=2")
