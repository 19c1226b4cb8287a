"""The join against a plain model and a batch SQL join, through restarts and failed saves."""

import math
import random
import sqlite3
from collections import Counter
from contextlib import contextmanager

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix

from streamcm import Monitor, Store
from streamcm.join import intake as join_intake
from streamcm.storage.sql import joining
from streamcm.storage.sql.errors import StoreError
from tests.postgres import new_location, postgres  # noqa: F401

START, HOUR = 1_767_225_600, 3600
SETTINGS = {
    "id": "id",
    "true": "label",
    "pred": "guess",
    "time": "ts",
    "window": "1h",
    "by": "model",
}


def messages(rng, ids=60, hours=5):
    """Predictions by up to two models, repeats, corrections, and ids that lack either side."""
    log = []
    for number in range(ids):
        for model in rng.sample(["a", "b"], rng.randrange(3)):
            event = {"id": number, "model": model, "guess": rng.randrange(3), "score": rng.random()}
            event |= {"ts": START + rng.randrange(hours * HOUR), "w": rng.choice([0.1, 0.2, 3.0])}
            log += [event] * rng.choice([1, 1, 2])
        for _ in range(rng.randrange(4)):
            label = {"id": str(number), "label": rng.randrange(3), "at": START + rng.randrange(3)}
            log += [label] * rng.choice([1, 1, 2])
    rng.shuffle(log)
    return log


def cells(monitor):
    """Events by hour, model, truth and prediction, with None for no truth."""
    export = monitor._export()
    entries = export.cells.entries()
    return {
        (
            int(export.starts[p]) // 10**6,
            export.slices[0][s].text,
            export.rows[r],
            export.columns[c],
        ): n
        for (p, s, r, c), n in zip(entries.codes.T.tolist(), entries.events.tolist(), strict=True)
    }


def sql_join(log, by_time):
    db = sqlite3.connect(":memory:")
    db.execute("CREATE TABLE p (id TEXT, model, guess, ts)")
    db.execute("CREATE TABLE l (id TEXT, label, at)")
    db.executemany("INSERT INTO p VALUES (:id, :model, :guess, :ts)", [m for m in log if "ts" in m])
    db.executemany("INSERT INTO l VALUES (:id, :label, :at)", [m for m in log if "at" in m])
    rows = db.execute(
        f"""SELECT ts / 3600 * 3600, model, (
                SELECT label FROM l WHERE l.id = p.id
                ORDER BY {"at DESC, " if by_time else ""} rowid DESC LIMIT 1
            ) AS truth, guess, count(*)
            FROM (SELECT DISTINCT * FROM p) AS p GROUP BY 1, 2, 3, 4"""
    ).fetchall()
    db.close()
    return {row[:4]: row[4] for row in rows}


def add(part, batch):
    assert not part.add([message for message in batch if "ts" in message])
    assert not part.add_labels([message for message in batch if "at" in message])


@contextmanager
def failing(store, when, skipped):
    """After so many writes, one fails: before its commit, or after it, as a lost answer does."""
    database, writing, calls = store.database, store.database.writing, iter(range(99))

    @contextmanager
    def faulty():
        fails = next(calls) == skipped
        with writing() as connection:
            yield connection
            if fails and when == "before":
                raise StoreError("the write failed", transient=True)
        if fails:
            raise StoreError("the answer was lost", transient=True)

    database.writing = faulty
    try:
        yield
    finally:
        del database.writing


def consume(location, settings, log, rng):
    """Two partitions, read in uneven batches by a worker that keeps failing and restarting."""
    store = Store(location, **settings)
    for name in (0, 1):
        own = [message for message in log if int(message["id"]) % 2 == name]
        part = store.claim(name)
        while (offset := part.offsets.get("log", 0)) < len(own):
            for _ in range(rng.randint(1, 2)):
                batch = own[offset : offset + rng.randint(1, 25)]
                add(part, batch)
                offset += len(batch)
            fate = rng.choice(["saved"] * 4 + ["restart", "before", "after"])
            if fate == "saved":
                part.save({"log": offset})
            elif fate == "restart":
                store.close()
                store = Store(location)
                part = store.claim(name)
            else:
                try:
                    with failing(store, fate, rng.randrange(2)):
                        part.save({"log": offset})
                except StoreError:
                    part = store.claim(name)
    with store:
        return store.monitor(), store.label_status()


@pytest.fixture(params=[False, True], ids=["", "crowded"])
def crowded(request, monkeypatch):
    """Ids that share a row, and saves that take several steps: both are rare at this size."""
    if request.param:
        id_keys = join_intake.id_keys

        def few_buckets(*arguments):
            keys, *rest = id_keys(*arguments)
            keys = keys.copy()
            keys["bucket"] %= 7
            return keys, *rest

        monkeypatch.setattr(join_intake, "id_keys", few_buckets)
        monkeypatch.setattr(joining, "IDS_AT_ONCE", 5)


@pytest.mark.parametrize("seed", range(4))
def test_counts_equal_a_batch_sql_join(new_location, crowded, seed):  # noqa: F811
    rng, by_time = random.Random(seed), seed % 2
    log = messages(rng)
    settings = SETTINGS | {"truth_time": "at" if by_time else None}
    monitor, status = consume(new_location(), settings, log, rng)
    expected = sql_join(log, by_time)
    assert cells(monitor) == expected
    predicted = {str(message["id"]) for message in log if "ts" in message}
    labelled = {message["id"] for message in log if "at" in message}
    received = sum("ts" in message for message in log)
    assert monitor.tally["received"] == received
    assert monitor.tally["duplicate"] == received - sum(expected.values())
    assert status.tally["received"] == len(log) - received
    assert status.tally["counted"] == len(labelled & predicted)
    assert status.tally["waiting"] == len(labelled - predicted)


def final_events(log):
    labels = {message["id"]: message["label"] for message in log if "at" in message}
    unique = {(message["id"], message["model"]): message for message in log if "ts" in message}
    return [event | {"label": labels.get(str(event["id"]))} for event in unique.values()]


@pytest.mark.parametrize("seed", range(3))
def test_weights_move_with_their_labels_and_emptied_cells_vanish(tmp_path, seed):
    rng = random.Random(seed)
    log = messages(rng)
    monitor, _ = consume(tmp_path / "s.db", SETTINGS | {"weight": "w"}, log, rng)
    assert cells(monitor) == sql_join(log, False)
    events = [event for event in final_events(log) if event["label"] is not None]
    true, pred, weights = ([event[name] for event in events] for name in ("label", "guess", "w"))
    expected = confusion_matrix(true, pred, sample_weight=weights)
    np.testing.assert_allclose(monitor.snapshot().to_numpy(), expected)


@pytest.mark.parametrize(
    "settings",
    [
        {"score": "score", "threshold": 0.4, "positive": 2, "weight": "w"},
        {"pred": "guess", "ignore": 2},
    ],
)
def test_results_equal_those_of_a_monitor_given_the_joined_events(tmp_path, settings):
    rng = random.Random(5)
    log, settings = messages(rng), {"true": "label", "by": "model", **settings}
    monitor, _ = consume(tmp_path / "s.db", {"id": "id", **settings}, log, rng)
    direct = Monitor(**settings)
    direct.update_many(final_events(log))
    for name, column in direct.results().to_pydict().items():
        if name != "final":
            assert monitor.results()[name].to_pylist() == pytest.approx(column, nan_ok=True), name
    assert monitor.tally.get("ignored") == direct.tally.get("ignored")


class Model:
    """One message at a time, with a default after an hour and a horizon of three."""

    def __init__(self):
        self.cells, self.known, self.labels = Counter(), {}, {}
        self.left_out, self.forgotten = Counter(), []

    def take(self, message, now):
        key = str(message["id"])
        if "at" in message:
            self.labels[key] = message["label"]
        elif (key, message["model"]) in self.known:
            self.left_out["duplicate"] += 1
        elif self.is_forgotten(message["ts"]):
            self.left_out["past_horizon"] += 1
        else:
            is_old = now is not None and message["ts"] <= now - 3 * HOUR
            self.known[key, message["model"]] = message | {"kept": now if is_old else message["ts"]}

    def is_forgotten(self, ts):
        """At the time of a forgotten id, or between two that are within a minute."""
        before = max((other for other in self.forgotten if other <= ts), default=-math.inf)
        return (
            min((other for other in self.forgotten if other >= ts), default=math.inf) - before <= 60
        )

    def age(self, now):
        for (key, model), event in list(self.known.items()):
            if event["ts"] <= now - HOUR:
                event["default"] = 0
            if event["kept"] <= now - 3 * HOUR:
                self.forgotten.append(event["ts"])
                self.cells[self.cell(key, self.known.pop((key, model)))] += 1
                if not any(other == key for other, _ in self.known):
                    self.labels.pop(key, None)

    def cell(self, key, event):
        truth = self.labels.get(key, event.get("default"))
        return event["ts"] // HOUR * HOUR, event["model"], truth, event["guess"]


@pytest.mark.parametrize("seed", range(2))
def test_defaults_and_the_horizon_follow_the_model(new_location, crowded, seed):  # noqa: F811
    rng, model = random.Random(seed), Model()
    log = messages(rng, ids=150, hours=12)
    log.sort(
        key=lambda m: m.get("ts", START + rng.random() * 12 * HOUR) + rng.expovariate(1) * HOUR
    )
    waits = {"default_label": 0, "default_after": "1h", "horizon": "3h"}
    with Store(new_location(), **SETTINGS, **waits) as store:
        part = store.claim("0")
        for first in range(0, len(log), 40):
            batch, caught_up = log[first : first + 40], rng.random() < 0.7
            now = part._progress.clock.now
            add(part, batch)
            part.save({}, labels_caught_up=caught_up, predictions_caught_up=False)
            for message in batch:
                model.take(message, now and now // 10**6)
            if caught_up and store.label_status().final_before > 0:
                model.age(store.label_status().final_before // 10**6 + HOUR)
        monitor, status = store.monitor(), store.label_status()
    live = Counter(model.cell(key, event) for (key, _), event in model.known.items())
    assert cells(monitor) == model.cells + live
    assert status.predictions["expired"] == model.cells.total() > 50
    assert {reason: monitor.tally[reason] for reason in model.left_out} == model.left_out
    assert monitor.tally["received"] == sum("ts" in message for message in log)
    assert status.tally["received"] == sum("at" in message for message in log)
    assert min(status.tally.values()) > 0
