"""`consume`: from topics to a store."""

from __future__ import annotations

import os
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from streamcm.counting.settings import Settings
from streamcm.errors import InputError, import_extra, shown
from streamcm.join.settings import JoinSettings
from streamcm.sources.kafka.client import (
    RECORD_TIME,
    Secrets,
    Unavailable,
    consumer_settings,
    log,
    with_environment,
)
from streamcm.storage.sql.errors import StoreError

if TYPE_CHECKING:
    from streamcm.sources.kafka.decoded import Decoder, Fields
    from streamcm.sources.kafka.status import Status
    from streamcm.storage.sql.store import Store

T = TypeVar("T")
FORMATS = ("json", "arrow", "avro")
_LONGEST_QUESTION = 5.0  # seconds, so that a request to stop is soon noticed


def consume(
    brokers: str,
    topic: str,
    state: str | os.PathLike[str],
    *,
    truth_topic: str | None = None,
    id: str | None = None,
    truth_time: str | None = None,
    model: str | None = None,
    default_label: Any = None,
    default_after: str | timedelta | None = None,
    horizon: str | timedelta | None = None,
    format: str = "json",
    client: Mapping[str, Any] | None = None,
    registry: Mapping[str, Any] | None = None,
    group: str | None = None,
    until_end: bool = False,
    accept_gaps: bool = False,
    save_every: float = 1.0,
    timeout: float = 20.0,
    stop: threading.Event | None = None,
    on_save: Callable[[Store, Status], object] | None = None,
    **counting: Any,
) -> Store | None:
    """Count a topic into a state, each message exactly once. Returns the state's store.

    state:       an SQLite file, or a PostgreSQL URL. Workers that share one share the work.
    truth_topic: labels that join the predictions by `id`. The join's keywords are `Store`'s.
    client, registry: settings of librdkafka, and of the Schema Registry's client for Avro.
    until_end:   return once all that was in the topics at the start has been saved.
    accept_gaps: go on where messages were deleted before they were read.
    timeout:     seconds to wait for a server at the start, and throughout with `until_end`.
    stop:        set it, from any thread, to save, leave the group and return. If that is before
                 the brokers have answered, no state is opened, and None is returned.
    on_save:     called with the store and a `Status`, about every `save_every` seconds.
    counting:    `Monitor`'s keywords. A window without `time` uses each record's timestamp.
    """
    kafka = import_extra("confluent_kafka", "kafka")
    from streamcm.sources.kafka.feed import Feed
    from streamcm.sources.kafka.group import Member
    from streamcm.sources.kafka.reader import Reader
    from streamcm.sources.kafka.records import HEADERS
    from streamcm.sources.kafka.topics import Topics
    from streamcm.sources.kafka.worker import Options, Worker
    from streamcm.storage.sql.store import Store

    names = [topic] if truth_topic is None else [topic, truth_topic]
    join: dict[str, Any] = {"id": id, "truth_time": truth_time, "model": model, "horizon": horizon}
    join |= {"default_label": default_label, "default_after": default_after}
    _check(names, join, save_every, timeout)
    expires = horizon is not None or default_after is not None
    if (expires or counting.get("window") is not None) and counting.get("time") is None:
        counting["time"] = RECORD_TIME
    counting["bad_rows"] = "skip"
    fields = _fields(Settings.checked(**counting), join)
    client = with_environment(client, "STREAMCM_KAFKA_")
    patience = min(timeout, _LONGEST_QUESTION)
    # The worker tries again itself, and between tries it can be stopped.
    registry = {"timeout": patience, "max.retries": 0} | with_environment(
        registry, "STREAMCM_REGISTRY_"
    )
    secrets, stop = Secrets(client, registry), stop or threading.Event()
    settings = consumer_settings(brokers, client) | {"logger": secrets}
    try:
        with ExitStack() as stack:
            feeds = [
                Feed(name, each, _decoder(format, registry), is_label=name != topic)
                for name, each in zip(names, fields, strict=True)
            ]
            topics = Topics(settings, names, patience)
            stack.callback(topics.close)

            def open_state() -> tuple[Store, str]:
                topics.partition_count()  # a mistyped address or topic leaves no state behind
                store = stack.enter_context(Store(state, **counting, **join))
                _check_source(store, {"topic": topic, "truth_topic": truth_topic, "format": format})
                topics.check(store)
                return store, store.shared("group", group or f"streamcm-{uuid.uuid4().hex}")

            if (opened := _patiently(open_state, timeout, stop, secrets)) is None:
                return None
            store, settings["group.id"] = opened[0], group or opened[1]
            if truth_time is not None and not store.label_status().tally["received"]:
                feeds[-1].required = truth_time
            headers = {HEADERS} if format == "avro" else set()  # one may name the schema
            readers = [
                stack.enter_context(closing(Reader(settings, feed.topic, feed.of_record | headers)))
                for feed in feeds
            ]
            member = stack.enter_context(closing(Member(settings, topic)))
            options = Options(until_end, accept_gaps, save_every, timeout, expires, on_save)
            streams = list(zip(readers, feeds, strict=True))
            Worker(store, topics, member, streams, options, secrets).run(stop)
    except kafka.KafkaException as error:
        cause = error.args[0].str() if isinstance(error.args[0], kafka.KafkaError) else error
        raise InputError(secrets.hidden(f"the Kafka client says: {cause}")) from None
    except InputError as error:
        if secrets.hidden(error) != str(error):
            raise InputError(secrets.hidden(error)) from None
        raise
    for feed in feeds:
        if until_end and feed.complaint and not _has_counted(store, feed.is_label):
            raise InputError(feed.complaint)
    return store


def _has_counted(store: Store, labels: bool) -> bool:
    """Defaults count predictions with no label read, and misses count with no prediction read."""
    if labels:
        return bool(store.label_status().tally["counted"])
    rows = store.monitor().results(window=None, by=[]).to_pylist()
    return any(row["n"] > row.get("unanswered", 0) for row in rows)


def _check(names: list[str], join: Mapping[str, Any], save_every: float, timeout: float) -> None:
    for name in names:
        if not isinstance(name, str) or not name or name.startswith("^"):
            raise InputError(f"{shown(name)} is not a topic's name")
    if len(set(names)) < len(names):
        raise InputError("a topic that has both columns needs no --truth-topic")
    if len(names) > 1 and join["id"] is None:
        raise InputError(
            "--truth-topic needs --id, the column by which a label finds its prediction"
        )
    for name, value in join.items():
        if len(names) == 1 and value is not None:
            raise InputError(f"--{name.replace('_', '-')} belongs to a --truth-topic")
    for flag, seconds in {"--save-every": save_every, "--timeout": timeout}.items():
        if not isinstance(seconds, int | float) or not 0 < seconds < float("inf"):
            raise InputError(f"{flag} takes a number of seconds above 0, not {shown(seconds)}")


def _fields(settings: Settings, keywords: Mapping[str, Any]) -> list[Fields]:
    """What to read from each topic."""
    from streamcm.sources.kafka.decoded import Fields

    if settings.multilabel is True:
        raise InputError("in a topic, sets of labels must be text: give their --separator")
    if isinstance(settings.probabilities, str):
        raise InputError("in a topic, each class's probability needs a field of its own")
    join = JoinSettings.checked(settings, **keywords)
    classes = {settings.true, settings.pred}
    spelled = {*classes, *settings.by, settings.unobserved, keywords["id"], keywords["model"]}

    def of(names: tuple[str, ...]) -> Fields:
        return Fields(names, frozenset(names) & spelled, frozenset(names) & classes)

    if join is None:
        return [of(settings.columns)]
    return [of(join.prediction_columns(settings)), of(join.label_columns(settings))]


def _decoder(format: str, registry: Mapping[str, Any]) -> Callable[[Fields], Decoder]:
    if format == "json":
        from streamcm.sources.kafka.json_messages import JsonDecoder

        return JsonDecoder
    if format == "arrow":
        from streamcm.sources.kafka.arrow_messages import ArrowDecoder

        return ArrowDecoder
    if format == "avro":
        from streamcm.sources.kafka.avro_messages import AvroDecoder

        return partial(AvroDecoder, settings=registry)
    raise InputError(f"the format is one of {', '.join(FORMATS)}, not {shown(format)}")


def _patiently(
    work: Callable[[], T], timeout: float, stop: threading.Event, secrets: Secrets
) -> T | None:
    deadline, has_warned = time.monotonic() + timeout, False
    while not stop.is_set():
        try:
            return work()
        except (Unavailable, StoreError) as error:
            if not error.transient or time.monotonic() >= deadline:
                raise
            if not has_warned:
                log.warning("%s. Trying for up to %g s", secrets.hidden(error), timeout)
            has_warned = True
            stop.wait(0.2)
    return None


def _check_source(store: Store, source: dict[str, Any]) -> None:
    for name, saved in store.shared("source", source).items():
        if saved != source[name]:
            raise InputError(
                f"this state was made with {name}={shown(saved)}, not {shown(source[name])}. "
                "Give the same settings, or start a new state"
            )
