"""Membership of a consumer group, which only says whose each partition is.

The member reads nothing. Its callbacks run inside a poll, whose batch could still hold messages
from before a rebalance, so reading is left to clients that are told exactly what to read.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from streamcm.errors import InputError, shown
from streamcm.sources.kafka.client import log

_HOPELESS = (
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.INVALID_SESSION_TIMEOUT,
    KafkaError.INCONSISTENT_GROUP_PROTOCOL,
    KafkaError.INVALID_GROUP_ID,
)


class Member:
    def __init__(self, settings: Mapping[str, Any], topic: str) -> None:
        self.group = settings["group.id"]
        self.is_settled = False  # whether an assignment has come since the last was taken away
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
            if error.fatal() or error.code() in (*_HOPELESS, KafkaError._FATAL):
                raise InputError(f"cannot join the group {shown(self.group)}: {error.str()}")
            log.debug("group: %s", error.name())
        if self._unpaused:
            self._client.pause(self._unpaused)
            self._unpaused = []
        return set(self._owned)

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
