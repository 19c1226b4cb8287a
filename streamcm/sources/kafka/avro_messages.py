"""Messages that name a schema in a Schema Registry: Avro, and JSON beside it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa

from streamcm.errors import InputError, import_extra, shown
from streamcm.inputs.tables import ABSENT, field
from streamcm.sources.kafka.client import Unavailable
from streamcm.sources.kafka.decoded import Fields, Refuse, Rows, format_hint, united, unreadable
from streamcm.sources.kafka.json_messages import JsonDecoder
from streamcm.sources.kafka.records import HEADERS, Records

_AS_THEY_ARE = (type(None), bool, int, float, str)
_NO_SUCH_SCHEMA = (40400, 40401, 40402, 40403)
_NUMBERS = (
    *("timeout", "max.retries", "retries.wait.ms", "retries.max.wait.ms"),
    *("cache.capacity", "cache.latest.ttl.sec"),
)


class _IsJson(Exception):
    """The message's schema is a JSON Schema."""


class AvroDecoder:
    def __init__(self, fields: Fields, settings: Mapping[str, Any]) -> None:
        import_extra("fastavro", "avro")
        avro = import_extra("confluent_kafka.schema_registry.avro", "avro")
        from confluent_kafka.schema_registry import SchemaRegistryClient

        if "url" not in settings:
            raise InputError("Avro needs the Schema Registry's address: give --registry URL")
        try:
            self._registry = _Registry(SchemaRegistryClient.new_client(_typed(settings)))
        except (TypeError, ValueError, OSError) as error:
            raise InputError(f"the Schema Registry's settings are refused: {error}") from None
        self._fields, self._json = fields, JsonDecoder(fields)
        self._read = avro.AvroDeserializer(self._registry, conf={"subject.name.strategy": _none})

    def __call__(self, records: Records, refuse: Refuse) -> Iterator[Rows]:
        self._registry.begin(records.topic)
        sorts: dict[tuple[Any, ...], list[tuple[Any, ...]]] = {}
        in_json = []
        for number, data in enumerate(records.values):
            try:
                values = self._one(data, records.topic, records.parts[HEADERS][number])
            except Unavailable:
                raise
            except _IsJson:
                in_json.append(number)
            except Exception as error:  # damage shows as almost any error in the Avro reader
                hint = format_hint(data or b"", "avro")
                cause = str(error) if isinstance(error, InputError) else f"broken Avro: {error!r}"
                refuse(number, cause + hint, 1)
            else:
                sort = tuple(getattr(value, "tzinfo", None) or type(value) for value in values)
                sorts.setdefault(sort, []).append((number, *values))
        parts = list(self._as_json(records, in_json, refuse)) if in_json else []
        for rows in sorts.values():
            numbers, *columns = zip(*rows, strict=True)
            named = dict(zip(self._fields.names, map(pa.array, columns), strict=True))
            parts.append(Rows(named, np.array(numbers)))
        return united(parts, self._fields, refuse)

    def _as_json(self, records: Records, numbers: list[int], refuse: Refuse) -> Iterator[Rows]:
        some = Records(records.topic)
        some.values = [records.values[number] for number in numbers]
        for rows in self._json(some, lambda at, cause, size: refuse(numbers[at], cause, size)):
            yield Rows(rows.columns, np.array(numbers)[rows.messages])

    def _one(self, data: bytes, topic: str, headers: Any) -> list[Any]:
        from confluent_kafka.serialization import MessageField, SerializationContext

        if reason := unreadable(data):
            raise InputError(reason)
        context = SerializationContext(topic, MessageField.VALUE, headers)
        record = self._read(data, context)
        if not isinstance(record, dict):
            raise InputError("each message must hold one Avro record")
        return [_single(field(record, name), name) for name in self._fields.names]


class _Registry:
    """The registry's client, telling a message's fault from the registry's own."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._lacks: dict[tuple[Any, ...], str] = {}
        self._subject = ""

    def begin(self, topic: str) -> None:
        self._subject = f"{topic}-value"
        self._lacks.clear()  # a schema may have been registered since

    def get_schema(self, id: int, *_: object) -> Any:
        """Ids repeat between a registry's contexts, and the subject tells it which is meant."""
        return _avro(self._asker("get_schema")(id, self._subject, reference_format="qualified"))

    def get_schema_by_guid(self, guid: str, *_: object) -> Any:
        return _avro(self._asker("get_schema_by_guid")(guid))

    def __getattr__(self, name: str) -> Any:
        return self._asker(name)

    def _asker(self, name: str) -> Any:
        method = getattr(self._client, name)

        def ask(*arguments: Any, **keywords: Any) -> Any:
            question = (name, *arguments[:2])
            if question not in self._lacks:
                try:
                    return method(*arguments, **keywords)
                except Exception as error:
                    if not self._is_the_messages_fault(error, arguments[0]):
                        raise Unavailable(f"the Schema Registry does not answer: {error}") from None
                    self._lacks[question] = f"the registry has no schema {arguments[0]}"
            raise InputError(self._lacks[question])

        return ask

    def _is_the_messages_fault(self, error: Exception, schema: object) -> bool:
        if getattr(error, "error_code", None) in _NO_SUCH_SCHEMA:
            return True
        # Stray bytes can read as an id beyond 31 bits, or as a GUID, which older registries have
        # no page for. A wrong address gives the same plain 404, but for every id.
        is_usual = isinstance(schema, int) and schema < 2**31
        if is_usual or getattr(error, "http_status_code", None) != 404:
            return False
        try:
            self._client.get_schema(2**31 - 1)
        except Exception as answer:
            return getattr(answer, "error_code", None) in _NO_SUCH_SCHEMA
        return True


def _typed(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The environment has only text, which the client refuses where it wants a number."""
    typed = dict(settings)
    for name in typed.keys() & _NUMBERS:
        try:
            typed[name] = float(typed[name])
        except (TypeError, ValueError):
            raise InputError(f"{name} takes a number, not {shown(typed[name])}") from None
    return typed


def _avro(schema: Any) -> Any:
    if schema.schema_type == "JSON":
        raise _IsJson
    if schema.schema_type == "PROTOBUF":
        raise InputError("this is Protobuf, which is not read: only Avro and JSON Schema are")
    return schema


def _none(*context: object) -> None:
    """With no subject of its own, the reader runs none of the registry's data rules."""


def _single(value: object, name: str) -> object:
    if type(value) in _AS_THEY_ARE:
        return value
    if value is ABSENT:
        return None
    if isinstance(value, datetime):
        return value.astimezone(UTC) if value.tzinfo else value
    if isinstance(value, dict | list):
        raise InputError(f"column {shown(name)} holds a record or a list, not a single value")
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
