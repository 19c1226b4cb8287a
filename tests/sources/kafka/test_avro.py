"""The client's own serializer and deserializer, against a small registry served on loopback."""

import base64
import json
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient, topic_subject_name_strategy
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from streamcm import InputError, Store, consume

pytest_plugins = ["tests.brokers"]

LOGIN = "reader:s3cr3t-word"
NOON = datetime(2026, 5, 1, 12, tzinfo=UTC)


class Registry(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.schemas.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.answer(200, {"id": len(self.server.schemas)})

    def do_GET(self):
        number = int(self.path.partition("?")[0].removeprefix("/schemas/ids/"))
        if self.headers["Authorization"] != f"Basic {base64.b64encode(LOGIN.encode()).decode()}":
            self.answer(401, {"error_code": 401, "message": "Unauthorized"})
        elif 0 < number <= len(self.server.schemas):
            self.answer(200, self.server.schemas[number - 1])
        else:
            self.answer(404, {"error_code": 40403, "message": "Schema not found"})

    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def registry():
    with ThreadingHTTPServer(("127.0.0.1", 0), Registry) as server:
        server.schemas = []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def writer(registry, label_type):
    def record(name, **fields):
        fields = [{"name": name, "type": kind} for name, kind in fields.items()]
        return {"type": "record", "name": name, "fields": fields}

    time = {"type": "long", "logicalType": "timestamp-millis"}
    schema = record("Event", ts=time, label=label_type, out=record("Out", score="float"))
    client = SchemaRegistryClient({"url": f"http://{registry}"})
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
    avro = {"format": "avro", "registry": {"url": url}, "client": broker.quick, "until_end": True}
    return consume(broker.address, topic, state, **columns, **avro, **keywords)


def test_records_of_several_schemas_count_and_damaged_ones_are_kept(broker, registry, tmp_path):
    old, new, topic = writer(registry, "int"), writer(registry, ["null", "boolean"]), broker.topic()
    poison = [old(1, 0.9)[:-2], b"\0\0\0\0\x63" + old(1, 0.9)[5:], b'{"label": 1}', None]
    broker.send(topic, [*poison, old(1, 0.9), new(True, 0.2), old(0, 0.1), new(None, 0.7)])
    store = backfill(broker, topic, tmp_path / "s.db", f"http://{LOGIN}@{registry}")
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
        backfill(broker, topic, state, f"http://reader:wr0ng-word@{registry}", timeout=0.5)
    assert "wr0ng" not in caplog.text + str(error.value)
    assert Store(state).monitor().tally["received"] == 0
    store = backfill(broker, topic, state, f"http://{LOGIN}@{registry}")
    assert store.monitor().tally == {"received": 1, "counted": 1}
