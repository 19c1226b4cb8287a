"""What the brokers say of the topics, and whether those are still the ones a state was built on."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from confluent_kafka import (
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]

from streamcm.errors import InputError, shown
from streamcm.sources.kafka.client import Unavailable, log

if TYPE_CHECKING:
    from streamcm.storage.sql.store import Store

REPARTITION = (
    "Write both topics with the id as key, one partitioner and one partition count, "
    "and start a new state on them"
)
_EARLIEST, _LATEST = OffsetSpec.earliest(), OffsetSpec.latest()  # type: ignore[no-untyped-call]
_FEW_STRAYS = 3
_NO_ID = "A" * 22  # from brokers that keep none


class NoSuchTopic(Unavailable):
    transient = False


def recreated(topic: str, evidence: str) -> InputError:
    return InputError(
        f"the topic {shown(topic)} is not the one that this state has read: {evidence}. It was "
        "re-created or truncated, or this is another cluster. Count it into a new state; "
        "`streamcm merge` adds the two"
    )


def check_co_partitioned(store: Store) -> None:
    """A few stray labels only go unmatched. Many mean that the join cannot work."""
    checked, misplaced = store.misplaced()
    if misplaced >= max(_FEW_STRAYS, checked / 10):
        raise InputError(
            f"the topics are not co-partitioned: {misplaced:,} of {checked:,} sampled labels are "
            "in another partition than their predictions. Java clients partition by murmur2, "
            f"and librdkafka by CRC32 unless partitioner=murmur2_random. {REPARTITION}"
        )


def check_answered(answers: Mapping[str, Iterable[int]], partitions: Collection[int]) -> None:
    """`answers` has the partitions of each topic whose leader gave an offset."""
    for topic, answered in answers.items():
        if silent := sorted(set(partitions).difference(answered)):
            numbers = ", ".join(map(str, silent))
            raise Unavailable(f"no answer from a leader of partition {numbers} of {shown(topic)}")


class Topics:
    """Asks over connections of its own, where no question waits behind a fetch, and in no group."""

    def __init__(self, settings: Mapping[str, Any], names: Sequence[str], patience: float) -> None:
        self.names, self.partitions = names, 0
        self._brokers, self._patience = settings["bootstrap.servers"], patience
        self._errors: deque[KafkaError] = deque(maxlen=100)
        own: dict[str, Any] = {"allow.auto.create.topics": False, "error_cb": self._errors.append}
        self._admin = AdminClient({**settings, **own})
        self._has_controller = False
        self.ids: dict[str, str] = {}  # as of the last check, from brokers that keep them

    def close(self) -> None:
        del self._admin

    def partition_count(self) -> int:
        counts = list(map(self._count, self.names))
        if len(set(counts)) > 1:
            sizes = " and ".join(map("{!r} has {}".format, self.names, counts))
            raise InputError(
                f"the topics are not co-partitioned: {sizes} partitions. {REPARTITION}"
            )
        return counts[0]

    def check(self, store: Store) -> None:
        count = self.partition_count()
        self.ids = self._ids()
        for name, now in self.ids.items():
            if (before := store.shared(f"topic id {name}", now)) != now:
                raise recreated(name, f"its id was {before} and is {now}")
        known = self.partitions or max(store.shared("partitions", count), len(store.offsets()))
        change = f"it had {known} partitions and has {count}"
        if count < known:
            raise recreated(self.names[0], change)
        if count > known and len(self.names) > 1:
            raise InputError(
                f"the topic {shown(self.names[0])} has changed: {change}. A label may now be in "
                f"another partition than its prediction. {REPARTITION}"
            )
        if count > known:
            log.warning("%s has grown: %s. The new ones are read too", shown(self.names[0]), change)
        self.partitions = count

    def starts(self, topic: str, partitions: Iterable[int]) -> dict[int, int]:
        return self._offsets(topic, partitions, _EARLIEST)

    def ends(self, topic: str, partitions: Iterable[int]) -> dict[int, int]:
        """The high watermarks. A reader sees an earlier end while a transaction is open."""
        return self._offsets(topic, partitions, _LATEST)

    def _offsets(self, topic: str, partitions: Iterable[int], edge: OffsetSpec) -> dict[int, int]:
        """Partitions with no leader that answers are left out."""
        if not (asked := {TopicPartition(topic, partition): edge for partition in partitions}):
            return {}
        with self._asking():
            answers = self._admin.list_offsets(
                asked,
                isolation_level=IsolationLevel.READ_UNCOMMITTED,
                request_timeout=self._patience,
            )
        return {
            place.partition: answer.result().offset
            for place, answer in answers.items()
            if answer.exception() is None and answer.result().offset >= 0
        }

    def _count(self, name: str) -> int:
        with self._asking():
            cluster = self._admin.list_topics(name, self._patience)
        self._has_controller = cluster.controller_id in cluster.brokers
        topic = cluster.topics[name]
        if topic.error is None:
            return len(topic.partitions)
        if topic.error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
            raise NoSuchTopic(f"there is no topic {shown(name)} at {self._brokers}")
        kind = Unavailable if topic.error.code() == KafkaError.LEADER_NOT_AVAILABLE else NoSuchTopic
        raise kind(f"cannot read the topic {shown(name)}: {topic.error.str()}")

    def _ids(self) -> dict[str, str]:
        if not self._has_controller:  # only a controller is asked for them
            return {}
        with self._asking():
            names = TopicCollection(list(self.names))
            answers = self._admin.describe_topics(names, request_timeout=self._patience)
            ids = {name: str(answer.result().topic_id) for name, answer in answers.items()}
        return {name: id for name, id in ids.items() if id != _NO_ID}

    @contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            self._admin.poll(0)  # hears why the connections failed
            causes = [each for each in self._errors if each.name() != "_ALL_BROKERS_DOWN"]
            raise Unavailable(
                f"no answer from the brokers at {self._brokers} "
                f"({(causes or error.args)[-1].str()}). Check the address, and the "
                "client's security settings"
            ) from None
        self._admin.poll(0)
        self._errors.clear()
