"""The loop: follow the group, count what has arrived, save it with its offsets."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from confluent_kafka import TopicPartition

from streamcm.sources.kafka.client import Secrets, Unavailable, log
from streamcm.sources.kafka.feed import Feed
from streamcm.sources.kafka.group import Member
from streamcm.sources.kafka.place import Place
from streamcm.sources.kafka.reader import FULL_BATCH, Reader
from streamcm.sources.kafka.status import Status, Troubles
from streamcm.sources.kafka.topics import Topics, check_co_partitioned
from streamcm.storage.sql.store import Fenced, Partition, Store, StoreError

_RETRY_SECONDS = 1.0
_IDLE_SECONDS = 0.02
_CATCH_UP_SECONDS = 0.5
_JOIN_CHECK_SECONDS = 10.0
_NEARLY_FULL = 0.8
_MOST_UNJOINED = 500_000  # rows; unlike counts, they stay in memory until they are saved


@dataclass(frozen=True)
class Options:
    until_end: bool
    accept_gaps: bool
    save_every: float
    timeout: float
    expires: bool  # whether the store acts on labels that have not come
    on_save: Callable[[Store, Status], object] | None


@dataclass
class _Held:
    """A claimed partition of the store, and its place in each topic."""

    part: Partition
    places: dict[str, Place]
    ends: dict[str, int]
    claimed_at: float
    caught_up: frozenset[str] = frozenset()  # the topics that had no backlog at its last save


class Worker:
    def __init__(
        self,
        store: Store,
        topics: Topics,
        member: Member,
        streams: Sequence[tuple[Reader, Feed]],
        options: Options,
        secrets: Secrets,
    ) -> None:
        self._store, self._topics, self._member = store, topics, member
        self._streams, self._options = streams, options
        self._held: dict[int, _Held] = {}
        self._troubles = Troubles(secrets)
        self._retry_at = self._join_checked_at = 0.0
        self._saved_at, self._messages_at_save = time.monotonic(), 0
        everything = range(topics.partitions if options.until_end else 0)
        self._goals = {name: topics.ends(name, everything) for name in topics.names}
        self._is_at_goals = self._is_done = self._is_nearly_full = False

    def run(self, stop: threading.Event) -> None:
        while not (stop.is_set() or self._is_done):
            self._follow_group()
            fetched = sum(self._read(*stream) for stream in self._streams)
            was_at_goals, self._is_at_goals = self._is_at_goals, self._reached_goals()
            if self._is_save_due() or (self._is_at_goals and not was_at_goals):
                self._checkpoint()
            elif fetched < FULL_BATCH // 16:  # small batches cost more a message
                stop.wait(_IDLE_SECONDS)
        if not self._is_done:
            self._checkpoint()

    def _is_save_due(self) -> bool:
        waiting = sum(held.part.unsaved for held in self._held.values()) if self._store.join else 0
        is_time = time.monotonic() - self._saved_at >= self._options.save_every
        return is_time or waiting >= _MOST_UNJOINED

    def _follow_group(self) -> None:
        owned = self._member.partitions()
        for partition in self._held.keys() - owned:
            self._save(partition)
            self._release(partition)
        self._troubles.keep_only_partitions(owned)
        with self._troubles.noting("group", Unavailable):
            self._member.check_admitted()
        if (wanted := sorted(owned - self._held.keys())) and time.monotonic() >= self._retry_at:
            with self._troubles.noting("claim", Unavailable, StoreError):
                self._retry_at = time.monotonic() + _RETRY_SECONDS
                self._claim(wanted)
                self._retry_at = 0.0

    def _claim(self, partitions: list[int]) -> None:
        # The offsets are read first, so that no other worker's can lie beyond the ends.
        parts = {partition: self._store.claim(str(partition)) for partition in partitions}
        starts = {name: self._topics.starts(name, partitions) for name in self._topics.names}
        ends = {name: self._topics.ends(name, partitions) for name in self._topics.names}
        for partition, part in parts.items():
            held = _Held(part, {}, {name: ends[name][partition] for name in ends}, time.monotonic())
            for _, feed in self._streams:
                name, start = feed.topic, starts[feed.topic][partition]
                place = held.places[name] = Place(name, partition, part.offsets, start)
                first = place.next
                if gap := place.gap(start, held.ends[name], accept=self._options.accept_gaps):
                    log.warning("%s", gap)
                    part.reject(name, first, gap, None, feed.is_label, tallied=True)
            for reader, _ in self._streams:
                reader.start(held.places[reader.topic])
            self._held[partition] = held

    def _release(self, partition: int) -> None:
        """Whatever was not saved is read again by the next to claim it."""
        if self._held.pop(partition, None):
            for reader, _ in self._streams:
                reader.stop(partition)

    def _fail(self, partition: int, cause: object) -> None:
        self._troubles.note(partition, cause)
        self._release(partition)
        self._retry_at = time.monotonic() + _RETRY_SECONDS

    def _read(self, reader: Reader, feed: Feed) -> int:
        fetched = reader.fetch()
        for partition, records in fetched.items():
            if (held := self._held.get(partition)) is None:  # let go since, with another
                continue
            try:
                if records:
                    feed.add(held.part, records)
            except (Unavailable, Fenced, StoreError) as error:
                self._fail(partition, error)
                continue
            if (place := held.places[feed.topic]).error is not None:
                self._save(partition)
                self._fail(partition, f"{place}, offset {place.next:,}: {place.error}")
        return sum(map(len, fetched.values()))

    def _checkpoint(self) -> None:
        caught_up: dict[str, set[int]] = {}
        with self._troubles.noting("brokers", Unavailable, StoreError):
            self._topics.check(self._store)  # before the save: a new topic's rows must not be kept
            if self._options.expires:
                caught_up = {f.topic: self._catch_up(r, f) for r, f in self._streams}
        for partition in list(self._held):
            self._save(partition, frozenset(t for t in caught_up if partition in caught_up[t]))
        for partition, held in self._held.items():
            if time.monotonic() - held.claimed_at > _RETRY_SECONDS:
                self._troubles.clear(partition)
        with self._troubles.noting("store", StoreError):
            self._is_done = self._reached_goals() and self._all_saved_to_goals()
            self._check_join(now=self._is_done)
        if self._options.until_end and not self._is_done:
            self._troubles.give_up_after(self._options.timeout)
        self._warn_of_slices()
        status = self._status()
        if self._options.on_save is not None:
            with self._troubles.noting("on_save", StoreError):
                self._options.on_save(self._store, status)
        self._saved_at, self._messages_at_save = time.monotonic(), status.messages

    def _catch_up(self, reader: Reader, feed: Feed) -> set[int]:
        """The partitions in which all that was written until now is read, after a short try."""
        ends = self._topics.ends(feed.topic, self._held)
        deadline = time.monotonic() + _CATCH_UP_SECONDS
        while True:
            done = {p for p, held in self._held.items() if held.places[feed.topic].next >= ends[p]}
            if len(done) == len(self._held) or time.monotonic() > deadline:
                return done
            if not self._read(reader, feed):
                time.sleep(_IDLE_SECONDS)

    def _save(self, partition: int, caught_up: frozenset[str] = frozenset()) -> None:
        if (held := self._held.get(partition)) is None:
            return
        places = held.places.values()
        offsets = {name: at for place in places for name, at in place.as_offsets().items()}
        if offsets == held.part.offsets and caught_up <= held.caught_up:
            return
        try:
            held.part.save(
                offsets,
                labels_caught_up=self._topics.names[-1] in caught_up,
                predictions_caught_up=self._topics.names[0] in caught_up,
            )
        except (Fenced, StoreError) as error:
            # Each of the others would wait as long for a database that is locked or away.
            is_shared = isinstance(error, StoreError) and error.transient
            for each in list(self._held) if is_shared else [partition]:
                self._fail(each, error)
            return
        held.caught_up = caught_up
        self._member.publish([TopicPartition(p.topic, partition, p.next) for p in places])

    def _reached_goals(self) -> bool:
        return (self._options.until_end and self._member.is_settled) and all(
            place.is_verified and place.next >= self._goals[name].get(partition, 0)
            for partition, held in self._held.items()
            for name, place in held.places.items()
        )

    def _all_saved_to_goals(self) -> bool:
        """Other workers' partitions count too: one of them may have died."""
        saved = self._store.offsets()
        return all(
            saved.get(str(partition), {}).get(name, -1) >= goal
            for name, goals in self._goals.items()
            for partition, goal in goals.items()
        )

    def _check_join(self, *, now: bool) -> None:
        is_due = now or time.monotonic() - self._join_checked_at >= _JOIN_CHECK_SECONDS
        if len(self._streams) > 1 and self._topics.partitions > 1 and is_due:
            self._join_checked_at = time.monotonic()
            check_co_partitioned(self._store)

    def _warn_of_slices(self) -> None:
        slices, limit = self._store.slices_seen, self._store.settings.max_slices
        if self._store.settings.by and slices >= _NEARLY_FULL * limit and not self._is_nearly_full:
            self._is_nearly_full = True
            log.warning(
                f"the state has {slices:,} slices, and stops past {limit:,}: raise --max-slices"
            )

    def _status(self) -> Status:
        lags = {
            partition: sum(
                max(reader.known_end(partition), held.ends[reader.topic], place.next) - place.next
                for (reader, _), place in zip(self._streams, held.places.values(), strict=True)
            )
            for partition, held in sorted(self._held.items())
        }
        messages = sum(feed.messages for _, feed in self._streams)
        return Status(
            group=self._member.group,
            partitions=tuple(lags),
            lag=sum(lags.values()),
            rate=(messages - self._messages_at_save) / (time.monotonic() - self._saved_at),
            messages=messages,
            rejected=sum(feed.rejected for _, feed in self._streams),
            trouble=self._troubles.oldest,
            warnings=tuple(feed.absence for _, feed in self._streams if feed.absence),
        )
