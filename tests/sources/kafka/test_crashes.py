"""Three worker processes, through every kind of failure, against a batch join in SQL."""

import json
import random
import re
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import psycopg
import pytest

from streamcm import Store
from tests.brokers import wait_until
from tests.postgres import postgres  # noqa: F401

pytest_plugins = ["tests.brokers"]

PARTITIONS, START = 6, 1_800_000_000
BATCH_JOIN = """
    SELECT ts / 3600, shop, label, guess, count(*)
    FROM (SELECT DISTINCT * FROM predictions)
    JOIN (SELECT id, label, max(rowid) FROM labels GROUP BY id) USING (id)
    GROUP BY 1, 2, 3, 4
"""


class Traffic:
    """Labels that come late, early, twice, corrected or never; repeats; and poison."""

    def __init__(self, broker):
        self.topics = {name: broker.topic(PARTITIONS) for name in ("predictions", "labels")}
        self.sent = {name: [] for name in self.topics}
        self.poison = 0
        self._producer, self._chance, self._ids = broker.producer(), random.Random(5), 0

    def send_some(self):
        chance = self._chance
        for _ in range(30):
            self._ids += 1
            for id in [self._ids] + [chance.randint(1, self._ids)] * (chance.random() < 0.1):
                own = random.Random(id)
                row = {"id": id, "ts": START + id, "shop": own.choice("abc")}
                self._send("predictions", row | {"guess": own.randrange(3)})
            label = {"id": max(1, self._ids + chance.randint(-900, 100))}
            self._send("labels", label | {"label": chance.randrange(3)})
        self._producer.produce(self.topics["predictions"], b"{", str(self._ids))
        self.poison += 1
        assert self._producer.flush(30) == 0

    def _send(self, name, row):
        self._producer.produce(self.topics[name], json.dumps(row), str(row["id"]))
        self.sent[name].append(row)

    def batch_join(self):
        with closing(sqlite3.connect(":memory:")) as database:
            for name, rows in self.sent.items():
                database.execute(f"CREATE TABLE {name} ({', '.join(rows[0])})")
                marks = ", ".join(f":{column}" for column in rows[0])
                database.executemany(f"INSERT INTO {name} VALUES ({marks})", rows)
            return {row[:4]: row[4] for row in database.execute(BATCH_JOIN)}


class Worker(subprocess.Popen):
    def __init__(self, command, log):
        self._log = log
        with log.open("w") as file:
            super().__init__(command, stdout=file, stderr=file)

    def said(self, pattern):
        return re.search(pattern, self._log.read_text())

    def is_counting(self):
        assert self.poll() is None, self._log.read_text()
        return self.said(r"(?m)^[1-9][\d,]* messages/s")


class Group:
    """Every wait is for something to happen, while traffic keeps coming."""

    def __init__(self, command, traffic, state, folder):
        self._command, self._traffic, self._state, self._folder = command, traffic, state, folder
        self.everyone = []
        self.workers = [self.started() for _ in range(3)]

    def started(self, *flags):
        log = self._folder / f"worker{len(self.everyone)}.log"
        self.everyone.append(Worker([*self._command, *flags], log))
        return self.everyone[-1]

    def until(self, condition):
        wait_until(lambda: self._traffic.send_some() or time.sleep(0.03) or condition(), 40)

    def until_all_count(self):
        self.until(lambda: all(worker.is_counting() for worker in self.workers))

    def until_every_partition_is_saved(self):
        with Store(self._state) as store:
            old = store.offsets()
            self.until(
                lambda: sum(v != old.get(k) for k, v in store.offsets().items()) == PARTITIONS
            )

    def until_one_says(self, pattern):
        self.until(lambda: any(worker.said(pattern) for worker in self.workers))

    def replace(self, number, how):
        self.workers[number].send_signal(how)
        assert self.workers[number].wait(30) == (0 if how == signal.SIGTERM else -how)
        self.workers[number] = self.started()

    def freeze_until_fenced(self):
        """It sleeps through losing its partitions, and wakes with unsaved counts of them."""
        for worker in self.workers * 3:  # one that was frozen just after a save has none
            # The last saves may have been those of a rebalance, during which nobody holds anything.
            self.until_every_partition_is_saved()
            self._traffic.send_some()
            time.sleep(0.1)
            worker.send_signal(signal.SIGSTOP)
            if not is_locked(self._state):  # else it is in mid-save, and nobody can take over
                self.until_every_partition_is_saved()
            worker.send_signal(signal.SIGCONT)
            self.until_every_partition_is_saved()
            if worker.said("another worker has claimed"):
                return
        pytest.fail("no frozen worker was fenced")


def is_locked(state):
    lock = "SET lock_timeout = 500; LOCK streamcm_partitions IN SHARE MODE"
    try:
        execute(state, lock if "://" in state else "BEGIN IMMEDIATE", wait=0.5)
    except (sqlite3.OperationalError, psycopg.OperationalError):
        return True
    return False


def execute(state, statement, wait=30):
    connection = psycopg.connect(state) if "://" in state else sqlite3.connect(state, timeout=wait)
    with closing(connection), connection:
        connection.execute(statement)


# These fail a save midway, after its offsets are written.
REFUSE_WRITES = {
    "sqlite": (
        "CREATE TRIGGER refusal BEFORE INSERT ON streamcm_ids "
        "BEGIN SELECT raise(ABORT, 'refusal'); END",
        "DROP TRIGGER refusal",
    ),
    "postgresql": (
        "ALTER TABLE streamcm_ids ADD CONSTRAINT refusal CHECK (false) NOT VALID",
        "ALTER TABLE streamcm_ids DROP CONSTRAINT refusal",
    ),
}


@pytest.mark.parametrize(
    ("database", "assignor"), [("sqlite", "range"), ("postgresql", "cooperative-sticky")]
)
def test_counts_equal_a_batch_join_after_every_failure(
    request, broker, tmp_path, database, assignor
):
    server = request.getfixturevalue("postgres") if database == "postgresql" else None
    state = server.new_database() if server else str(tmp_path / "state.db")
    traffic, chance = Traffic(broker), random.Random(7)
    client = broker.quick | {"partition.assignment.strategy": assignor}
    settings = tmp_path / "settings.toml"
    settings.write_text("[kafka]\n" + "".join(f"{k} = {v!r}\n" for k, v in client.items()))
    command = [sys.executable, "-m", "streamcm", "consume", "--config", settings, "--state", state]
    command += ["--brokers", broker.address, "--topic", traffic.topics["predictions"]]
    command += ["--truth-topic", traffic.topics["labels"], "--id", "id", "--save-every", "0.3"]
    command += ["--true", "label", "--pred", "guess", "--by", "shop"]
    command += ["--time", "ts", "--window", "1h"]
    group = Group(command, traffic, state, tmp_path)
    try:
        group.until_all_count()
        group.freeze_until_fenced()
        for signals in ([signal.SIGKILL], [signal.SIGTERM, signal.SIGKILL]):
            for number, how in zip(chance.sample(range(3), len(signals)), signals, strict=True):
                time.sleep(chance.uniform(0, 0.3))
                group.replace(number, how)
            group.until_all_count()
        refuse, allow = REFUSE_WRITES[database]
        execute(state, refuse)
        group.until_one_says("refusal")
        execute(state, allow)
        group.until_every_partition_is_saved()
        if server:
            server.stop()
            try:
                group.until_one_says("failed: .*(connection|server)")
            finally:
                server.start()
            group.until_every_partition_is_saved()
        # For SQLite this is the restart: whoever opens the file next recovers its log.
        for worker in group.workers:
            worker.kill()
        traffic.send_some()
        for worker in [group.started("--until-end") for _ in range(2)]:
            assert worker.wait(40) == 0, worker.said("(?s).*")[0]
    finally:
        for worker in group.everyone:
            worker.kill()
            worker.wait()

    with Store(state) as store:
        monitor = store.monitor()
    expected, found = traffic.batch_join(), {}
    for hour, shop in {key[:2] for key in expected}:
        matrix = monitor.snapshot(hour * 3600, hour * 3600 + 3600, {"shop": shop})
        cells = [(true, guess) for true in matrix.labels for guess in matrix.labels]
        found |= {(hour, shop, *cell): matrix[cell] for cell in cells if matrix[cell]}
    assert found == expected
    tally = monitor.tally
    assert tally["counted"] == sum(expected.values()) > 1000
    assert tally["received"] == len(traffic.sent["predictions"]) + traffic.poison
    assert tally["bad_row"] == traffic.poison
