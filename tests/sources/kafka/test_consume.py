import json
import socket
import sqlite3
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime

import pyarrow as pa
import pytest
from confluent_kafka import KafkaError

from streamcm import InputError, Store, consume
from streamcm.sources.kafka.client import consumer_settings
from streamcm.sources.kafka.group import Member
from streamcm.storage.sql import sqlite
from streamcm.storage.sql.errors import StoreError
from streamcm.storage.sql.partition import Partition
from tests.brokers import MockBroker, wait_until
from tests.consuming import COLUMNS, HOUR, JOIN, backfill, events, matrix, matrix_of, running

pytest_plugins = ["tests.brokers"]


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state.db"


def test_a_backfill_counts_windows_and_slices_and_resumes_where_it_ended(broker, state):
    topic, rows = broker.topic(3), events(900)
    nested = [{"ts": r["ts"], "out": r, "shop": "ab"[r["id"] % 2], "id": r["id"]} for r in rows]
    columns = {"true": "out.label", "pred": "out.guess", "time": "ts", "window": "1h", "by": "shop"}
    for part in (nested[:500], nested[500:], []):
        broker.send(topic, part, key="id")
        store = backfill(broker, topic, state, **columns)
    found = store.monitor().results(["tp"]).to_pylist()
    expected = Counter(
        (r["ts"] // 3600, "ab"[r["id"] % 2]) for r in rows if r["label"] & r["guess"]
    )
    assert {(r["window_start"].timestamp() / 3600, r["shop"]): r["tp"] for r in found} == expected
    assert store.monitor().tally == {"received": 900, "counted": 900}


def test_the_newer_group_protocol_works_too(broker, state):
    topic = broker.topic(2)
    broker.send(topic, events(50), key="id")
    store = backfill(broker, topic, state, client={"group.protocol": "consumer"})
    assert matrix_of(store) == matrix(events(50))


def test_an_empty_topic_ends_at_once(broker, state):
    assert backfill(broker, broker.topic(2), state).monitor().tally["received"] == 0


def test_windows_follow_the_records_when_no_field_is_named(broker, state):
    topic = broker.topic()
    broker.send(topic, [b"poison", *events(2)], timestamp=HOUR * 1000)
    broker.send(topic, events(3), timestamp=(HOUR + 7200) * 1000)
    found = backfill(broker, topic, state, window="1h").monitor().results().to_pylist()
    assert [(row["window_start"], row["n"]) for row in found] == [
        (datetime.fromtimestamp(HOUR, UTC), 2),
        (datetime.fromtimestamp(HOUR + 7200, UTC), 3),
    ]


def test_each_state_has_a_group_of_its_own_and_keeps_it(broker, tmp_path):
    topic, groups = broker.topic(2), []
    broker.send(topic, events(50), key="id")
    for name, group in [("a", None), ("b", None), ("a", None), ("a", f"{topic}-own")]:
        note = lambda _, status: groups.append(status.group)  # noqa: E731
        store = backfill(broker, topic, tmp_path / name, group=group, on_save=note)
        assert matrix_of(store) == matrix(events(50))
    assert list(dict.fromkeys(groups)) == [groups[0], load_group(tmp_path / "b"), f"{topic}-own"]


def load_group(path):
    with Store(path) as store:
        return store.shared("group")


def test_poison_is_tallied_and_kept_while_its_neighbours_count(broker, state):
    topic, rows = broker.topic(), events(200)
    poison = [
        {"label": 0.5, "guess": 1, "ts": HOUR},
        {"label": [1], "guess": 1, "ts": HOUR},
        {"label": "x" * 20_000, "guess": 1, "ts": HOUR},
        {"label": 1, "guess": 1, "ts": 1e30},
        {"label": 1, "guess": 1, "ts": "06/01/2021"},
        {"label": 1, "guess": 1, "ts": True},
        {"label": 1, "guess": 1},
        {},
        *(None, b"", b"\xff\0", json.dumps(rows[0]).encode() * 2, b"[" * 100_000),
    ]
    values = list(rows)
    for number, value in enumerate(poison):
        values.insert(number * 10, value)
    broker.send(topic, values)
    store = backfill(broker, topic, state, time="ts", window="1h")
    assert matrix_of(store) == matrix(rows)
    tally = store.monitor().tally
    assert (tally["received"], tally["counted"]) == (len(values), 200)
    kept = {row["offset"]: row for row in store.rejected().to_pylist()}
    assert sorted(kept) == list(range(0, 10 * len(poison), 10))
    assert (kept[100]["payload"], kept[100]["source"]) == (b"\xff\0", topic)
    assert "tombstone" in kept[80]["reason"]


def test_a_first_message_of_other_types_fixes_none(broker, state):
    topic = broker.topic()
    broker.send(topic, [{"label": "1", "guess": True, "shop": 7}])
    backfill(broker, topic, state, by="shop")
    broker.send(topic, [{"label": 1, "guess": 1.0, "shop": "a"}, {"label": 0, "guess": 1}])
    assert matrix_of(backfill(broker, topic, state, by="shop")) == [[0, 1], [0, 2]]


@pytest.mark.parametrize(
    ("values", "cause"),
    [([b"\0\0\0\0\1\2a"] * 5, "--input-format avro"), ([b"label=1"] * 5, "broken JSON")],
)
def test_a_stream_in_which_nothing_parses_says_so(broker, state, caplog, values, cause):
    topic = broker.topic()
    broker.send(topic, values)
    with pytest.raises(InputError, match=f"nothing in .* could be counted .*{cause}"):
        backfill(broker, topic, state)
    assert "nothing parses" in caplog.text


def test_a_mistyped_truth_column_is_told_at_once(broker, state, caplog):
    topic = broker.topic()
    broker.send(topic, events(3))
    with pytest.raises(InputError, match=r"could be counted: no message .* has had 'lable'"):
        backfill(broker, topic, state, true="lable")
    assert "has had 'lable'" in caplog.text


def test_a_stray_message_does_not_hide_a_mistyped_column(broker, state):
    topic = broker.topic(1)
    broker.send(topic, [{"label": [1], "guess": 1}, *events(3)])
    with pytest.raises(InputError, match=r"could be counted\W+no message .* has had 'gues'"):
        backfill(broker, topic, state, pred="gues")


def test_arrow_batches_count_by_row(broker, state):
    topic, rows = broker.topic(), events(300)
    bad = [rows[0] | {"label": 0.5}] * 2 + [rows[0] | {"ts": None}] * 3
    for part in (rows[:100], bad + rows[100:]):
        table, sink = pa.Table.from_pylist(part), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        broker.send(topic, [sink.getvalue().to_pybytes(), b"not Arrow"])
    store = backfill(broker, topic, state, format="arrow", time="ts", window="1h")
    assert matrix_of(store) == matrix(rows)
    tally = {"received": 307, "counted": 300, "bad_row": 4, "missing_time": 3}
    assert store.monitor().tally == tally


def test_a_live_consumer_reports_its_status_and_stops_when_asked(broker, state):
    topic = broker.topic(2)
    with running(broker, topic, state) as seen:
        broker.send(topic, [*events(40), {"id": 1}], key="id")
        wait_until(lambda: seen[-1].messages == 41)
        assert Store(state).monitor().tally["counted"] == 40
    assert (seen[-1].partitions, seen[-1].lag, seen[-1].rejected) == ((0, 1), 0, 1)
    assert max(status.rate for status in seen) > 0


def test_labels_join_in_either_order_and_the_last_correction_wins(broker, state):
    predictions, labels, rows = broker.topic(3), broker.topic(3), events(300)
    wrong = [{"id": str(row["id"]), "label": bool(1 - row["label"])} for row in rows[:100]]
    broker.send(labels, [*wrong, *rows[:200]], key="id")
    broker.send(predictions, rows[100:], key="id")
    assert matrix_of(backfill(broker, predictions, state, truth_topic=labels, **JOIN)) == matrix(
        rows[100:200]
    )
    broker.send(predictions, rows[:150], key="id")
    broker.send(labels, rows[200:], key="id")
    broker.send(labels, [b"poison"])
    store = backfill(broker, predictions, state, truth_topic=labels, **JOIN)
    assert matrix_of(store) == matrix(rows)
    assert store.rejected()["source"].to_pylist() == [labels]


def test_the_key_can_be_the_id_and_a_default_label_applies(broker, state):
    predictions, labels, rows = broker.topic(), broker.topic(), events(2000)
    broker.send(predictions, rows, key="id")
    broker.send(labels, [row for row in rows if row["label"] or row["id"] > 500], key="id")
    join = {"id": "kafka:key", "time": "ts", "default_label": 0, "default_after": "1h"}
    store = backfill(broker, predictions, state, truth_topic=labels, **join)
    assert matrix_of(store) == matrix(rows)


def test_topics_of_unlike_sizes_cannot_be_joined(broker, state):
    with pytest.raises(InputError, match=r"not co-partitioned: .* has 2 and .* has 3 partitions"):
        backfill(broker, broker.topic(2), state, truth_topic=broker.topic(3), **JOIN)
    assert not state.exists()


def test_unlike_partitioners_are_detected(broker, state):
    predictions, labels = broker.topic(3), broker.topic(3)
    broker.send(predictions, events(200), key="id")
    java = broker.producer(partitioner="murmur2_random")
    for row in events(200):
        java.produce(labels, json.dumps(row), str(row["id"]))
    java.flush()
    with pytest.raises(InputError, match=r"not co-partitioned: \d+ of \d+ sampled labels"):
        backfill(broker, predictions, state, truth_topic=labels, **JOIN)


def test_deleted_offsets_stop_the_run_until_the_gap_is_accepted(broker, state):
    topic, rows = broker.topic(), events(30)
    broker.send(topic, rows[:10])
    backfill(broker, topic, state)
    broker.send(topic, rows[10:20])
    broker.send(topic, rows[20:])
    broker.delete_records(topic, 0, 20)
    with pytest.raises(InputError, match=r"offsets 10 to 19 of partition 0 .* --accept-gaps"):
        backfill(broker, topic, state)
    store = backfill(broker, topic, state, accept_gaps=True)
    assert matrix_of(store) == matrix(rows[:10] + rows[20:])
    assert "offsets 10 to 19" in store.rejected()["reason"][0].as_py()
    assert matrix_of(backfill(broker, topic, state.with_name("new.db"))) == matrix(rows[20:])


@pytest.mark.parametrize("refilled", [5, 10, 15])
@pytest.mark.parametrize("server", ["broker", "second_broker"])
def test_a_recreated_topic_is_refused(request, server, refilled, state):
    broker = request.getfixturevalue(server)
    topic = broker.topic()
    broker.send(topic, events(10))
    backfill(broker, topic, state)
    broker.delete(topic)
    broker.send(broker.topic(name=topic), events(refilled, seed=1))
    with pytest.raises(InputError, match="re-created"):
        backfill(broker, topic, state)
    assert Store(state).monitor().tally["received"] == 10


def test_a_topic_recreated_under_a_live_consumer_stops_it(mock_broker, state):
    broker = mock_broker  # this takes topic ids, which not every broker keeps
    topic = broker.topic()
    broker.send(topic, events(10))
    with running(broker, topic, state) as seen:
        wait_until(lambda: seen[-1].messages == 10)
        broker.delete(topic)
        broker.send(broker.topic(name=topic), events(50))
        wait_until(lambda: isinstance(seen[-1], InputError))
    assert "re-created" in str(seen[-1])
    assert Store(state).monitor().tally["received"] == 10


def test_new_partitions_are_read_but_stop_a_join(second_broker, state, caplog):
    broker, joined = second_broker, state.with_name("joined.db")
    topic, labels, rows = broker.topic(2), broker.topic(2), events(60)
    broker.send(topic, rows[:30], key="id")
    backfill(broker, topic, state)
    backfill(broker, topic, joined, truth_topic=labels, **JOIN)
    broker.add_partitions(topic, 3)
    broker.add_partitions(labels, 3)
    broker.send(topic, rows[30:], partition=2)
    assert matrix_of(backfill(broker, topic, state)) == matrix(rows)
    assert "had 2 partitions and has 3" in caplog.text
    with pytest.raises(InputError, match="had 2 partitions and has 3"):
        backfill(broker, topic, joined, truth_topic=labels, **JOIN)


def test_aborted_transactions_do_not_count_or_hold_up_the_end(second_broker, state):
    topic, rows = second_broker.topic(), events(30)
    producer = second_broker.producer(**{"transactional.id": topic})
    producer.init_transactions(10)
    for start, end in enumerate([producer.commit_transaction, producer.abort_transaction] * 2):
        producer.begin_transaction()
        for row in rows[5 * start : 5 * start + 5]:
            producer.produce(topic, json.dumps(row))
        producer.flush()
        end(10)
    for _ in range(2):
        assert matrix_of(backfill(second_broker, topic, state)) == matrix(rows[:5] + rows[10:15])


def test_unlike_settings_are_refused(broker, state):
    topic = broker.topic()
    backfill(broker, topic, state)
    with pytest.raises(InputError, match="pred='guess', and cannot go on with pred='other'"):
        backfill(broker, topic, state, pred="other")
    with pytest.raises(InputError, match=f"made with topic='{topic}'"):
        backfill(broker, broker.topic(), state)


def test_an_unknown_topic_is_refused_and_not_created(broker, state):
    for _ in range(2):
        with pytest.raises(InputError, match="there is no topic 'streamcm-test-absent'"):
            backfill(broker, "streamcm-test-absent", state)
    assert not state.exists()


def test_an_unreachable_broker_is_named_and_no_password_is(state, caplog):
    caplog.set_level("DEBUG")
    client = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "PLAIN", "debug": "all"}
    client |= {"sasl": {"username": "reader", "password": "s3cr3t-word"}}
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unserved.getsockname()[1]}"
        with pytest.raises(InputError, match=f"no answer .* {address} .*refused") as error:
            consume(address, "t", state, client=client, timeout=0.5, **COLUMNS)
    assert "sasl.password" in caplog.text
    assert "s3cr3t-word" not in caplog.text + str(error.value)


def test_a_live_consumer_waits_out_a_broker_that_goes_down(state):
    broker = MockBroker()
    topic = broker.topic()
    with running(broker, topic, state, timeout=0.5) as seen:
        broker.control("broker_set_down", 1)
        assert "no answer" in wait_until(lambda: seen[-1].trouble)
        broker.control("broker_set_up", 1)
        broker.send(topic, events(20))
        wait_until(lambda: seen[-1].messages == 20 and not seen[-1].trouble)
    broker.close()
    assert Store(state).monitor().snapshot().to_numpy().tolist() == matrix(events(20))


def test_a_worker_that_its_group_does_not_admit_says_so(state):
    broker, join_group = MockBroker(), 11
    topic = broker.topic()
    broker.send(topic, events(20))
    broker.refuse(join_group, KafkaError.GROUP_MAX_SIZE_REACHED)
    with pytest.raises(InputError, match=r"gave up .* 'full' has not admitted .*maximum size"):
        backfill(broker, topic, state, group="full", timeout=0.5)
    with running(broker, topic, state, until=lambda status: status.trouble) as seen:
        assert "has not admitted this worker" in seen[-1].trouble
        broker.control("clear_request_errors", join_group)
        wait_until(lambda: seen[-1].messages == 20 and not seen[-1].trouble)
    broker.close()


@pytest.mark.parametrize(
    "client",
    [{}, {"partition.assignment.strategy": "cooperative-sticky"}, {"group.protocol": "consumer"}],
)
def test_a_spare_worker_is_admitted_with_no_partition(broker, client):
    topic = broker.topic()
    own = client if "group.protocol" in client else broker.quick | client
    settings = consumer_settings(broker.address, own) | {"group.id": topic}
    with closing(Member(settings, topic)) as first, closing(Member(settings, topic)) as second:
        both = first, second
        wait_until(
            lambda: sum(len(m.partitions()) for m in both) == 1 and all(m.is_settled for m in both)
        )


def test_a_worker_is_not_admitted_before_the_newer_protocol_answers():
    broker, heartbeat = MockBroker(), 68
    broker.refuse(heartbeat, KafkaError.COORDINATOR_LOAD_IN_PROGRESS)
    settings = consumer_settings(broker.address, {"group.protocol": "consumer"})
    with closing(Member(settings | {"group.id": "g"}, broker.topic())) as member:
        assert (member.partitions(), member.is_settled) == (set(), False)
        broker.control("clear_request_errors", heartbeat)
        wait_until(member.partitions)
    broker.close()


def test_too_many_slices_are_foretold_and_stop_the_run_with_nothing_lost(broker, state, caplog):
    topic, rows = broker.topic(3), [row | {"shop": row["id"] // 10} for row in events(200)]
    broker.send(topic, rows[:90], key="id")
    backfill(broker, topic, state, by="shop", max_slices=10)
    assert caplog.text.count("has 9 slices, and stops past 10") == 1
    broker.send(topic, rows[90:], key="id")
    with pytest.raises(InputError, match=r"more than 10 slices .* Nothing is lost.*--max-slices"):
        backfill(broker, topic, state, by="shop", max_slices=10)
    store = backfill(broker, topic, state, by="shop", max_slices=20)
    assert matrix_of(store) == matrix(rows)
    assert store.monitor().results()["n"].to_pylist() == [10] * 20


def test_a_frozen_writer_is_waited_for_once_and_not_for_each_partition(broker, state, monkeypatch):
    monkeypatch.setattr(sqlite, "LOCK_WAIT", 0.05)
    topic, rows, failed = broker.topic(6), events(200), []
    save = Partition.save

    def noting_failure(part, *arguments, **keywords):
        try:
            save(part, *arguments, **keywords)
        except StoreError:
            failed.append(part.name)
            raise

    monkeypatch.setattr(Partition, "save", noting_failure)
    with running(broker, topic, state) as seen, closing(sqlite3.connect(state)) as frozen:
        frozen.execute("BEGIN IMMEDIATE")
        broker.send(topic, rows, key="id")
        assert "If it is suspended" in wait_until(lambda: seen[-1].trouble)
        assert (len(failed), seen[-1].partitions) == (1, ())
        with pytest.raises(InputError, match=r"gave up after 0.5 s: .*locked"):
            backfill(broker, topic, state, timeout=0.5)
        frozen.rollback()
        wait_until(lambda: len(seen[-1].partitions) == 6 and not (seen[-1].lag or seen[-1].trouble))
    assert matrix_of(Store(state)) == matrix(rows)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"id": "id"}, "--id belongs to a --truth-topic"),
        ({"truth_topic": "labels"}, "needs --id"),
        ({"format": "xml"}, "one of json, arrow, avro"),
        ({"format": "avro"}, "give --registry"),
        ({"save_every": 0}, "above 0"),
        ({"client": {"group.id": "g"}}, "give --group"),
        ({"client": {"sasl.pasword": "x"}}, 'No such configuration property: "sasl.pasword"'),
    ],
)
def test_wrong_settings_are_refused(broker, state, keywords, message):
    with pytest.raises(InputError, match=message):
        backfill(broker, "t", state, **keywords)
