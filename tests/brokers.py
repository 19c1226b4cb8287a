"""Kafka brokers on loopback: librdkafka's mock cluster, and noida-db for what the mock lacks.

With STREAMCM_TEST_BROKERS=HOST:PORT, `broker` and `second_broker` are that cluster instead. The
tests create and delete topics there, all named streamcm-test-*.

Tests import this module before pytest loads its fixtures, hence PYTEST_DONT_REWRITE.
"""

import ctypes
import json
import os
import signal
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

import confluent_kafka
import pytest
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic

_OUTSIDE = os.environ.get("STREAMCM_TEST_BROKERS")


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (answer := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return answer


class Broker:
    # Rebalances take about as long as a session. Apache Kafka allows none under 6 s.
    shortest_session = 6000

    def __init__(self, address):
        self.address = address
        self.quick = {"session.timeout.ms": self.shortest_session, "heartbeat.interval.ms": 200}
        self._settings = {"bootstrap.servers": address, "log_level": 0}
        self._admin = AdminClient(self._settings)

    def topic(self, partitions=1, name=None):
        name = name or f"streamcm-test-{uuid.uuid4().hex[:12]}"
        self._create(name, partitions)
        return name

    def producer(self, **settings):
        return confluent_kafka.Producer(self._settings | settings)

    def send(self, topic, values, key=None, **record):
        """Send bytes, None or JSON values. `key` names the field that picks the partition."""
        producer = self.producer()
        for value in values:
            data = value if value is None or isinstance(value, bytes) else json.dumps(value)
            producer.produce(topic, data, key=key and str(value[key]), **record)
        assert producer.flush(30) == 0

    def add_partitions(self, topic, total):
        self._admin.create_partitions([NewPartitions(topic, total)])[topic].result()

    def delete(self, topic):
        self._admin.delete_topics([topic])[topic].result()
        wait_until(lambda: topic not in self._admin.list_topics(timeout=10).topics)

    def delete_records(self, topic, partition, before):
        place = confluent_kafka.TopicPartition(topic, partition, before)
        self._admin.delete_records([place])[place].result()

    def _create(self, name, partitions):
        self._admin.create_topics([NewTopic(name, partitions)])[name].result()


class MockBroker(Broker):
    """Serves other processes too. It keeps only the last 5 MiB of each partition."""

    shortest_session = 2000

    def __init__(self):
        # The Python client does not wrap rdkafka_mock.h, but its library exports it.
        self._library = ctypes.CDLL(confluent_kafka.cimpl.__file__)
        settings, errors = self._call("conf_new"), ctypes.create_string_buffer(512)
        self._call("conf_set", settings, b"log_level", b"0", errors, ctypes.c_size_t(512))
        self._client = self._call("new", 0, settings, errors, ctypes.c_size_t(512))
        self._cluster = self._call("mock_cluster_new", self._client, 1)
        self.control("group_initial_rebalance_delay_ms", 0)
        self.control("set_controller_id", 1)
        super().__init__(ctypes.string_at(self.control("cluster_bootstraps")).decode())

    def control(self, name, *arguments):
        return self._call(f"mock_{name}", self._cluster, *arguments)

    def refuse(self, request, error, times=1000):
        """Answer the next requests that have this API key with an error."""
        errors = (ctypes.c_int * times)(*[error] * times)
        self.control("push_request_errors_array", request, ctypes.c_size_t(times), errors)

    def set_leader(self, topic, partition, broker):
        """-1 for none."""
        self.control("partition_set_leader", topic.encode(), partition, broker)

    def close(self):
        self.control("cluster_destroy")
        self._call("destroy", self._client)

    def delete(self, topic):
        self.control("topic_delete", topic.encode())

    def delete_records(self, topic, partition, before):
        self.control("partition_delete_records", topic.encode(), partition, ctypes.c_int64(before))

    def _create(self, name, partitions):
        self.control("topic_create", name.encode(), partitions, 1)

    def _call(self, name, *arguments):
        function = getattr(self._library, f"rd_kafka_{name}")
        function.restype = ctypes.c_void_p
        return ctypes.c_void_p(function(*arguments))


@pytest.fixture(scope="module")
def mock_broker():
    mock = MockBroker()
    yield mock
    mock.close()


@pytest.fixture(scope="module")
def leaderless_broker():
    """The mock crashes on a partition with no leader, in the versions of Fetch that name one."""
    mock, fetch = MockBroker(), 1
    mock.control("set_apiversion", fetch, 0, 11)
    yield mock
    mock.close()


@pytest.fixture(scope="module")
def broker(request):
    return Broker(_OUTSIDE) if _OUTSIDE else request.getfixturevalue("mock_broker")


@pytest.fixture(scope="module")
def second_broker(tmp_path_factory):
    """One that hides aborted transactions and can add partitions."""
    if _OUTSIDE:
        yield Broker(_OUTSIDE)
        return
    with socket.socket() as placeholder:
        placeholder.bind(("127.0.0.1", 0))
        port = placeholder.getsockname()[1]
    command = [Path(sys.executable).with_name("noida-db"), "start", "--only", "kafka"]
    command += ["--host", "127.0.0.1", "--kafka-port", str(port)]
    command += ["--data-dir", tmp_path_factory.mktemp("noida")]
    # The command is only a launcher, so its child is stopped with it.
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, process_group=0) as server:
        try:
            assert any(str(port) in line for line in server.stdout), "noida-db did not start"
            yield Broker(f"127.0.0.1:{port}")
        finally:
            os.killpg(server.pid, signal.SIGKILL)
