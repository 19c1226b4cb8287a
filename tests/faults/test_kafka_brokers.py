"""Open transactions, partitions with no leader, and what the brokers are asked."""

import json
import math
import re
import signal
import time

import pytest

from streamcm import InputError, Store
from tests.brokers import wait_until
from tests.consuming import JOIN, backfill, events, matrix, matrix_of, running
from tests.serving import consumer, hours

pytest_plugins = ["tests.brokers", "tests.serving"]

DAY, START = 86_400, 1_700_000_000
AGEING = {**JOIN, "time": "ts", "default_label": 0, "default_after": "1d", "horizon": "2d"}


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state.db"


def left_open(broker, topic, rows):
    """A producer whose transaction holds these rows."""
    producer = broker.producer(**{"transactional.id": f"{topic}-{time.time_ns()}"})
    producer.init_transactions(20)
    producer.begin_transaction()
    for row in rows:
        producer.produce(topic, json.dumps(row))
    assert producer.flush(20) == 0
    return producer


def flagged(days):
    """100 predictions a day."""
    return [
        {"id": f"{day}-{n}", "guess": 1, "ts": START + day * DAY + n * 864}
        for day in days
        for n in range(100)
    ]


def confirmed(day):
    return [{"id": row["id"], "label": 1} for row in flagged([day])]


def until_saved(seen, messages):
    """And for two more rounds of saves, in which time could act on those messages."""
    wait_until(lambda: seen[-1].messages >= messages)
    rounds = len(seen)
    wait_until(lambda: len(seen) > rounds + 2)


def test_nothing_defaults_or_expires_while_labels_are_in_an_open_transaction(second_broker, state):
    broker = second_broker
    predictions, labels = broker.topic(), broker.topic()
    producer = left_open(broker, labels, confirmed(0))
    broker.send(predictions, flagged(range(10)))
    with running(broker, predictions, state, truth_topic=labels, **AGEING) as seen:
        until_saved(seen, 1000)
        assert Store(state).monitor().tally["counted"] == 0
        assert (seen[-1].lag, seen[-1].trouble) == (100, None)
        producer.commit_transaction(20)
        wait_until(lambda: Store(state).monitor().join_tally.get("expired"))
    assert Store(state).monitor().snapshot()[1, 1] == 100


def test_labels_wait_for_predictions_that_are_in_an_open_transaction(second_broker, state):
    broker = second_broker
    predictions, labels = broker.topic(), broker.topic()
    broker.send(predictions, flagged([0]))
    broker.send(labels, confirmed(10))
    backfill(broker, predictions, state, truth_topic=labels, **AGEING)
    broker.send(predictions, flagged(range(1, 10)))
    producer = left_open(broker, predictions, flagged([10]))
    with running(broker, predictions, state, truth_topic=labels, **AGEING) as seen:
        until_saved(seen, 900)
        producer.commit_transaction(20)
        until_saved(seen, 1000)
    assert Store(state).label_status().tally["counted"] == 100


def test_time_goes_on_where_some_transaction_is_always_open(second_broker, state):
    broker = second_broker
    predictions, labels = broker.topic(), broker.topic()
    producer = left_open(broker, labels, confirmed(0))
    with running(broker, predictions, state, truth_topic=labels, **AGEING) as seen:
        for turn in range(1, 4):
            following = left_open(broker, labels, confirmed(5 * turn))
            broker.send(predictions, flagged(range(5 * turn - 5, 5 * turn + 1)))
            until_saved(seen, 700 * turn - 100)
            producer.commit_transaction(20)
            until_saved(seen, 700 * turn)
            producer = following
        broker.send(predictions, flagged(range(16, 21)))
        until_saved(seen, 2600)
        assert Store(state).monitor().join_tally["expired"] > 0
        producer.commit_transaction(20)
        until_saved(seen, 2700)
    assert Store(state).monitor().snapshot()[1, 1] == 400


@pytest.mark.parametrize(("end", "counted"), [("commit", 1010), ("abort", 1000)])
def test_a_backfill_does_not_end_at_an_open_transaction(second_broker, state, end, counted):
    topic, rows = second_broker.topic(), events(1010)
    second_broker.send(topic, rows[:10])
    producer = left_open(second_broker, topic, rows[10:20])
    second_broker.send(topic, rows[20:])
    with pytest.raises(InputError, match="transaction is open at offset 10 of partition 0"):
        backfill(second_broker, topic, state, timeout=1, save_every=0.1)
    getattr(producer, f"{end}_transaction")(20)
    assert backfill(second_broker, topic, state).monitor().tally["counted"] == counted


def test_an_open_transaction_is_not_taken_for_silence(second_broker, start, tmp_path):
    broker, topic = second_broker, second_broker.topic()
    broker.send(topic, hours(range(20, 4, -1), 0))
    producer = left_open(broker, topic, hours(range(4, -1, -1), 0)[::5])
    worker = start(*consumer(broker, topic, tmp_path, '[[alerts]]\nrule = "silence"'))
    wait_until(lambda: worker.sum("events_total") == 3200, 60)
    time.sleep(1.5)  # six times as long as the rules rest
    assert worker.sum("consumer_lag_messages") == 200
    producer.commit_transaction(20)
    wait_until(lambda: worker.sum("events_total") == 3400)
    worker.stop()
    assert worker.lines() == []


def filled(broker, rows):
    topic = broker.topic(3)
    for partition in range(3):
        broker.send(topic, rows[partition::3], partition=partition)
    return topic


def test_a_partition_with_no_leader_holds_up_no_other(leaderless_broker, state):
    broker, rows = leaderless_broker, events(300)
    broker.set_leader(topic := filled(broker, rows), 1, -1)
    with running(broker, topic, state) as seen:
        wait_until(lambda: seen[-1].messages == 200)
        assert "leader of partition 1 of" in seen[-1].trouble
        assert math.isnan(seen[-1].lag)
        broker.set_leader(topic, 1, 1)
        wait_until(lambda: seen[-1].lag == 0 and not seen[-1].trouble)
    assert matrix_of(Store(state)) == matrix(rows)


def test_where_a_leader_goes_the_other_partitions_still_get_their_defaults(
    leaderless_broker, state
):
    broker = leaderless_broker
    predictions, labels = broker.topic(2), broker.topic(2)
    with running(broker, predictions, state, truth_topic=labels, **AGEING) as seen:
        broker.set_leader(labels, 1, -1)
        wait_until(lambda: seen[-1].trouble)
        broker.send(predictions, flagged(range(10, 20)), partition=1)
        broker.send(predictions, flagged(range(10)), partition=0)
        until_saved(seen, 2000)
        monitor = Store(state).monitor()
        assert math.isnan(seen[-1].lag)
    assert monitor.tally["counted"] == monitor.join_tally["defaulted"]
    assert 500 < monitor.join_tally["defaulted"] < 1000


def test_a_backfill_saves_the_other_partitions_and_names_the_leaderless(leaderless_broker, state):
    broker = leaderless_broker
    broker.set_leader(topic := filled(broker, events(300)), 2, -1)
    with pytest.raises(InputError, match=r"gave up .* leader of partition 2 of"):
        backfill(broker, topic, state, timeout=3, save_every=0.1)
    assert Store(state).monitor().tally["counted"] == 200


def test_the_counts_are_exported_while_partition_0_has_no_leader(
    leaderless_broker, start, tmp_path
):
    broker = leaderless_broker
    broker.set_leader(topic := filled(broker, hours([3, 2, 1], 0)), 0, -1)
    worker = start(*consumer(broker, topic, tmp_path, ""))
    wait_until(lambda: worker.sum("events_total") == 400, 60)
    assert math.isnan(worker.sum("consumer_lag_messages"))
    worker.stop()
    assert "lag unknown" in worker.said()
    assert "lag 0" not in worker.said()


def test_no_group_but_the_states_own_is_asked_about(broker, state, caplog):
    caplog.set_level("INFO", "streamcm.kafka")
    store = backfill(broker, broker.topic(), state, group=None, client={"debug": "cgrp"})
    assert set(re.findall('Group "([^"]+)"', caplog.text)) == {store.shared("group")}


def test_a_topic_recreated_between_two_fetches_is_seen_without_topic_ids(
    second_broker, start, tmp_path
):
    broker, topic = second_broker, second_broker.topic()
    broker.send(topic, hours([3], 0))
    worker = start(*consumer(broker, topic, tmp_path, ""))
    wait_until(lambda: worker.sum("events_total") == 200, 60)
    worker.process.send_signal(signal.SIGSTOP)
    time.sleep(0.3)  # so that its last fetch is answered from the old topic
    broker.delete(topic)
    broker.send(broker.topic(name=topic), hours([2, 1], 0))
    worker.process.send_signal(signal.SIGCONT)
    assert worker.process.wait(20) == 2
    assert "re-created" in worker.said()
    assert Store(tmp_path / "s.db").monitor().tally["received"] == 200
