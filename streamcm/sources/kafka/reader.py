"""Fetching chosen partitions of one topic, in batches of bounded size."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import compress, count, groupby
from typing import Any

from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from streamcm.errors import InputError
from streamcm.sources.kafka.place import Place
from streamcm.sources.kafka.records import Records

FULL_BATCH, _FULL_BYTES = 1 << 18, 32 << 20
# The client's message objects are let go before they leave the cache or wake the garbage
# collector. Taking a whole batch of them at once is four times slower.
_AT_ONCE = 512
_SPARING = {"max.partition.fetch.bytes": 1, "queued.min.messages": 1}
_LONGEST_REREAD = 5.0  # seconds


class Reader:
    def __init__(self, settings: Mapping[str, Any], topic: str, parts: Collection[str]) -> None:
        self.topic, self._parts = topic, parts
        self._places: dict[int | None, Place] = {}
        # This client joins no group, and must not pass for the member that does.
        own = {name: value for name, value in settings.items() if name != "group.instance.id"}
        self._client, self._settings = Consumer(own), own
        self._second: Reader | None = None

    def start(self, place: Place) -> None:
        self._places[place.partition] = place
        start = TopicPartition(self.topic, place.partition, place.resume_at)
        self._client.incremental_assign([start])

    def stop(self, partition: int) -> None:
        del self._places[partition]
        self._client.incremental_unassign([TopicPartition(self.topic, partition)])

    def fetch(self) -> dict[int, Records]:
        """What has already arrived. Each place moves past what is returned for it."""
        fetched: dict[int, Records] = defaultdict(lambda: Records(self.topic, self._parts))
        number = size = 0
        while number < FULL_BATCH and size < _FULL_BYTES:
            events = self._client.consume(_AT_ONCE, 0)
            for partition, run in groupby(events, Message.partition):
                place = self._places.get(partition)
                if place is None:
                    _check_not_fatal(list(run))
                elif place.error is None:
                    _sort_out(list(run), place, fetched[place.partition])
            if len(events) < _AT_ONCE:
                break
            number, size = number + len(events), size + sum(map(len, events))
        return fetched

    def reread(self, places: Sequence[Place]) -> None:
        """Show these places their last messages again, without moving the partitions being read."""
        second = self._second = self._second or Reader(self._settings | _SPARING, self.topic, ())
        deadline = time.monotonic() + _LONGEST_REREAD
        for place in places:
            second.start(place)
        while not all(p.is_verified or p.error for p in places) and time.monotonic() < deadline:
            time.sleep(0.002)
            second.fetch()
        for place in places:
            second.stop(place.partition)

    def close(self) -> None:
        if self._second is not None:
            self._second.close()
        self._client.close()


def _sort_out(events: list[Any], place: Place, records: Records) -> None:
    """The client goes on past what it cannot read, so nothing after an error may be taken."""
    start = 0
    for at in compress(count(), map(Message.error, events)):
        records.extend(place.unread(events[start:at]))
        start, error = at + 1, events[at].error()
        if error.code() != KafkaError._PARTITION_EOF:
            place.error = error.str()
            return
        place.reach_end(events[at].offset())
    records.extend(place.unread(events[start:] if start else events))


def _check_not_fatal(events: list[Any]) -> None:
    for error in filter(None, map(Message.error, events)):
        if error.fatal():
            raise InputError(f"the Kafka client has failed: {error.str()}")
