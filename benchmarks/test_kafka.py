"""JSON from Kafka into hourly windows by country, against the usual ways to do that in Python.

All read one topic of one mock cluster, with the same client tuning, and are timed from their
first message to their last: joining a group takes a fixed time that says nothing of speed.
Quix Streams pins an older client, so STREAMCM_QUIX_PYTHON names an interpreter that has it.
"""

import json
import os
import random
import subprocess
import sys
import time
import uuid
from collections import defaultdict

import numpy as np
import pytest
from confluent_kafka import Consumer
from river.metrics import ConfusionMatrix

from streamcm import InputError, Store, consume, load
from streamcm.sources.kafka.client import TUNING
from streamcm.sources.kafka.decoded import Fields
from streamcm.sources.kafka.json_messages import JsonDecoder
from streamcm.sources.kafka.records import Records
from tests.brokers import MockBroker, wait_until

CLASSES = ["cat", "dog", "emu", "fox", "yak"]
COUNTRIES = [a + b for a in "ABCDE" for b in "ABCDEFGHIJ"]
START = 1_800_000_000
COLUMNS = {"true": "label", "pred": "prediction", "time": "ts", "window": "1h", "by": "country"}

QUIX = """
import json, sys, tempfile, time
from quixstreams import Application
from quixstreams.models.topics import TopicAdmin, TopicConfig

address, topic, total, tuning = sys.argv[1], sys.argv[2], int(sys.argv[3]), json.loads(sys.argv[4])
times, latest = [], {}

def described(admin, topic_names, timeout=30):  # at start-up; the mock has no DescribeConfigs
    topics = admin.list_topics(timeout=timeout)
    extra = {"retention.ms": "-1", "retention.bytes": "-1", "cleanup.policy": "delete"}
    return {name: TopicConfig(len(topics[name].partitions), 1, extra) for name in topic_names}

TopicAdmin.inspect_topics = described

def count(cells, event):
    key = event["label"] + " " + event["prediction"]
    cells[key] = cells.get(key, 0) + 1
    return cells

def note(window, key, *_):
    latest[key, window["start"]] = window["value"]
    times.append(time.perf_counter())

with tempfile.TemporaryDirectory() as folder:
    app = Application(
        address, consumer_group=folder, auto_offset_reset="earliest", state_dir=folder,
        consumer_extra_config=tuning, use_changelog_topics=False, loglevel="ERROR",
        auto_create_topics=False, commit_interval=1.0,
    )
    events = app.dataframe(app.topic(topic, timestamp_extractor=lambda e, *_: e["ts"] * 1000))
    windows = events.tumbling_window(3_600_000).reduce(count, lambda event: count({}, event))
    windows.current().update(note, metadata=True)
    app.run(count=total, collect=False)
cells = [cell for window in latest.values() for cell in window.items()]
correct = sum(n for key, n in cells if len(set(key.split())) == 1)
print(json.dumps([times[-1] - times[0], len(times), correct]))
"""


def messages(count, hours):
    """Keyed by country, so that Quix Streams needs no second topic to group by it."""
    chance = random.Random(0)
    for number in range(count):
        label, country = chance.choice(CLASSES), chance.choice(COUNTRIES)
        event = {
            "ts": START + number * hours * 3600 // count,
            "label": label,
            "prediction": label if chance.random() < 0.8 else chance.choice(CLASSES),
            "country": country,
        }
        yield country, json.dumps(event).encode(), event["prediction"] == label


def filled(broker, count, partitions):
    topic, correct = broker.topic(partitions), 0
    # Compressed, as the mock keeps only 5 MiB of a partition.
    producer = broker.producer(**{"compression.type": "lz4", "linger.ms": 1000})
    for number, (key, value, is_correct) in enumerate(messages(count, 168)):
        producer.produce(topic, value, key)
        correct += is_correct
        if number % 90_000 == 0:
            producer.flush()
    producer.flush()
    return topic, count, correct


@pytest.mark.parametrize("percent", [1, 10])
def test_decoding_with_broken_messages(compare, percent):
    """They are cut short, or are broken between whole braces, which no glance can tell."""
    chance, records = random.Random(0), Records("topic")
    for _, value, _ in messages(100_000, 168):
        broken = value[:40], value.replace(b'"', b"'"), value[:-1] + b",}"
        records.values.append(chance.choice(broken) if chance.random() < percent / 100 else value)
    names = "label", "prediction", "country"
    decode = JsonDecoder(Fields(("ts", *names), frozenset(names), frozenset(names[:2])))

    def ours():
        return np.concatenate([rows.messages for rows in decode(records, lambda *_: None)])

    def one_by_one():
        good = []
        for number, value in enumerate(records.values):
            try:
                json.loads(value)
            except ValueError:
                continue
            good.append(number)
        return good

    row = f"Kafka, decoding 100,000 messages, {percent}% broken"
    compare(row, 1, ours, {"json.loads": one_by_one}, rounds=3)


@pytest.fixture(scope="module")
def broker():
    mock = MockBroker()
    yield mock
    mock.close()


def with_streamcm(broker, topic, total, folder, monkeypatch):
    from streamcm.sources.kafka.feed import Feed

    times, add = [], Feed.add

    def timed_add(*arguments):
        times.append(time.perf_counter())
        add(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Feed, "add", timed_add)
        store = consume(
            *(broker.address, topic, folder / f"{uuid.uuid4()}.db"),
            **COLUMNS,
            until_end=True,
            on_save=lambda *_: times.append(time.perf_counter()) if times else None,
        )
    whole = store.monitor().snapshot()
    return times[-1] - times[0], whole.n, int(whole.to_numpy().trace())


def with_river(broker, topic, total):
    """It saves nothing, and so does less."""
    settings = {"bootstrap.servers": broker.address, "group.id": str(uuid.uuid4())}
    consumer = Consumer({**settings, "auto.offset.reset": "earliest", **TUNING})
    consumer.subscribe([topic])
    matrices, seen = defaultdict(ConfusionMatrix), 0
    batch = [consumer.poll(30)]
    start = time.perf_counter()
    while True:
        for message in batch:
            event = json.loads(message.value())
            matrices[event["ts"] // 3600, event["country"]].update(
                event["label"], event["prediction"]
            )
        if (seen := seen + len(batch)) == total:
            break
        batch = consumer.consume(min(1000, total - seen), 1)
    seconds = time.perf_counter() - start
    consumer.close()
    return seconds, seen, sum(matrix.total_true_positives for matrix in matrices.values())


def with_quix(broker, topic, total):
    python = os.environ.get("STREAMCM_QUIX_PYTHON")
    if python is None:
        pytest.skip("STREAMCM_QUIX_PYTHON does not name a Python that has quixstreams")
    command = [python, "-c", QUIX, broker.address, topic, str(total), json.dumps(TUNING)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


@pytest.mark.parametrize(
    ("name", "peer", "count", "rounds", "target"),
    [
        ("json.loads + river", with_river, 2_000_000, 3, 3),
        ("Quix Streams", with_quix, 700_000, 2, 10),
    ],
    ids=["river", "quix"],
)
def test_json_with_windows_slices_and_checkpoints(
    broker, figure, tmp_path, monkeypatch, name, peer, count, rounds, target
):
    topic, *answer = filled(broker, count, 24)
    seconds = defaultdict(list)
    for _ in range(rounds):
        theirs = peer(broker, topic, count)
        ours = with_streamcm(broker, topic, count, tmp_path, monkeypatch)
        for who, (taken, *counted) in {name: theirs, "streamcm": ours}.items():
            assert counted == answer, who
            seconds[who].append(taken)
    for who, taken in seconds.items():
        figure(f"Kafka, {count:,} messages: {who}", count / min(taken) / 1e6, "M/s")
    ratio = min(seconds[name]) / min(seconds["streamcm"])
    figure(f"Kafka, against {name}", ratio, "x", at_least=target)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the consumer's memory from /proc")
def test_soak(broker, figure, tmp_path):
    """30M messages over 4,200 hours. The producer waits, as the mock would drop a backlog."""
    topic, state, size, rounds = broker.topic(8), tmp_path / "soak.db", 250_000, 120
    command = [sys.executable, "-m", "streamcm", "consume", "--brokers", broker.address]
    command += ["--topic", topic, "--state", state, "--save-every", "0.25"]
    command += [f"--{name}={value}" for name, value in COLUMNS.items()]
    lines = [(key, value) for key, value, _ in messages(size, 35)]
    tails = [(key, int(value[7:17]), value[17:]) for key, value in lines]
    producer = broker.producer(**{"compression.type": "lz4", "queue.buffering.max.messages": size})
    megabytes = []
    with subprocess.Popen(command) as consumer:
        try:
            for round in range(rounds):
                later = round * 35 * 3600
                for key, ts, tail in tails:
                    producer.produce(topic, b'{"ts": %d%b' % (ts + later, tail), key)
                producer.flush()
                wait_until(lambda sent=round * size: saved_messages(state, topic) >= sent, 120)
                with open(f"/proc/{consumer.pid}/statm") as memory:
                    megabytes.append(
                        int(memory.read().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6
                    )
            wait_until(lambda: saved_messages(state, topic) == rounds * size, 120)
        finally:
            consumer.terminate()
    assert load(state).tally == {"received": rounds * size, "counted": rounds * size}
    early, late = max(megabytes[: rounds // 4]), max(megabytes[-rounds // 4 :])
    figure("Kafka soak: memory in the first quarter", early, "MB")
    figure("Kafka soak: memory in the last quarter", late, "MB", at_most=1.1 * early)


def saved_messages(state, topic):
    try:
        with Store(state) as store:
            return sum(offsets.get(topic, 0) for offsets in store.offsets().values())
    except InputError:  # not made yet
        return 0
