"""Outcomes that are never seen, and labels that are defaults, against a plain list of events."""

import csv
import math
import pickle
import shutil
from pathlib import Path

import pytest
from prometheus_client import CollectorRegistry

from streamcm import (
    ConfusionMatrix,
    Coverage,
    Floor,
    InputError,
    LateLabels,
    Monitor,
    Sliding,
    Store,
    compare,
    explain,
    load,
)
from streamcm.display.html_report.monitors import monitor_contents
from streamcm.integrations.prometheus import Collector
from tests.command import as_json, run

START, DAY, DAYS = 1_767_225_600, 86_400, 6
DAILY = {"true": "fraud", "time": "ts", "window": "1d"}
JOIN = {"id": "id", "default_label": 0, "default_after": "30d"}
KINDS = {
    "classes": {"pred": "flagged"},
    "confidence": {"pred": "flagged", "confidence": "confidence"},
    "scores": {"score": "score", "threshold": 0.5},
    "no curves": {"score": "score", "threshold": 0.5, "curves": False},
    "probabilities": {"probabilities": ["rest", "score"], "labels": [0, 1]},
    "weights": {"pred": "flagged", "weight": "amount"},
}
OPEN = ["precision", "recall", "f1", "specificity", "fpr", "accuracy", "mcc", "macro_f1", "fp"]
PAST = {"end": START + DAYS * DAY}


def payments(blocked=lambda day, n: True, flagged=20, days=DAYS):
    """100 a day. Three in five flagged ones are fraud, and 4 of the others."""
    return [
        {
            "id": f"{day}/{n}",
            "ts": START + day * DAY,
            "shop": "ab"[n % 2],
            "flagged": int(n < flagged),
            "score": (score := 0.9 - n / 100 if n < flagged else 0.3 - n / 1000),
            "rest": 1 - score,
            "confidence": max(score, 1 - score),
            "amount": 2.5,
            "blocked": n < flagged and blocked(day, n),
            "truth": int(n % 5 < 3 if n < flagged else n >= 96),
        }
        for day in range(days)
        for n in range(100)
    ]


def from_day_three(day, n):
    return day >= 3


def chargebacks(events):
    return [{"id": e["id"], "fraud": 1} for e in events if e["truth"] and not e["blocked"]]


def much_later(times=1):
    """Enough events to move the clock past every default."""
    return [
        e | {"id": f"late {e['id']}", "ts": START + 90 * DAY}
        for e in payments(flagged=0, days=times)
    ]


def fill(joined, events):
    joined.add_predictions(events + much_later(len(events) // 700 + 1))
    joined.add_labels(chargebacks(events))
    joined.caught_up()


@pytest.fixture
def join(tmp_path):
    def monitor(events, kind="classes", **settings):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.db"
        with LateLabels(path, **DAILY | JOIN | KINDS.get(kind, {}) | settings) as joined:
            fill(joined, events)
            return joined.monitor()

    return monitor


def with_truth(events):
    return [e | {"fraud": None if e["blocked"] else e["truth"]} for e in events]


def counted(events, kind="classes", **settings):
    monitor = Monitor(**DAILY | KINDS[kind] | settings, unobserved="blocked")
    monitor.update_many(with_truth(events))
    return monitor


def rows_of(state, metrics, **query):
    return state.results(metrics, **PAST | query).to_pylist()


def undefined(row):
    return {name for name, value in row.items() if isinstance(value, float) and math.isnan(value)}


def with_bounds(names):
    return {name + end for name in names for end in ("", "_low", "_high")}


def write_csv(path, rows):
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


@pytest.mark.parametrize("kind", KINDS)
def test_blocked_payments_leave_all_but_npv_undefined(join, kind):
    monitor = join(payments(from_day_three), kind, unobserved="blocked")
    rows = rows_of(monitor, [*OPEN, "npv"], interval=0.95)
    assert [undefined(row) for row in rows] == [set()] * 3 + [with_bounds(OPEN)] * 3
    assert [row["precision"] for row in rows[:3]] == pytest.approx([0.6] * 3)
    assert [row["npv"] for row in rows] == pytest.approx([0.95] * 6)
    sizes = [(r["n"], r["defaulted"], r["unobserved"], r["unlabelled"], r["final"]) for r in rows]
    assert sizes == [(100, 84, 0, 0, True)] * 3 + [(80, 76, 20, 0, True)] * 3
    assert monitor.tally == {
        "received": 700,
        "counted": 540,
        "missing_label": 100,
        "unobserved": 60,
    }


@pytest.mark.parametrize(
    ("kind", "metrics"),
    [
        ("scores", ["roc_auc", "average_precision", "log_loss", "brier"]),
        ("probabilities", ["log_loss", "macro_roc_auc", "top_1_accuracy"]),
    ],
)
@pytest.mark.parametrize("marks", [{"unobserved": "blocked"}, {}])
def test_metrics_of_scores_are_undefined_too(join, kind, metrics, marks):
    monitor = join(payments(), kind, **marks)
    assert [undefined(row) for row in rows_of(monitor, metrics)] == [set(metrics)] * DAYS
    frozen = load(monitor.snapshot(**PAST).to_bytes())
    assert all(math.isnan(frozen.metric(name)) for name in metrics)
    assert (frozen.tally["received"], "unobserved" in frozen.tally) == (600, True)
    assert "unobserved" in frozen.report()
    assert not undefined(rows_of(join(payments(lambda day, n: False), kind, **marks), metrics)[0])


@pytest.mark.parametrize(
    "query",
    [{}, {"by": []}, {"cumulative": True}, {"window": Sliding("2d", every="1d")}, {"window": None}],
    ids=str,
)
def test_each_row_counts_its_own_events(join, query):
    events = payments(lambda day, n: day == 2 and n % 2 == 0)
    rows = rows_of(join(events, by="shop", unobserved="blocked"), ["precision"], **query)
    assert {row["unobserved"] > 0 for row in rows} == {True, False}
    for row in rows:
        first = row["window_start"].timestamp() if "window_start" in row else START
        first = START if "cumulative" in query else first
        end = row["window_end"].timestamp() if "window_end" in row else math.inf
        own = [
            e for e in events if first <= e["ts"] < end and e["shop"] == row.get("shop", e["shop"])
        ]
        flagged = [e["truth"] for e in own if e["flagged"]]
        assert row["unobserved"] == sum(e["blocked"] for e in own)
        assert row["defaulted"] == sum(not (e["blocked"] or e["truth"]) for e in own)
        expected = math.nan if row["unobserved"] else sum(flagged) / len(flagged)
        assert row["precision"] == pytest.approx(expected, nan_ok=True)


def test_only_the_classes_that_are_touched_are_undefined():
    monitor = Monitor(true="t", pred="p", unobserved="held")
    seen = [{"t": t, "p": p} for t, p in ["aa", "aa", "ab", "bb", "bb", "cc", "cb", "ca"] * 10]
    monitor.update_many([event | {"held": 0} for event in seen] + [{"p": "c", "held": 1}] * 10)
    rows = monitor.results(["precision"], per_class=True).to_pydict()
    assert rows["precision"] == pytest.approx([2 / 3, 0.5, math.nan], nan_ok=True)
    assert rows["unobserved"] == [10] * 3


def test_a_negligible_few_leave_the_metrics_as_they_are():
    events = payments(lambda day, n: (day, n) == (0, 0), days=20)
    monitor = counted(events, "scores", window=None)
    row = monitor.results(["precision", "specificity", "roc_auc"], interval=0.95).to_pylist()[0]
    assert (undefined(row), row["unobserved"]) == (set(), 1)
    assert row["precision"] == monitor.snapshot().precision() == 239 / 399
    assert 0.2 < monitor.snapshot().best_threshold() < 0.9


def test_rare_flags_do_not_pass_for_no_false_alarms():
    monitor = counted(payments(lambda day, n: True, flagged=0, days=20), window=None)
    monitor.update_many([{"flagged": 1, "blocked": True}] * 5)
    row = monitor.results(["fpr", "specificity", "accuracy"]).to_pylist()[0]
    assert undefined(row) == {"fpr", "specificity"}


def test_single_events_batches_merges_and_files_agree():
    events = payments(from_day_three)
    whole, single = counted(events), counted([])
    for event in with_truth(events):
        single.update(event)
    merged = load(counted(events[::2]).to_bytes()) + counted(events[1::2])
    expected = rows_of(whole, ["precision", "npv"])
    assert [row["unobserved"] for row in expected] == [0, 0, 0, 20, 20, 20]
    for other in single, merged, pickle.loads(pickle.dumps(whole)):
        assert str(rows_of(other, ["precision", "npv"])) == str(expected)
        assert other.tally == {"received": 600, "counted": 540, "unobserved": 60}


def test_a_slice_that_is_all_unobserved_has_a_row():
    rows = counted(payments(), by="blocked", window=None).results(["npv"]).to_pydict()
    assert (rows["n"], rows["unobserved"]) == ([480, 0], [0, 120])


def test_a_flag_that_is_neither_true_nor_false_is_refused():
    monitor = counted(payments())
    with pytest.raises(InputError, match=r"blocked.*neither true nor false"):
        monitor.update(payments()[0] | {"blocked": "perhaps"})
    assert monitor.tally["received"] == 600


@pytest.mark.parametrize("settings", [{}, {"horizon": "200d"}])
def test_unobserved_events_keep_no_window_waiting(tmp_path, settings):
    events = payments(from_day_three)
    keywords = DAILY | KINDS["classes"] | settings
    with LateLabels(tmp_path / "j.db", id="id", unobserved="blocked", **keywords) as joined:
        joined.add_predictions(events)
        joined.add_labels([e for e in with_truth(events) if not e["blocked"]])
        joined.caught_up()
        rows = rows_of(joined, ["npv"], interval=0.95)
        assert [(row["final"], undefined(row)) for row in rows] == [(True, set())] * DAYS
        assert joined.monitor().latest().tally == {"received": 100, "counted": 80, "unobserved": 20}
        assert len(joined.alerts(Floor("npv", 0.9999), complete=True)) == 1
        assert len(joined.alerts(Coverage(0.99, wait="1h"), complete=True)) == 0


def test_real_labels_and_corrections_count_after_reopening(tmp_path):
    events, path = payments(days=1), tmp_path / "j.db"
    with LateLabels(path, **DAILY, **JOIN, pred="flagged", unobserved="blocked") as joined:
        fill(joined, events)

    def row_after(labels):
        with LateLabels(path) as joined:
            joined.add_labels(labels)
            (row,) = rows_of(joined, ["precision"])
        return row["precision"], row["defaulted"], row["unobserved"]

    reviewed = [{"id": e["id"], "fraud": e["truth"]} for e in events if e["blocked"]]
    assert row_after(reviewed[:5]) == pytest.approx((math.nan, 76, 15), nan_ok=True)
    assert row_after(reviewed) == (0.6, 76, 0)
    # The second confirms a default, which leaves the matrix as it is.
    assert row_after([{"id": "0/0", "fraud": 0}, {"id": "0/50", "fraud": 0}]) == (0.55, 75, 0)


@pytest.mark.parametrize("spellings", [("true", "false"), ("1", "0"), ("yes", ""), ("True", "no")])
def test_files_with_flags_in_any_spelling(tmp_path, monkeypatch, spellings):
    monkeypatch.chdir(tmp_path)
    events = payments(from_day_three)
    rows = [e | {"blocked": spellings[not e["blocked"]]} for e in events + much_later()]
    write_csv("p.csv", rows)
    write_csv("l.csv", chargebacks(events))
    found = as_json(
        "evaluate p.csv --truth l.csv --id id --true fraud --pred flagged --time ts --window 1d "
        "--default-label 0 --default-after 30d --unobserved blocked --metric precision"
    )
    rows = [(row["precision"], row["defaulted"], row["unobserved"]) for row in found["rows"]]
    assert rows[:DAYS] == [(0.6, 84, 0)] * 3 + [(None, 76, 20)] * 3


def test_snapshots_stay_undefined_when_saved_and_merged():
    monitor = counted(payments(from_day_three))
    early, late = monitor.snapshot(end=START + 3 * DAY), monitor.latest()
    assert (early.precision(), early.recall()) == (0.6, 0.75)
    for frozen in late, load(late.to_bytes()), early + late, ConfusionMatrix().merge(late):
        assert frozen.tally["unobserved"] == 20
        values = frozen.recall(), frozen.accuracy(), frozen.fp(), frozen.cost({(0, 1): 1})
        values += (*frozen.interval("specificity"), *frozen.recall(average=None))
        values += (*frozen.per_class()["recall"].to_pylist(), frozen.worst_classes()[0].value)
        assert all(map(math.isnan, values))
        assert not {"0.0000", "nan"} & set(frozen.report().split())


@pytest.mark.parametrize("marks", [{"unobserved": "blocked"}, {}])
def test_nothing_is_tuned_compared_explained_or_passed(join, tmp_path, monkeypatch, marks):
    monkeypatch.chdir(tmp_path)
    blind, sound = (
        join(payments(), "scores", **marks),
        counted(payments(lambda *_: False), "scores"),
    )
    for refused in (
        blind.snapshot().best_threshold,
        lambda: compare({"blind": blind, "sound": sound}, "specificity"),
        lambda: explain(sound, blind, metric="recall"),
        lambda: explain(sound, blind, metric="roc_auc"),
        lambda: explain(sound.snapshot(), blind.snapshot(), metric="recall"),
    ):
        with pytest.raises(InputError, match="nobody saw"):
            refused()
    assert explain(sound, blind, metric="npv").after == 0.95
    blind.save("blind.scm")
    tuned = run("tune blind.scm")
    assert (tuned.exit_code, "120 of the events are unobserved" in tuned.stderr) == (2, True)
    gated = run("report blind.scm --fail-under specificity=0.5")
    why = "with 20 outcomes unobserved" if marks else "and a flagged class has only default labels"
    assert (gated.exit_code, f"specificity is undefined, {why}" in gated.stderr) == (1, True)
    assert ("mark them with unobserved=" in gated.stderr) == (not marks)
    assert run("report blind.scm --fail-under npv=0.9").exit_code == 0


def test_tune_takes_the_column_from_a_file(tmp_path):
    write_csv(tmp_path / "p.csv", with_truth(payments()))
    done = run(f"tune {tmp_path}/p.csv --true fraud --score score --unobserved blocked")
    assert (done.exit_code, "nobody saw" in done.stderr) == (2, True)


def test_a_gate_does_not_pass_over_a_slice_that_is_all_unobserved(join, tmp_path):
    join(payments(), by="blocked", unobserved="blocked").save(tmp_path / "s.scm")
    done = run(f"report {tmp_path}/s.scm --fail-under accuracy=0.9")
    assert (done.exit_code, "20 outcomes unobserved" in done.stderr) == (1, True)


def test_an_explanation_has_no_value_for_a_slice_that_is_open():
    before, after = (counted(payments(lambda *_: False, days=20), by="shop") for _ in range(2))
    small = {"ts": START, "shop": "c", "flagged": 0, "fraud": 1}
    after.update_many([small, small | {"flagged": 1, "fraud": None, "blocked": True}])
    rows = explain(before, after, metric="recall").slices.to_pylist()
    assert {row["shop"] for row in rows if "value_after" in undefined(row)} == {"c"}


@pytest.mark.parametrize("kind", KINDS)
def test_a_class_that_never_had_a_real_label_is_taken_as_unobserved(join, kind):
    monitor = load(join(payments(), kind).to_bytes())
    for row in rows_of(monitor, [*OPEN, "npv"]):
        assert (undefined(row), row["npv"]) == (set(OPEN), pytest.approx(0.95))
        assert (row["defaulted"], row["only_defaults"]) == (96, True)
    assert math.isnan(monitor.snapshot(**PAST).metric("precision"))


def test_defaults_of_text_classes_are_recognised(tmp_path):
    events = [e | {"flagged": ["fine", "fraud"][e["flagged"]]} for e in payments() + much_later()]
    keywords = DAILY | JOIN | {"default_label": "fine", "positive": "fraud"}
    with LateLabels(tmp_path / "j.db", pred="flagged", **keywords) as joined:
        joined.add_predictions(events)
        joined.caught_up()
        row = rows_of(joined, ["precision", "npv"])[0]
    assert (undefined(row), row["npv"]) == ({"precision"}, 1)


def test_rows_with_only_defaults_keep_their_value_and_are_marked(join, tmp_path):
    monitor = join(payments(from_day_three))
    rows = rows_of(monitor, ["precision"], interval=0.95)
    assert [row["precision"] for row in rows] == [0.6] * 3 + [0] * 3
    assert [row["only_defaults"] for row in rows] == [False] * 3 + [True] * 3
    assert [len(undefined(row)) for row in rows] == [0] * 3 + [2] * 3
    monitor.save(tmp_path / "s.scm")
    note = "only default labels, first in the window of 2026-01-04"
    assert note in run(f"report {tmp_path}/s.scm").stderr


@pytest.mark.parametrize("blocked", [from_day_three, lambda day, n: day >= 0])
def test_a_few_false_alarms_are_ordinary(join, blocked):
    row = rows_of(join(payments(blocked, flagged=1)), ["precision"], interval=0.95)[-1]
    assert (row["precision"], row["only_defaults"], undefined(row)) == (0, False, set())


def test_many_false_alarms_are_ordinary_for_a_model_that_is_rarely_right(join):
    rows = rows_of(join(payments(lambda day, n: day >= 3 or n > 0)), ["precision"])
    assert [(row["precision"], row["only_defaults"]) for row in rows[2:4]] == [
        (0.05, False),
        (0, False),
    ]


def test_alerts_do_not_judge_what_is_open(join):
    rule = Floor("recall", 0.5)
    midway = payments(lambda day, n: day >= 20, days=26)
    assert len(join(midway, unobserved="blocked").alerts(rule)) == 0
    assert len(join(payments(days=26)).alerts(rule)) == 0
    assert len(join(midway).alerts(rule)) == 1  # unmarked, it may be a collapse


def test_the_page_shows_no_open_metric_or_curve(join):
    monitor = join(payments(), "scores", unobserved="blocked")
    total = monitor_contents(monitor, ["recall", "npv"], [])["grids"]["total"]
    assert (total["values"]["recall"], total["values"]["npv"]) == ([[None]], [[0.95]])
    assert "extras" not in total


@pytest.mark.parametrize("source", ["marked store", "store", "monitor", "snapshot"])
def test_prometheus_has_no_false_counts(tmp_path, source):
    marks = {"unobserved": "blocked"} if source == "marked store" else {}
    with LateLabels(tmp_path / "j.db", **DAILY, **JOIN, pred="flagged", **marks) as joined:
        fill(joined, payments())
        plain, registry = counted(payments()), CollectorRegistry()
        state = {"monitor": plain, "snapshot": plain.snapshot()}.get(source, joined.store)
        registry.register(Collector(state))
        samples = [sample for family in registry.collect() for sample in family.samples]
    counts = [s.value for s in samples if s.labels.get("result") in ("correct", "wrong")]
    counts += [s.value for s in samples if s.labels.get("outcome") in ("tp", "fn")]
    assert len(counts) >= 4
    assert all(map(math.isnan, counts))


def test_a_store_from_0_1_0_does_not_say_that_it_has_no_defaults(tmp_path):
    shutil.copy(Path(__file__).parents[1] / "fixtures/store1/join.db", tmp_path)
    events = [e | {"guess": e["flagged"], "w": 1} for e in payments() + much_later()]
    same = {"true": "label", "pred": "guess", "weight": "w", "time": "ts", "by": "shop"}
    monitors = []
    for name, settings in ("join.db", {}), ("new.db", same | JOIN | {"window": "1h"}):
        with Store(tmp_path / name, **settings) as store:
            part = store.claim("more")
            part.add({column: [e[column] for e in events] for column in store.columns})
            part.save({})
            monitors.append(store.monitor())
    old, new = monitors
    assert old.join_tally["defaulted"] > 0
    assert "defaulted" in new.results(["accuracy"]).column_names
    for state in old, load(old.to_bytes()), old + new, new + old + new:
        assert "defaulted" not in state.results(["accuracy"]).column_names
