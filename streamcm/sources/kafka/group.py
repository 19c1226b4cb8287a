"""Membership of a consumer group, which only says whose each partition is.

The member reads nothing. Its callbacks run inside a poll, whose batch could still hold messages
from before a rebalance, so reading is left to clients that are told exactly what to read.
"""

from __future__ import annotations

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from streamcm.errors import InputError, shown
from streamcm.sources.kafka.client import SESSION_MS, Unavailable, is_classic

_HOPELESS = (
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.INVALID_SESSION_TIMEOUT,
    KafkaError.INCONSISTENT_GROUP_PROTOCOL,
    KafkaError.INVALID_GROUP_ID,
)
# Under KIP-848 an empty assignment brings no callback. Only the member's epoch shows it.
_NO_EPOCH = (b"CGMDv2:\xff\xff\xff\xff", b"CGMDv2:\0\0\0\0")


class Member:
    def __init__(self, settings: Mapping[str, Any], topic: str) -> None:
        self.group = settings["group.id"]
        self.is_settled = False  # whether an assignment has come since the last was taken away
        # A rebalance may have to wait out the session of a worker that was killed.
        self._patience = 1.5 * float(settings.get("session.timeout.ms", SESSION_MS)) / 1000
        self._settled_at, self._last_error = time.monotonic(), ""
        self._is_classic = is_classic(settings)
        self._owned: set[int] = set()
        self._unpaused: list[TopicPartition] = []
        self._client = Consumer(
            {**settings, "auto.offset.reset": "latest", "enable.partition.eof": False}
        )
        self._client.subscribe([topic], self._assigned, self._taken, self._taken)

    def partitions(self) -> set[int]:
        """Call often: this is also how the group knows that we are alive."""
        event = self._client.poll(0)
        if event is not None and (error := event.error()):
            if error.fatal() or error.name() == "_FATAL" or error.code() in _HOPELESS:
                raise InputError(f"cannot join the group {shown(self.group)}: {error.str()}")
            self._last_error = error.str()
        if not (self.is_settled or self._is_classic):
            self.is_settled = not self._client.consumer_group_metadata().startswith(_NO_EPOCH)
        if self.is_settled:
            self._settled_at, self._last_error = time.monotonic(), ""
        if self._unpaused:
            self._client.pause(self._unpaused)
            self._unpaused = []
        return set(self._owned)

    def check_admitted(self) -> None:
        """The client keeps asking for ever, and in silence."""
        if not self.is_settled and time.monotonic() - self._settled_at > self._patience:
            cause = self._last_error or "its coordinator or another member does not answer"
            raise Unavailable(
                f"the group {shown(self.group)} has not admitted this worker: {cause}"
            )

    def publish(self, offsets: list[TopicPartition]) -> None:
        """For lag dashboards. These offsets are never read back, so failing is harmless."""
        with suppress(KafkaException):
            self._client.commit(offsets=offsets, asynchronous=True)

    def close(self) -> None:
        self._client.close()

    def _assigned(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self._owned |= {each.partition for each in partitions}
        self._unpaused += partitions
        self.is_settled = True

    def _taken(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self._owned -= {each.partition for each in partitions}
        self.is_settled = bool(self._owned)
