"""Fetching chosen partitions of one topic in bounded batches, and how far each has been read."""

from __future__ import annotations

import math
import time
import zlib
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import compress, count, groupby
from typing import Any, NamedTuple

from confluent_kafka import Consumer, Message, TopicPartition

from streamcm.errors import InputError, shown
from streamcm.sources.kafka.records import Records
from streamcm.sources.kafka.topics import recreated
from streamcm.storage.sql.partition import Moment

FULL_BATCH, _FULL_BYTES = 1 << 18, 32 << 20
# The client's message objects are let go before they leave the cache or wake the garbage
# collector. Taking a whole batch of them at once is four times slower.
_AT_ONCE = 512
_SPARING = {"max.partition.fetch.bytes": 1, "queued.min.messages": 1}
_LONGEST_REREAD = 5.0  # seconds


class Mark(NamedTuple):
    """A high watermark, with the wall clock's time and the stream's when it was asked for."""

    end: int
    at: float
    moment: Moment


class Place:
    """The next offset, and a checksum of the last message.

    Reading resumes at that message. If it is another one now, so is the topic: this shows even
    where brokers keep no topic ids.
    """

    def __init__(self, topic: str, partition: int, saved: Mapping[str, int], start: int) -> None:
        self.topic, self.partition = topic, partition
        self.next = saved.get(topic, start)
        self._last = saved.get(f"{topic} last", -1)
        self._checksum = saved.get(f"{topic} checksum", 0)
        self.is_verified = self._last < start
        self.error: str | None = None  # why reading could not go on
        self.end: int | None = None  # the latest high watermark, if its leader answered
        self._marks: list[Mark] = []
        self._readable_end = -1

    def __str__(self) -> str:
        return f"partition {self.partition} of {shown(self.topic)}"

    @property
    def resume_at(self) -> int:
        return self.next if self.is_verified else self._last

    def as_offsets(self) -> dict[str, int]:
        last = {f"{self.topic} last": self._last, f"{self.topic} checksum": self._checksum}
        return {self.topic: self.next} | (last if self._last >= 0 else {})

    def gap(self, start: int, end: int, *, accept: bool) -> str | None:
        """Check that the next offset is in the log. If it is gone, say so, and go past."""
        if self.next > end:
            ends = f"partition {self.partition} ends at offset {end:,}"
            raise recreated(self.topic, f"{ends}, but {self.next:,} were read")
        if self.next >= start:
            return None
        lost = f"offsets {self.next:,} to {start - 1:,} of {self} were deleted before being read"
        if not accept:
            raise InputError(
                f"offset out of range: {lost}. To go on without them, give --accept-gaps "
                "(accept_gaps=True); the gap is then listed by `streamcm rejected`"
            )
        self.next = start
        return lost

    def unread(self, messages: list[Any]) -> list[Any]:
        """Of some messages in order, those that are new. They count as read from now on."""
        first = bisect_left(messages, self.next, key=Message.offset)  # type: ignore[arg-type]
        for old in messages[:first]:
            if old.offset() == self._last and _checksum(old) != self._checksum:
                raise recreated(self.topic, f"{self} has another message at offset {self._last:,}")
        self.is_verified |= bool(messages) and messages[-1].offset() >= self._last
        if new := messages[first:] if first else messages:
            self._last, self._checksum = new[-1].offset(), _checksum(new[-1])
            self.next = self._last + 1
        return new

    def reach_end(self, offset: int) -> None:
        """Transactions leave offsets that hold no message, so only the broker knows the end."""
        self.next, self.is_verified = max(self.next, offset), True
        self._readable_end = offset

    def is_held_before(self, offset: float) -> bool:
        """Whether all that can be read is read, short of an offset that the log has reached."""
        return self._readable_end == self.next < offset

    def note_end(self, mark: Mark) -> None:
        """Where a transaction is always open, only an earlier mark is ever reached.

        So the oldest that is not is kept, beside the last that is and the newest.
        """
        reached = [each for each in self._marks if each.end <= self.next]
        self._marks = [*reached[-1:], *self._marks[len(reached) :][:1], mark]
        self.end = mark.end

    @property
    def is_held_since_last_mark(self) -> bool:
        return any(self.is_held_before(mark.end) for mark in self._marks)

    @property
    def lag(self) -> float:
        return math.nan if self.end is None else max(self.end - self.next, 0)

    @property
    def is_at_end(self) -> bool:
        return self.lag == 0

    @property
    def last_reached(self) -> Mark | None:
        return next((mark for mark in reversed(self._marks) if mark.end <= self.next), None)


def _checksum(message: Message) -> int:
    return zlib.crc32(message.value() or b"", zlib.crc32(b"%d" % message.timestamp()[1]))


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
        if error.name() != "_PARTITION_EOF":
            place.error = error.str()
            return
        place.reach_end(events[at].offset())
    records.extend(place.unread(events[start:] if start else events))


def _check_not_fatal(events: list[Message]) -> None:
    for error in filter(None, map(Message.error, events)):
        if error.fatal():
            raise InputError(f"the Kafka client has failed: {error.str()}")
