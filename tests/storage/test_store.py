import os
import shutil
import sqlite3
import threading
from contextlib import closing
from datetime import date
from pathlib import Path

import pyarrow as pa
import pytest

from streamcm import InputError, Monitor, Store, load
from streamcm.storage.sql import partition, postgresql, sqlite
from streamcm.storage.sql.errors import Fenced, StoreError
from streamcm.storage.sql.locations import is_store
from tests.postgres import new_location, postgres, postgres_url  # noqa: F401

# ruff: noqa: F811
START, HOUR = 1_767_225_600, 3600
SETTINGS = {"true": "label", "pred": "guess", "time": "ts", "window": "1h", "by": "shop"}
ROOT = Path(__file__).resolve().parents[2]


def events(count, first=0, step=600, shops=3):
    return [
        {"label": n % 2, "guess": n // 2 % 2, "ts": START + n * step, "shop": f"s{n % shops}"}
        for n in range(first, first + count)
    ]


def saved(store, batch, name="0"):
    part = store.claim(name)
    bad = part.add(batch)
    part.save({"log": part.offsets.get("log", 0) + len(batch)})
    return bad


def same_results(ours, theirs):
    return str(ours.results().to_pylist()) == str(theirs.results().to_pylist())


@pytest.mark.parametrize("more", [{}, {"keep": "6h"}, {"window": None}, {"by": ["shop", "day"]}])
def test_partitions_add_up_to_one_monitor(new_location, more):
    location, monitor = new_location(), Monitor(**SETTINGS | more)
    with Store(location, **SETTINGS | more) as store:
        for first in range(0, 300, 50):
            batch = [e | {"day": date(2026, 1, 2)} for e in events(80, first, shops=100)]
            saved(store, batch, name=first % 3)
            monitor.update_many(batch)
    with Store(location) as store:
        assert same_results(store.monitor(), monitor)
        assert store.monitor().tally == {"received": 480, "counted": 480}
        assert store.offsets() == {name: {"log": 160} for name in "012"}


@pytest.mark.parametrize("kind", [{"score": "score"}, {"pred": "tags", "multilabel": True}])
def test_scores_and_sets_of_labels_are_kept_and_folded_as_a_monitor_would(new_location, kind):
    settings = {"true": "truth", "time": "ts", "window": "1h", "by": "shop", "keep": "6h", **kind}
    batch = events(700)
    for number, event in enumerate(batch):
        event |= {"score": number % 17 / 16, "tags": ["a", "b", "c"][: number % 4]}
        event["truth"] = event["label"] if "score" in kind else ["b", "c"][: number % 3]
    monitor = Monitor(**settings)
    monitor.update_many(batch)
    with Store(new_location(), **settings) as store:
        for name in range(3):
            saved(store, batch[name::3], name % 2)
        assert list(saved(store, [batch[0] | {"truth": "banana"}])) == [0]
        found = store.monitor()
    assert found.tally == {"received": 701, "counted": 700, "bad_row": 1}
    for ours, theirs in zip(*(m.results().to_pylist() for m in (found, monitor)), strict=True):
        numbers = [name for name, value in theirs.items() if isinstance(value, int | float)]
        assert ours["window_start"] == theirs["window_start"]
        assert [ours[n] for n in numbers] == pytest.approx(
            [theirs[n] for n in numbers], nan_ok=True
        )


def test_a_worker_that_lost_its_partition_saves_nothing(new_location):
    location = new_location()
    with Store(location, **SETTINGS) as one, Store(location) as other:
        frozen = one.claim("0")
        frozen.add(events(5))
        saved(other, events(5))
        with pytest.raises(Fenced):
            frozen.save({"log": 99})
        with pytest.raises(StoreError, match="claim it again"):
            frozen.add(events(1))
        assert one.monitor().tally["received"] == 5
        assert one.claim("0").offsets == {"log": 5}


def test_a_claim_between_a_saves_reading_and_writing_fences_it(new_location, monkeypatch):
    with Store(new_location(), **SETTINGS) as store:
        part, changed_rows = store.claim("0"), partition.blocks.changed_rows
        part.add(events(5))

        def then_claimed(*arguments):
            store.claim("0")
            return changed_rows(*arguments)

        monkeypatch.setattr(partition.blocks, "changed_rows", then_claimed)
        with pytest.raises(Fenced):
            part.save({"log": 5})
        assert store.monitor().tally["received"] == 0


def test_reads_are_whole_while_workers_create_and_fill_the_store(new_location):
    location, groups = new_location(), []

    def work(name):
        with Store(location, **SETTINGS) as store:
            groups.append(store.shared("group", name))
            for first in range(15):
                saved(store, events(10, first, shops=first + 1), name)

    workers = [threading.Thread(target=work, args=[name]) for name in "abc"]
    for worker in workers:
        worker.start()
    with Store(location, **SETTINGS) as store:
        while any(worker.is_alive() for worker in workers):
            monitor = store.monitor()
            assert monitor.snapshot().n == monitor.tally["counted"]
        assert store.monitor().snapshot().n == 450
    assert groups in (["a"] * 3, ["b"] * 3, ["c"] * 3)


def test_work_goes_on_after_a_database_restart(postgres, postgres_url):
    with Store(postgres_url, **SETTINGS) as store:
        saved(store, events(5))
        part = store.claim("0")
        part.add(events(5))
        postgres.stop()
        try:
            with pytest.raises(StoreError) as failure:
                part.save({"log": 10})
        finally:
            postgres.start()
        assert failure.value.transient
        saved(store, events(5))
        assert (store.monitor().snapshot().n, store.offsets()) == (10, {"0": {"log": 10}})


def test_postgresql_ends_the_write_of_a_frozen_worker(postgres_url, monkeypatch):
    monkeypatch.setattr(postgresql, "FROZEN_AFTER", 0.3)
    with Store(postgres_url, **SETTINGS) as frozen, Store(postgres_url) as other:
        part, claims = frozen.claim("0"), []
        with pytest.raises(StoreError) as failure:
            part._commit([], lambda connection: claims.append(other.claim("0")))
        assert failure.value.transient
        assert claims[0].epoch == 2


def test_each_postgresql_schema_holds_its_own_store(postgres_url):
    with pytest.importorskip("psycopg").connect(postgres_url) as connection:
        connection.execute("CREATE SCHEMA fraud")
    own = postgres_url + "&options=-csearch_path%3Dfraud"
    with Store(postgres_url, true="t", pred="p") as first, Store(own, **SETTINGS) as second:
        saved(second, events(5))
        assert (first.monitor().tally["received"], second.monitor().tally["received"]) == (0, 5)


def test_a_locked_sqlite_file_is_a_passing_failure(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "LOCK_WAIT", 0.05)
    path = tmp_path / "s.db"
    with Store(path, **SETTINGS) as store, closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreError, match="locked") as failure:
            store.claim("0")
        assert failure.value.transient
        assert store.monitor().tally["received"] == 0


def test_bad_rows_never_cost_their_neighbours(new_location):
    batch = events(40)
    faults = {0: {"label": 0.5}, 3: {"ts": "soon"}, 4: {"guess": 0.5}, 9: {"shop": [7]}}
    faults |= {11: {"ts": 1e30}, 12: {"label": [1]}, 20: {"label": None, "guess": None}}
    faults |= {21: {"ts": None}}
    for row, fault in faults.items():
        batch[row] |= fault
    with Store(new_location(), **SETTINGS) as store:
        bad = saved(store, batch)
        assert list(bad) == list(faults)
        assert "'soon' is not a time" in bad[3]
        assert list(saved(store, [batch[0], batch[9]], "another")) == [0, 1]
        reasons = {"bad_row": 8, "missing_prediction": 1, "missing_time": 1}
        assert store.monitor().tally == {"received": 42, "counted": 32, **reasons}


def test_one_stray_truth_does_not_spoil_a_store_of_scores(tmp_path):
    with Store(tmp_path / "s.db", true="t", score="s", threshold=0.5) as store:
        part = store.claim("0")
        bad = part.add({"t": pa.array(["1", "banana", "0"]), "s": [0.9, 0.1, 0.2]}, ["t"])
        part.save({})
        assert list(bad) == [1]
        assert store.monitor().results(["recall"])["n"].to_pylist() == [2]


def test_partitions_that_disagree_on_text_and_numbers_leave_the_store_readable(tmp_path):
    with Store(tmp_path / "s.db", true="t", pred="p") as store:
        late = store.claim("1")
        late.add([{"t": "a", "p": "a"}])
        saved(store, [{"t": 1, "p": 1}])
        late.save({})
        assert store.monitor().snapshot().labels == ["1", "a"]
        saved(store, [{"t": 1, "p": 1}] * 20, "1")
        assert store.monitor().tally == {"received": 22, "counted": 21, "bad_row": 1}


def test_the_slice_limit_holds_across_partitions_and_can_be_raised(new_location):
    location = new_location()
    with Store(location, **SETTINGS, max_slices=4) as store:
        saved(store, events(3, shops=9))
        with pytest.raises(InputError, match="more than 4 slices"):
            saved(store, events(3, 3, shops=9), "1")
    with Store(location, max_slices=9) as store:
        saved(store, events(3, 3, shops=9), "1")
    with Store(location) as store:
        assert store.monitor().results().num_rows == 6


def test_rejects_are_tallied_and_bounded(new_location, monkeypatch):
    monkeypatch.setattr(partition, "MOST_REJECTS", 5)
    with Store(new_location(), **SETTINGS) as store:
        part = store.claim("0")
        for offset in range(12):
            part.reject("log", offset, "no\0 \ud800", b"\0" * 10**6 if offset % 2 else None)
            if offset % 4 == 3:
                part.save({})
        assert store.monitor().tally == {"received": 12, "counted": 0, "bad_row": 12}
        kept = store.rejected(100).to_pydict()
        assert kept["offset"] == [7, 8, 9, 10, 11]
        assert kept["payload"][-2:] == [None, b"\0" * partition.LONGEST_PAYLOAD]
        assert store.rejected(2)["offset"].to_pylist() == [10, 11]


def test_only_recent_windows_are_read_on_request(new_location):
    with Store(new_location(), **SETTINGS) as store:
        saved(store, [*events(60), events(1)[0] | {"ts": 4e9}])
        assert store.monitor(START + 7 * HOUR).snapshot(end=START + 24 * HOUR).n == 18
        assert store.monitor(last=2).snapshot(end=START + 24 * HOUR).n == 12


def test_a_save_writes_only_the_blocks_that_changed(tmp_path):
    path = tmp_path / "s.db"
    with Store(path, **SETTINGS) as store, closing(sqlite3.connect(path)) as db:
        saved(store, events(5000, step=60, shops=200))
        db.executescript(
            "CREATE TABLE seen (pane); CREATE TRIGGER t AFTER UPDATE ON streamcm_blocks "
            "BEGIN INSERT INTO seen VALUES (new.pane); END"
        )
        saved(store, events(1))
        assert db.execute("SELECT * FROM seen").fetchall() == [(START * 10**6,)]


def test_unlike_settings_are_refused_naming_both(new_location):
    location = new_location()
    Store(location, **SETTINGS).close()
    with pytest.raises(InputError, match=r"made with pred='guess'.* pred='other'"):
        Store(location, **SETTINGS | {"pred": "other"})
    with pytest.raises(InputError, match=r"id=None.* id='key'"):
        Store(location, **SETTINGS, id="key")


def test_reading_creates_and_changes_no_file(tmp_path):
    path = tmp_path / "odd ?#% name.db"
    with pytest.raises(InputError, match="there is no store"):
        Store(path)
    assert not list(tmp_path.iterdir())
    with Store(path, **SETTINGS) as writer:
        saved(writer, events(5))
        assert is_store(path)
        assert load(path).snapshot().n == 5
    before = path.read_bytes(), path.stat().st_mtime_ns
    assert is_store(path)
    assert load(path).snapshot().n == 5
    assert (path.read_bytes(), path.stat().st_mtime_ns) == before
    assert os.listdir(tmp_path) == [path.name]


def test_other_files_are_refused_and_left_alone(tmp_path):
    path = tmp_path / "events.csv"
    path.write_text("label,guess\n" * 50)
    assert not is_store(path)
    with pytest.raises(StoreError, match="not a database") as failure:
        Store(path, **SETTINGS)
    assert not failure.value.transient
    assert path.read_text() == "label,guess\n" * 50


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2@/db?host={folder}",
        "postgresql://me@/db?host={folder}&password=hunter2",
        "postgresql://me:pw@hunter2@/db?host={folder}",
        "postgresql://me:hunter2/db?host={folder}",
        "mysql://me:hunter2@/db",
    ],
)
def test_passwords_stay_out_of_messages(tmp_path, url):
    pytest.importorskip("psycopg")
    with pytest.raises((StoreError, InputError)) as failure:
        Store(url.format(folder=tmp_path), **SETTINGS)
    assert "hunter2" not in str(failure.value)
    assert failure.value.__cause__ is None


def test_a_store_of_schema_version_1_is_read_and_continued(tmp_path):
    path = shutil.copy(ROOT / "tests/fixtures/store1/join.db", tmp_path)
    with Store(path) as store:
        assert store.monitor().tally == {
            "received": 3,
            "counted": 1,
            "bad_row": 1,
            "missing_label": 1,
        }
        assert store.rejected()["payload"].to_pylist() == [b"{"]
        part = store.claim("0")
        assert part.offsets == {"log": 5}
        part.add_labels([{"id": "b", "label": 0, "at": START}])
        part.add([{"id": "c", "guess": 0, "ts": START, "shop": "s", "w": 4}])
        part.save({})
        assert store.monitor().snapshot().to_numpy().tolist() == [[0, 3], [4, 2]]


def test_a_newer_schema_is_refused(tmp_path):
    Store(tmp_path / "s.db", **SETTINGS).close()
    with closing(sqlite3.connect(tmp_path / "s.db")) as db, db:
        db.execute("UPDATE streamcm_facts SET value = '3' WHERE name = 'version'")
    with pytest.raises(InputError, match="newer streamcm"):
        Store(tmp_path / "s.db")
