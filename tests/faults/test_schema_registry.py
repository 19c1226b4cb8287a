"""A registry that is silent, has several contexts, or holds schemas that are not Avro."""

import json
import socket
import subprocess
import sys

import pytest

from streamcm import InputError, Store
from tests.consuming import backfill, events, matrix, matrix_of
from tests.registry import LOGIN

pytest_plugins = ["tests.brokers", "tests.registry"]

ONE_THEN_ZERO = b"\2\0"  # two integers in Avro
PROTOBUF = {"schemaType": "PROTOBUF", "schema": 'syntax = "proto3"; message E { int32 label = 1; }'}
JSON_SCHEMA = {"schemaType": "JSON", "schema": '{"type": "object"}'}


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state.db"


@pytest.fixture
def silent():
    """Takes connections, and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        yield server


def url_of(server):
    return f"http://127.0.0.1:{server.getsockname()[1]}"


def framed(id, payload):
    return b"\0" + id.to_bytes(4) + payload


def avro_schema(*names):
    fields = [{"name": name, "type": "int"} for name in names]
    return {"schema": json.dumps({"type": "record", "name": "E", "fields": fields})}


def through(registry):
    return {"format": "avro", "registry": {"url": f"http://{LOGIN}@{registry.address}"}}


def test_a_silent_registry_times_out_and_sigterm_is_heard(broker, silent, tmp_path):
    topic = broker.topic(24)  # so that a wait for each partition would take minutes
    for partition in range(24):
        broker.send(topic, [framed(1, ONE_THEN_ZERO)], partition=partition)
    command = [sys.executable, "-m", "streamcm", "consume", "--brokers", broker.address]
    command += ["--topic", topic, "--state", "s.db", "--true", "label", "--pred", "guess"]
    command += ["--input-format", "avro", "--registry", url_of(silent)]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as worker:
        try:
            with silent.accept()[0]:
                worker.terminate()
                said = worker.communicate(timeout=30)[1]
        finally:
            worker.kill()
    assert worker.returncode == 0
    assert "the Schema Registry does not answer: timed out" in said
    assert Store(tmp_path / "s.db").monitor().tally["received"] == 0


def test_numbers_may_come_from_the_environment(broker, registry, state, monkeypatch):
    for name in ("TIMEOUT", "MAX_RETRIES", "RETRIES_WAIT_MS", "CACHE_CAPACITY"):
        monkeypatch.setenv(f"STREAMCM_REGISTRY_{name}", "10")
    registry.schemas.append(avro_schema("label", "guess"))
    broker.send(topic := broker.topic(), [framed(1, ONE_THEN_ZERO)])
    assert matrix_of(backfill(broker, topic, state, **through(registry))) == [[0, 0], [1, 0]]
    monkeypatch.setenv("STREAMCM_REGISTRY_TIMEOUT", "soon")
    with pytest.raises(InputError, match="timeout takes a number, not 'soon'"):
        backfill(broker, topic, state, **through(registry))


def test_an_id_is_looked_up_in_the_context_of_its_topic(broker, registry, state):
    broker.send(topic := broker.topic(), [framed(1, ONE_THEN_ZERO)])
    registry.schemas.append(avro_schema("guess", "label"))
    registry.in_other_contexts[f"{topic}-value"] = [avro_schema("label", "guess")]
    assert matrix_of(backfill(broker, topic, state, **through(registry))) == [[0, 0], [1, 0]]


@pytest.mark.parametrize("format", ["json", "avro"])
def test_json_schema_is_read(broker, registry, state, format):
    registry.schemas += [JSON_SCHEMA] * 10  # the last id has a newline among its bytes
    values = [framed(1 + row["id"] % 10, json.dumps(row).encode()) for row in events(50)]
    broker.send(topic := broker.topic(), [*values[:7], values[7][:-1], *values[7:]])
    store = backfill(broker, topic, state, **through(registry) if format == "avro" else {})
    assert matrix_of(store) == matrix(events(50))
    assert store.rejected()["offset"].to_pylist() == [7]


def test_a_topic_may_change_between_avro_and_json_schema(broker, registry, state):
    registry.schemas += [avro_schema("label", "guess"), JSON_SCHEMA]
    values = [framed(1, ONE_THEN_ZERO), framed(2, b'{"label": 0, "guess": 1}')]
    broker.send(topic := broker.topic(), [*values, framed(2, b"{"), values[0]])
    store = backfill(broker, topic, state, **through(registry))
    assert matrix_of(store) == [[0, 1], [2, 0]]
    assert store.rejected()["offset"].to_pylist() == [2]


@pytest.mark.parametrize("format", ["json", "avro"])
def test_protobuf_is_named(broker, registry, state, format):
    registry.schemas.append(PROTOBUF)
    broker.send(topic := broker.topic(), [framed(1, b"\0\x08\1")])
    with pytest.raises(InputError, match="Protobuf, which is not read"):
        backfill(broker, topic, state, **through(registry) if format == "avro" else {})
