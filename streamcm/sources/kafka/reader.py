"""Fetching chosen partitions of one topic, in batches of bounded size."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import compress, count, groupby
from typing import Any

from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from streamcm.errors import InputError

FULL_BATCH = 1 << 16


@dataclass
class Fetched:
    """One partition's messages, and what came after them."""

    messages: list[Any] = field(default_factory=list)
    end: int | None = None
    error: KafkaError | None = None


class Reader:
    def __init__(self, settings: Mapping[str, Any], topic: str) -> None:
        self.topic = topic
        # This client joins no group, and must not pass for the member that does.
        own = {name: value for name, value in settings.items() if name != "group.instance.id"}
        self._client = Consumer(own)

    def start(self, partition: int, offset: int) -> None:
        self._client.incremental_assign([TopicPartition(self.topic, partition, offset)])

    def stop(self, partition: int) -> None:
        self._client.incremental_unassign([TopicPartition(self.topic, partition)])

    def known_end(self, partition: int) -> int:
        """As of the last fetch; negative before the first."""
        place = TopicPartition(self.topic, partition)
        return self._client.get_watermark_offsets(place, cached=True)[1]

    def fetch(self) -> dict[int, Fetched]:
        """Only what has already arrived, which the client's queue holds to a size in bytes."""
        events: list[Any] = self._client.consume(FULL_BATCH, 0)
        fetched: dict[int, Fetched] = {}
        for partition, group in groupby(events, Message.partition):
            share = fetched.setdefault(-1 if partition is None else partition, Fetched())
            if share.error is None:
                _sort_out(list(group), share)
        return fetched

    def close(self) -> None:
        self._client.close()


def _sort_out(events: list[Any], share: Fetched) -> None:
    """The client goes on past what it cannot read, so nothing after an error may be taken."""
    start = 0
    for at in compress(count(), map(Message.error, events)):
        share.messages += events[start:at]
        start, error = at + 1, events[at].error()
        if error.fatal():
            raise InputError(f"the Kafka client has failed: {error.str()}")
        if error.code() != KafkaError._PARTITION_EOF:
            share.error = error
            return
        share.end = events[at].offset()
    share.messages += events[start:] if start else events
