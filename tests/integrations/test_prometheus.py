import doctest
import re
import sqlite3
from collections import Counter
from contextlib import closing

import numpy as np
import pytest
from prometheus_client import CollectorRegistry
from sklearn import metrics as reference

import streamcm
from streamcm import ConfusionMatrix, Drop, InputError, LateLabels, Monitor, Store
from streamcm.counting.cells import FrozenCells
from streamcm.integrations.prometheus import Collector
from streamcm.integrations.prometheus import collector as collector_module
from streamcm.integrations.prometheus.budget import label_names
from streamcm.storage.sql import blocks
from tests.postgres import postgres  # noqa: F401
from tests.prometheus import Scrape, exposed, promtool

HOURLY = {"true": "t", "pred": "p", "time": "ts", "window": "1h", "by": "shop"}
START = np.datetime64("2026-03-01T00", "h")


def events(rng, hours, size=200, shops=3, classes=3):
    true, predicted = rng.integers(0, classes, (2, size))
    return {
        "t": [None if rng.random() < 0.1 else f"c{n}" for n in true],
        "p": [f"c{n}" for n in np.where(rng.random(size) < 0.6, true, predicted)],
        "ts": (START + rng.choice(hours, size)).astype("datetime64[s]"),
        "shop": [f"s{n}" for n in rng.integers(0, shops, size)],
    }


class Fed:
    """A monitor or a store, beside a plain count of what it was given."""

    def __init__(self, kind, location, **settings):
        self.expected = Counter()
        if kind == "store":
            self.state = Store(location, durable=False, **HOURLY, **settings)
            self._parts = [self.state.claim(name) for name in "ab"]
        else:
            self.state = Monitor(**HOURLY, **settings)

    def add(self, batch):
        if isinstance(self.state, Monitor):
            self.state.update_many(batch)
        else:
            self._parts.reverse()
            self._parts[0].add(batch)
            self._parts[0].save()
        for true, predicted, shop in zip(batch["t"], batch["p"], batch["shop"], strict=True):
            result = "unlabelled" if true is None else "correct" if true == predicted else "wrong"
            self.expected[shop, result] += 1
            if result == "correct":
                self.expected[shop, true, "tp"] += 1
            elif result == "wrong":
                self.expected.update([(shop, true, "fn"), (shop, predicted, "fp")])


def counts_in(scrape):
    order = ("shop", "class", "result", "outcome")
    return {
        tuple(s.labels[name] for name in order if name in s.labels): s.value
        for s in scrape.samples
        if s.value and s.name in ("streamcm_events_total", "streamcm_outcomes_total")
    }


@pytest.mark.parametrize("keep", [None, "3h"])
@pytest.mark.parametrize("kind", ["monitor", "store"])
def test_every_scrape_is_exact_through_late_events_and_folding(kind, keep, tmp_path):
    rng, fed = np.random.default_rng(0), Fed(kind, tmp_path / "s.db", keep=keep)
    collector = Collector(fed.state)
    for hour in range(0, 160, 2):
        is_late = hour in (70, 72, 150)
        hours = [rng.integers(hour + 1) if is_late else hour, hour + 1]
        fed.add(events(rng, hours, 30, 2 + hour // 50, 2 + hour // 60))
        assert counts_in(scrape := Scrape(collector)) == fed.expected
    tally = (fed.state.monitor() if kind == "store" else fed.state).tally
    assert scrape.sum("rows_total") == tally.pop("received")
    assert {name: scrape.sum("rows_total", outcome=name) for name in tally} == tally
    assert scrape.types["streamcm_outcomes"] == "counter"


@pytest.mark.parametrize("kind", ["monitor", "store"])
def test_a_scrape_reads_only_the_windows_that_still_change(kind, tmp_path, monkeypatch):
    rng, fed = np.random.default_rng(0), Fed(kind, tmp_path / "s.db")
    fed.add(events(rng, range(200), 5000))
    collector, read = Collector(fed.state), []
    for _ in range(2):
        Scrape(collector)
    fed.add(events(rng, [199, 200]))
    owner, name = (blocks, "_decoded") if kind == "store" else (FrozenCells, "chunks")
    usual = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda cells: read.append(len(cells)) or usual(cells))
    assert counts_in(Scrape(collector)) == fed.expected
    assert 0 < sum(read) <= (4 if kind == "store" else 2 * 3 * 4 * 3)


@pytest.mark.parametrize("kind", ["monitor", "store"])
@pytest.mark.parametrize("budget", [100, 1000])
def test_overflow_is_pooled_and_stated_and_no_counter_jumps(kind, budget, tmp_path):
    rng, fed = np.random.default_rng(1), Fed(kind, tmp_path / "s.db")
    collector, last = Collector(fed.state, max_series=budget), None
    for turn in range(1, 9):
        fed.add(events(rng, [20 - turn], 300, 10 * turn, 3 * turn))
        scrape = Scrape(collector)
        assert len(scrape.samples) <= budget
        for outcome in ("tp", "fp", "fn"):
            whole = sum(n for key, n in fed.expected.items() if key[2:] == (outcome,))
            assert scrape.sum("outcomes_total", outcome=outcome) == whole
        assert scrape.sum("events_total") == 300 * turn
        assert all(scrape.values[key] >= value for key, value in (last or {}).items())
        last = scrape.values
    own = {s.labels["shop"] for s in scrape.samples if "shop" in s.labels} - {"(other)"}
    assert scrape.sum("pooled", what="slices") == len({key[0] for key in fed.expected} - own) > 0
    if kind == "store":  # as after a restart, or in the worker that takes over
        assert Scrape(Collector(Store(tmp_path / "s.db"), max_series=budget)).values == last


def test_a_store_in_postgresql_is_exact_too(postgres):  # noqa: F811
    rng, fed = np.random.default_rng(0), Fed("store", postgres.new_database())
    collector = Collector(fed.state)
    for hour in (1, 2, 3, 4, 0, 5):
        fed.add(events(rng, [hour]))
        assert counts_in(Scrape(collector)) == fed.expected


def test_a_spelling_that_changes_its_meaning_lowers_no_counter(tmp_path):
    store = Store(tmp_path / "s.db", true="t", pred="p")
    part, collector = store.claim("0"), Collector(store)
    for batch in ({"t": ["NA", "EU"], "p": ["EU", "EU"]}, {"t": ["EU"], "p": ["NA"]}):
        part.add(batch, untyped=("t", "p"))
        part.save()
        assert Scrape(collector).sum("events_total", result="unlabelled") == 1
    assert store.monitor().tally == {"received": 3, "counted": 3}


def test_what_a_correction_lowers_is_a_gauge(tmp_path):
    with LateLabels(tmp_path / "s.db", true="t", pred="p", id="id") as joined:
        joined.add_predictions({"id": [1, 2], "p": ["cat", "dog"]})
        collectors = Collector(joined), Collector(Store(tmp_path / "s.db"))
        for label, correct in (("cat", 1), ("dog", 0), ("cat", 1), ("dog", 0)):
            joined.add_labels({"id": [1], "t": [label]})
            for scrape in map(Scrape, collectors):
                assert scrape.sum("joined_events", result="correct") == correct
                assert scrape.sum("joined_events", result="unlabelled") == 1
                assert scrape.sum("joined_labels") == joined.label_tally["received"]
                assert set(scrape.types.values()) == {"gauge"}


def test_a_scrape_of_a_join_reads_no_waiting_id(tmp_path):
    with LateLabels(tmp_path / "s.db", true="t", pred="p", id="id") as joined:
        joined.add_predictions({"id": [1, 2], "p": ["cat", "dog"]})
    with closing(sqlite3.connect(tmp_path / "s.db")) as database:
        database.execute("DROP TABLE streamcm_ids")
    with Store(tmp_path / "s.db") as store:
        assert Scrape(Collector(store)).sum("joined_events", result="unlabelled") == 2


@pytest.mark.parametrize("window", [None, streamcm.Last(2), streamcm.Decay(half_life=1)])
def test_what_a_revert_a_window_or_decay_lowers_is_a_gauge(window):
    matrix = ConfusionMatrix(window=window)
    collector = Collector(matrix)
    matrix.update_many(["a", "a"], ["a", "a"])
    before = Scrape(collector).sum("current_outcomes", {"class": "a"}, outcome="tp")
    matrix.update("a", "b") if window else matrix.revert("a", "a")
    scrape = Scrape(collector)
    assert before > scrape.sum("current_outcomes", outcome="tp") == matrix["a", "a"]
    assert set(scrape.types.values()) == {"gauge"}


@pytest.mark.parametrize("threshold", [None, 0.4])
@pytest.mark.parametrize("is_monitor", [False, True])
def test_weighted_scores_export_sums_of_losses(is_monitor, threshold):
    rng = np.random.default_rng(0)
    scores, weights = rng.random((2, 500))
    true = (rng.random(500) < scores).astype(int)
    monitor = Monitor(true="t", score="s", weight="w", threshold=threshold)
    monitor.update_many({"t": true, "s": scores, "w": weights})
    state = monitor if is_monitor else monitor.snapshot()
    scrape, name = Scrape(Collector(state)), "{}_total" if is_monitor else "current_{}"
    total = scrape.sum(name.format("events"))
    assert total == pytest.approx(weights.sum())
    for loss, theirs in (("log_loss", reference.log_loss), ("brier", reference.brier_score_loss)):
        ours = scrape.sum(name.format("loss"), loss=loss) / total
        assert ours == pytest.approx(theirs(true, scores, sample_weight=weights))
    missed = scrape.sum(name.format("outcomes"), {"class": "1"}, outcome="fn")
    assert missed == pytest.approx(weights[(true == 1) & (scores < (threshold or 0))].sum())


def test_sets_of_labels_export_each_label_and_count_events_once(tmp_path):
    true, predicted = [["a", "c"], ["b"]], [["a"], ["b"]]
    matrix, monitor = streamcm.MultilabelMatrix(), Monitor(true="t", pred="p", multilabel=True)
    store = Store(tmp_path / "s.db", true="t", pred="p", multilabel=True)
    matrix.update_many(true, predicted)
    monitor.update_many({"t": true, "p": predicted})
    (part := store.claim("0")).add({"t": true, "p": predicted})
    part.save()
    for state, name in ((matrix, "current_{}"), (monitor, "{}_total"), (store, "{}_total")):
        scrape = Scrape(Collector(state))
        assert [scrape.sum(name.format("events"), result=r) for r in ("correct", "wrong")] == [1, 1]
        assert scrape.sum(name.format("outcomes"), outcome="tp") == 2
        assert scrape.sum(name.format("outcomes"), {"class": "c"}) == 1
        assert scrape.sum(name.format("rows")) == 2


def test_class_probabilities_export_their_predictions_and_loss():
    state = streamcm.ClassProbabilities(labels=["a", "b"])
    state.update_many(["a", "b"], [[0.5, 0.5], [0.75, 0.25]])
    scrape = Scrape(Collector(state))
    assert scrape.sum("current_loss") == pytest.approx(np.log(8))
    assert scrape.sum("current_outcomes", {"class": "b"}, outcome="fn") == 1


def awkward():
    columns = ["a.b", "a_b", "class", "__name__", "国", "job"]
    monitor = Monitor(true="t", pred="p", by=columns)
    values = ['"} 1\nup{a="\\', "(other)", "ü", None]
    for value in values:
        monitor.update({"t": value or "x", "p": "007"} | dict.fromkeys(columns, value))
    return monitor, values


def test_values_stay_text_and_names_become_valid_and_distinct():
    monitor, values = awkward()
    names = label_names(monitor.settings.by)
    assert names[:3] == ["a_b_2", "a_b", "slice_class"]
    assert all(re.fullmatch("[a-z][a-z0-9_]*", name) for name in names)
    scrape = Scrape(Collector(monitor))
    for value in values:
        labels = dict.fromkeys(names, value or "") | {"class": value or "x"}
        assert scrape.sum("outcomes_total", labels, outcome="fn") == 1


def test_promtool_finds_no_fault_in_the_series():
    matrix = ConfusionMatrix()
    matrix.update(1, 0)
    for state in (awkward()[0], matrix):
        promtool("check", "metrics", given=exposed(Collector(state)))


def test_firing_incidents_are_series_within_the_budget():
    rng, monitor = np.random.default_rng(0), Monitor(**HOURLY)
    hours, shops, true = (rng.integers(0, n, 80_000) for n in (20, 12, 2))
    is_worse = (hours >= 15) & (shops < 9) & ((shops > 0) | (hours < 16))  # shop 0 recovers
    wrong = rng.random(80_000) < np.where(is_worse, 0.6, 0.1)
    times = (START + hours).astype("datetime64[s]")
    monitor.update_many({"t": true, "p": true ^ wrong, "ts": times, "shop": shops})
    incidents = monitor.alerts([Drop("accuracy", name="worse")], false_alarm_every=1e6)
    scrape = Scrape(Collector(monitor, incidents=lambda: incidents))
    firing = [scrape.sum("alert_firing", alert="worse", shop=str(shop)) for shop in range(12)]
    assert firing == [0, *[1] * 8, 0, 0, 0]
    scrape = Scrape(Collector(monitor, incidents=lambda: incidents, max_series=100))
    assert (scrape.sum("alert_firing"), scrape.sum("alert_firing", pooled="true")) == (8, 4)


def test_a_state_that_cannot_be_read_says_so(tmp_path):
    scrape = Scrape(Collector(lambda: streamcm.load(tmp_path / "gone.scm")))
    assert scrape.values == {("streamcm_readable", frozenset()): 0}


def test_collectors_share_a_registry_only_under_different_prefixes():
    registry = CollectorRegistry()
    registry.register(Collector(ConfusionMatrix()))
    registry.register(Collector(ConfusionMatrix(), prefix="other"))
    with pytest.raises(ValueError, match="Duplicated"):
        registry.register(Collector(ConfusionMatrix()))


@pytest.mark.parametrize(
    "wrong", [{"max_series": 99}, {"max_series": 1e4}, {"prefix": "a-b"}, {"state": "s.db"}]
)
def test_bad_settings_are_refused(wrong):
    with pytest.raises(InputError):
        Collector(**{"state": ConfusionMatrix()} | wrong)


def test_the_docstring_is_right():
    assert tuple(doctest.testmod(collector_module)) == (0, 6)
