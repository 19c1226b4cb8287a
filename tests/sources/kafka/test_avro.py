"""The client's own serializer and deserializer, against a small registry served on loopback."""

import json
from datetime import UTC, datetime

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient, topic_subject_name_strategy
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from streamcm import InputError, Store, consume
from tests.registry import LOGIN

pytest_plugins = ["tests.brokers", "tests.registry"]

NOON = datetime(2026, 5, 1, 12, tzinfo=UTC)


def writer(registry, label_type):
    def record(name, **fields):
        fields = [{"name": name, "type": kind} for name, kind in fields.items()]
        return {"type": "record", "name": name, "fields": fields}

    time = {"type": "long", "logicalType": "timestamp-millis"}
    schema = record("Event", ts=time, label=label_type, out=record("Out", score="float"))
    client = SchemaRegistryClient({"url": f"http://{registry.address}"})
    naming = {"subject.name.strategy": topic_subject_name_strategy}
    write = AvroSerializer(client, json.dumps(schema), conf=naming)
    context = SerializationContext("events", MessageField.VALUE)
    return lambda label, score: write(
        {"ts": NOON, "label": label, "out": {"score": score}}, context
    )


def backfill(broker, topic, state, url, **keywords):
    columns = {
        "true": "label",
        "score": "out.score",
        "threshold": 0.5,
        "time": "ts",
        "window": "1h",
    }
    registry = {"url": url, "timeout": 20}
    avro = {"format": "avro", "registry": registry, "client": broker.quick, "until_end": True}
    return consume(broker.address, topic, state, **columns, **avro, **keywords)


def test_records_of_several_schemas_count_and_damaged_ones_are_kept(broker, registry, tmp_path):
    old, new, topic = writer(registry, "int"), writer(registry, ["null", "boolean"]), broker.topic()
    poison = [old(1, 0.9)[:-2], b"\0\0\0\0\x63" + old(1, 0.9)[5:], b'{"label": 1}', None]
    broker.send(topic, [*poison, old(1, 0.9), new(True, 0.2), old(0, 0.1), new(None, 0.7)])
    store = backfill(broker, topic, tmp_path / "s.db", f"http://{LOGIN}@{registry.address}")
    monitor = store.monitor()
    assert monitor.snapshot().to_numpy().tolist() == [[1, 0], [1, 1]]
    assert monitor.results()["window_start"].to_pylist() == [NOON]
    assert (monitor.tally["received"], monitor.tally["bad_row"]) == (8, 4)
    reasons = store.rejected()["reason"].to_pylist()
    causes = "broken Avro", "no schema 99", "--input-format json", "tombstone"
    assert all(cause in reason for cause, reason in zip(causes, reasons, strict=True))
    assert all(b"s3cr3t" not in path.read_bytes() for path in tmp_path.iterdir())


def test_a_registry_that_refuses_us_costs_no_message(broker, registry, tmp_path, caplog):
    topic, state = broker.topic(), tmp_path / "s.db"
    broker.send(topic, [writer(registry, "int")(1, 0.9)])
    with pytest.raises(InputError, match=r"Schema Registry .* Unauthorized") as error:
        backfill(broker, topic, state, f"http://reader:wr0ng-word@{registry.address}", timeout=0.5)
    assert "wr0ng" not in caplog.text + str(error.value)
    assert Store(state).monitor().tally["received"] == 0
    store = backfill(broker, topic, state, f"http://{LOGIN}@{registry.address}")
    assert store.monitor().tally == {"received": 1, "counted": 1}
