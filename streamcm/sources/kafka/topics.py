"""What the brokers say of the topics, and whether those are still the ones a state was built on."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    OFFSET_END,
    Consumer,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient

from streamcm.errors import InputError, shown
from streamcm.sources.kafka.client import Unavailable, log

if TYPE_CHECKING:
    from streamcm.storage.sql.store import Store

REPARTITION = (
    "Write both topics with the id as key, one partitioner and one partition count, "
    "and start a new state on them"
)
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


class Topics:
    """Asks over connections of its own, where no question waits behind a fetch."""

    def __init__(self, settings: Mapping[str, Any], names: Sequence[str], patience: float) -> None:
        self.names, self.partitions = names, 0
        self._brokers, self._patience, self._last_error = (
            settings["bootstrap.servers"],
            patience,
            "",
        )
        # Unlike an admin client, a consumer never creates a topic by asking about it.
        self._client = Consumer({**settings, "group.id": "streamcm", "error_cb": self._note})
        self._admin = AdminClient(dict(settings))
        self._has_controller = False

    def close(self) -> None:
        self._client.close()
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
        for name, now in self._ids().items():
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
        return self._offsets(topic, partitions, OFFSET_BEGINNING)

    def ends(self, topic: str, partitions: Iterable[int]) -> dict[int, int]:
        return self._offsets(topic, partitions, OFFSET_END)

    def _offsets(self, topic: str, partitions: Iterable[int], edge: int) -> dict[int, int]:
        asked = [TopicPartition(topic, partition, edge) for partition in partitions]
        with self._asking():
            answers = self._client.offsets_for_times(asked, self._patience) if asked else []
            for answer in answers:
                if answer.error or answer.offset < 0:
                    raise KafkaException(
                        answer.error or KafkaError(KafkaError.LEADER_NOT_AVAILABLE)
                    )
        return {answer.partition: answer.offset for answer in answers}

    def _count(self, name: str) -> int:
        with self._asking():
            cluster = self._client.list_topics(name, self._patience)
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
            self._last_error = ""
        except KafkaException as error:
            self._client.poll(0)  # hears why the connections failed
            raise Unavailable(
                f"no answer from the brokers at {self._brokers} "
                f"({self._last_error or error.args[0].str()}). Check the address, and the "
                "client's security settings"
            ) from None
        finally:
            self._client.poll(0)
            self._admin.poll(0)

    def _note(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_error = error.str()
