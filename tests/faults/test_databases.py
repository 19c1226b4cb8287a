"""PostgreSQL's standbys and failovers, and SQLite's limits and files."""

import sqlite3
from contextlib import closing

import pytest

from streamcm import LateLabels, Store
from streamcm.integrations.prometheus import Collector
from streamcm.storage.sql.errors import StoreError
from tests.brokers import wait_until
from tests.consuming import COLUMNS, events, matrix, matrix_of, running
from tests.postgres import new_server
from tests.prometheus import Scrape

pytest_plugins = ["tests.brokers"]

BY_SHOP = {**COLUMNS, "by": "shop"}


class Cluster:
    """A primary and a streaming standby. `url` names both, the standby first."""

    def __init__(self, primary, standby, url):
        self.primary, self.standby, self.primary_url = primary, standby, url
        self.standby_url = url.replace(str(primary.folder), str(standby.folder))
        self.url = f"{self.standby_url},{primary.folder}"

    def replicate(self):
        import psycopg

        with psycopg.connect(self.primary_url) as first, psycopg.connect(self.standby_url) as other:
            written = first.execute("SELECT pg_current_wal_flush_lsn()").fetchone()
            question = "SELECT pg_last_wal_replay_lsn() >= %s"
            wait_until(lambda: other.execute(question, written).fetchone()[0])

    def fall_behind(self):
        """The standby gets nothing that is committed from now on."""
        self.replicate()
        self.standby.stop()

    def fail_over(self):
        self.primary.stop()
        self.standby.start()
        self.standby.promote()


@pytest.fixture
def cluster():
    with new_server() as primary:
        url, standby = primary.new_database(), primary.standby()
        try:
            standby.start()
            yield Cluster(primary, standby, url)
        finally:
            standby.remove()


def sales(shop, count):
    return [row | {"shop": shop} for row in events(count)]


def save(part, rows):
    part.add(rows)
    part.save({"log": part.offsets.get("log", 0) + len(rows)})


def by_shop(store):
    return {row["shop"]: row["n"] for row in store.monitor().results().to_pylist()}


def test_a_save_does_not_go_on_from_one_that_a_failover_lost(cluster):
    with Store(cluster.primary_url + f",{cluster.standby.folder}", **COLUMNS) as store:
        save(part := store.claim("0"), events(100))
        cluster.fall_behind()
        save(part, events(100))
        cluster.fail_over()
        with pytest.raises(StoreError, match="failed over") as failure:
            save(part, events(100))
        assert failure.value.transient
        assert store.claim("0").offsets == {"log": 100}
        assert store.monitor().tally["counted"] == 100


def test_slices_that_a_failover_lost_do_not_lend_their_names_to_others(cluster):
    url = cluster.primary_url + f",{cluster.standby.folder}"
    with Store(url, **BY_SHOP) as worker, Store(url) as other, Store(url) as reader:
        collector = Collector(reader)
        save(part := worker.claim("0"), sales("a", 10))
        cluster.fall_behind()
        save(part, sales("b", 20))
        assert Scrape(collector).sum("events_total", shop="b") == 20
        cluster.fail_over()
        save(other.claim("1"), sales("c", 30))
        assert by_shop(reader) == {"a": 10, "c": 30}
        save(part := worker.claim("0"), sales("b", 5))
        assert Scrape(collector).sum("events_total", shop="c") == 30
        save(part, sales("b", 15))
        assert by_shop(worker) == by_shop(reader) == {"a": 10, "b": 20, "c": 30}
        assert Scrape(collector).sum("events_total", shop="b") == 20


def test_a_consumer_reads_again_what_a_failover_lost_though_its_topic_is_idle(cluster, broker):
    topic, rows = broker.topic(2), events(300)
    url = cluster.primary_url + f",{cluster.standby.folder}"
    with running(broker, topic, url) as seen:
        broker.send(topic, rows[:100], key="id")
        wait_until(lambda: seen[-1].messages == 100)
        cluster.fall_behind()
        broker.send(topic, rows[100:], key="id")
        wait_until(lambda: seen[-1].messages == 300)
        cluster.fail_over()
        wait_until(lambda: seen[-1].messages >= 500 and seen[-1].lag == 0)
    with Store(url) as store:
        assert matrix_of(store) == matrix(rows)


def test_a_writer_passes_over_a_standby_and_waits_for_the_primary(cluster):
    with Store(cluster.url, **COLUMNS) as store:
        save(store.claim("0"), events(10))
        cluster.replicate()
        cluster.primary.stop()
        with Store(cluster.url) as reader:
            assert reader.monitor().tally["counted"] == 10
        with pytest.raises(StoreError) as failure:
            store.claim("0")
        assert failure.value.transient
        cluster.primary.start()
        save(store.claim("0"), events(10))
        assert store.monitor().tally["counted"] == 20


def test_a_reader_leaves_a_standby_once_the_primary_is_back(cluster):
    with Store(cluster.primary_url, **COLUMNS) as writer:
        cluster.replicate()
        cluster.primary.stop()
        cluster.standby.promote()  # so that it no longer follows
        with Store(cluster.primary_url + f",{cluster.standby.folder}") as reader:
            cluster.primary.start()
            save(writer.claim("0"), events(10))
            wait_until(lambda: reader.monitor().tally["counted"] == 10)


def test_every_statement_fits_the_variables_of_an_older_sqlite(tmp_path, monkeypatch):
    def connect(*arguments, connect=sqlite3.connect, **keywords):
        connection = connect(*arguments, **keywords)
        connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
        return connection

    monkeypatch.setattr(sqlite3, "connect", connect)
    rows = [
        row | {"ts": 1_600_000_000 + 3600 * row["id"], "shop": row["id"]} for row in events(3000)
    ]
    settings = {"id": "id", "time": "ts", "window": "1h", "horizon": "1d", "max_slices": 3000}
    with LateLabels(tmp_path / "s.db", **BY_SHOP, **settings) as joined:
        joined.add_predictions(rows)
        joined.add_labels(rows)
        assert joined.store.misplaced(3000) == (3000, 0)
        joined.caught_up()
        part = joined.store.claim("direct")
        for offset in range(1500):
            part.reject("log", offset, "broken", b"{")
        part.save()
        assert len(joined.store.rejected(1500)) == 1000
        assert joined.monitor().join_tally["expired"] > 2000
        assert matrix_of(joined.store) == matrix(rows)


def test_a_save_to_a_file_that_was_deleted_fails(tmp_path):
    with Store(tmp_path / "s.db", **COLUMNS) as store:
        save(part := store.claim("0"), events(10))
        (tmp_path / "s.db").unlink()
        with pytest.raises(StoreError, match="deleted or replaced"):
            save(part, events(10))


def test_a_file_that_vacuum_has_shrunk_is_not_taken_for_damaged(tmp_path):
    path = tmp_path / "s.db"
    with Store(path, **COLUMNS) as store, closing(sqlite3.connect(path)) as other:
        part, sizes = store.claim("0"), []
        for script in ("CREATE TABLE t AS SELECT zeroblob(999999)", "DROP TABLE t; VACUUM"):
            other.executescript(f"{script}; PRAGMA wal_checkpoint(TRUNCATE)")
            sizes.append(path.stat().st_size)
            save(part, events(10))
        assert sizes[1] < sizes[0]
        assert store.monitor().tally["counted"] == 20
