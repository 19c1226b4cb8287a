"""The loop: follow the group, count what has arrived, save it with its offsets."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from confluent_kafka import TopicPartition

from streamcm.sources.kafka.client import Secrets, Unavailable, log
from streamcm.sources.kafka.feed import Feed
from streamcm.sources.kafka.group import Member
from streamcm.sources.kafka.reader import FULL_BATCH, Mark, Place, Reader
from streamcm.sources.kafka.status import Status, Troubles
from streamcm.sources.kafka.topics import Topics, check_answered, check_co_partitioned
from streamcm.storage.sql.errors import Fenced, StoreError
from streamcm.storage.sql.partition import Moment
from streamcm.storage.sql.store import Partition, Store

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
    claimed_at: float
    caught_up: frozenset[str] = frozenset()  # the topics that had no backlog at its last save

    @property
    def offsets(self) -> dict[str, int]:
        return {name: at for p in self.places.values() for name, at in p.as_offsets().items()}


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
        self._assigned: set[int] = set()
        self._troubles = Troubles(secrets)
        self._retry_at = self._join_checked_at = 0.0
        self._saved_at, self._messages_at_save = time.monotonic(), 0
        everything = range(topics.partitions if options.until_end else 0)
        self._goals = {name: dict.fromkeys(everything, math.inf) for name in topics.names}
        self._learn_goals()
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

    def _learn_goals(self) -> None:
        for name, goals in self._goals.items():
            goals |= self._topics.ends(name, [p for p in goals if goals[p] == math.inf])

    def _follow_group(self) -> None:
        self._assigned = self._member.partitions()
        for partition in self._held.keys() - self._assigned:
            self._save(partition)
            self._release(partition)
        self._troubles.keep_only_partitions(self._assigned)
        with self._troubles.noting("group", Unavailable):
            self._member.check_admitted()
        if time.monotonic() >= self._retry_at:
            try:
                self._claim(sorted(self._assigned - self._held.keys()))
                self._troubles.clear("claim")
            except (Unavailable, StoreError) as error:
                self._troubles.note("claim", error)
                self._retry_at = time.monotonic() + _RETRY_SECONDS

    def _claim(self, partitions: list[int]) -> None:
        # The offsets are read first, so that no other worker's can lie beyond the ends.
        parts = {partition: self._store.claim(str(partition)) for partition in partitions}
        starts = {name: self._topics.starts(name, partitions) for name in self._topics.names}
        ends = {name: self._topics.ends(name, starts[name]) for name in starts}
        for partition, part in parts.items():
            if any(partition not in answered for answered in ends.values()):
                continue
            held = _Held(part, {}, time.monotonic())
            for _, feed in self._streams:
                name, start = feed.topic, starts[feed.topic][partition]
                place = held.places[name] = Place(name, partition, part.offsets, start)
                first = place.next
                if gap := place.gap(start, ends[name][partition], accept=self._options.accept_gaps):
                    log.warning("%s", gap)
                    part.reject(name, first, gap, None, feed.is_label, tallied=True)
            for reader, _ in self._streams:
                reader.start(held.places[reader.topic])
            self._held[partition] = held
        check_answered(ends, partitions)

    def _release(self, partition: int) -> None:
        """Whatever was not saved is read again by the next to claim it."""
        if self._held.pop(partition, None):
            for reader, _ in self._streams:
                reader.stop(partition)

    def _fail(self, partitions: Iterable[int], cause: object) -> None:
        for partition in list(partitions):
            self._troubles.note(partition, cause)
            self._release(partition)
        self._retry_at = time.monotonic() + _RETRY_SECONDS

    def _read(self, reader: Reader, feed: Feed) -> int:
        fetched = reader.fetch()
        for number, (partition, records) in enumerate(fetched.items()):
            if (held := self._held.get(partition)) is None:  # let go since, with another
                continue
            try:
                if records:
                    feed.add(held.part, records)
            except (Unavailable, Fenced, StoreError) as error:
                # Each of the rest would wait as long for a registry that is silent.
                is_shared = isinstance(error, Unavailable)
                self._fail(list(fetched)[number:] if is_shared else [partition], error)
                continue
            if (place := held.places[feed.topic]).error is not None:
                self._save(partition)
                self._fail([partition], f"{place}, offset {place.next:,}: {place.error}")
        return sum(map(len, fetched.values()))

    def _checkpoint(self) -> None:
        for place in self._places():
            place.end = None
        with self._troubles.noting("brokers", Unavailable, StoreError):
            self._topics.check(self._store)  # before the save: a new topic's rows must not be kept
            self._learn_goals()
            check_answered({r.topic: self._catch_up(r, f) for r, f in self._streams}, self._held)
        for reader, _ in self._streams:
            if reader.topic not in self._topics.ids:
                self._check_last_saved(reader)
        self._save_all()
        for partition, held in self._held.items():
            if time.monotonic() - held.claimed_at > _RETRY_SECONDS:
                self._troubles.clear(partition)
        with self._troubles.noting("transactions", Unavailable):
            self._check_goals_readable()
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

    def _places(self) -> list[Place]:
        return [place for held in self._held.values() for place in held.places.values()]

    def _catch_up(self, reader: Reader, feed: Feed) -> dict[int, int]:
        """Note the topic's ends. If the store waits on them, briefly try to reach them."""
        at, ends = time.time(), self._topics.ends(feed.topic, self._held)
        places = []
        for partition, end in ends.items():
            held = self._held[partition]
            place = held.places[feed.topic]
            if not place.is_held_since_last_mark:
                places.append(place)
            place.note_end(Mark(end, at, held.part.moment()))
        deadline = time.monotonic() + (_CATCH_UP_SECONDS if self._options.expires else 0)
        while time.monotonic() < deadline and not all(place.is_at_end for place in places):
            if not self._read(reader, feed):
                time.sleep(_IDLE_SECONDS)
        return ends

    def _check_last_saved(self, reader: Reader) -> None:
        """With no id, only its messages show that a topic was re-created between two fetches."""
        saved = [Place(reader.topic, p, held.part.offsets, 0) for p, held in self._held.items()]
        if moved := [
            place
            for place in saved
            if not place.is_verified
            and place.next < self._held[place.partition].places[reader.topic].next
        ]:
            reader.reread(moved)

    def _save_all(self) -> None:
        """What is saved is asked of the store, where a failover may have undone an earlier save."""
        try:
            saved = self._store.offsets()
        except StoreError as error:
            self._fail(self._held, error)
            return
        for partition, held in list(self._held.items()):
            places = held.places if self._options.expires else {}
            at_ends = frozenset(name for name, place in places.items() if place.is_at_end)
            if held.offsets != saved.get(str(partition)) or not at_ends <= held.caught_up:
                held.caught_up = at_ends
                self._save(partition, places)

    def _save(self, partition: int, waited_on: Mapping[str, Place] | None = None) -> None:
        """Defaults and expiry follow the places `waited_on`, and without those stand still."""
        if (held := self._held.get(partition)) is None:
            return
        if waited_on is None and held.offsets == held.part.offsets:
            return
        caught_up = [_caught_up((waited_on or {}).get(name)) for name in self._topics.names]
        try:
            held.part.save(
                held.offsets, labels_caught_up=caught_up[-1], predictions_caught_up=caught_up[0]
            )
        except (Fenced, StoreError) as error:
            # Each of the others would wait as long for a database that is locked or away.
            is_shared = isinstance(error, StoreError) and error.transient
            self._fail(self._held if is_shared else [partition], error)
            return
        places = held.places.values()
        self._member.publish([TopicPartition(p.topic, partition, p.next) for p in places])

    def _goal(self, place: Place) -> float:
        return self._goals[place.topic].get(place.partition, 0)

    def _reached_goals(self) -> bool:
        return (self._options.until_end and self._member.is_settled) and all(
            place.is_verified and place.next >= self._goal(place) for place in self._places()
        )

    def _check_goals_readable(self) -> None:
        for place in self._places():
            if (goal := self._goal(place)) < math.inf and place.is_held_before(goal):
                raise Unavailable(
                    f"a transaction is open at offset {place.next:,} of {place}, which ends at "
                    f"{goal:,}. --timeout sets how long to wait for its producer"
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
        is_whole = self._member.is_settled and self._held.keys() == self._assigned
        times = [mark.at for place in self._places() if (mark := place.last_reached)]
        has_caught_up = is_whole and len(times) == len(self._places())
        messages = sum(feed.messages for _, feed in self._streams)
        return Status(
            group=self._member.group,
            partitions=tuple(sorted(self._held)),
            lag=sum(place.lag for place in self._places()) if is_whole else math.nan,
            rate=(messages - self._messages_at_save) / (time.monotonic() - self._saved_at),
            messages=messages,
            rejected=sum(feed.rejected for _, feed in self._streams),
            trouble=self._troubles.oldest,
            warnings=tuple(feed.absence for _, feed in self._streams if feed.absence),
            assigned=tuple(sorted(self._assigned)),
            caught_up_at=min(times, default=None) if has_caught_up else None,
        )


def _caught_up(place: Place | None) -> bool | Moment:
    if place is None or place.last_reached is None:
        return False
    return place.is_at_end or place.last_reached.moment
