"""Avro records, read by the client's own Schema Registry support."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa

from streamcm.errors import InputError, import_extra, shown
from streamcm.monitoring.tables import ABSENT, field
from streamcm.sources.kafka.client import Unavailable
from streamcm.sources.kafka.decoded import Fields, Refuse, Rows, format_hint, united, unreadable
from streamcm.sources.kafka.records import HEADERS, Records

_AS_THEY_ARE = (type(None), bool, int, float, str)
_NO_SUCH_SCHEMA = (40400, 40401, 40402, 40403)


class AvroDecoder:
    def __init__(self, fields: Fields, settings: Mapping[str, Any]) -> None:
        import_extra("fastavro", "avro")
        avro = import_extra("confluent_kafka.schema_registry.avro", "avro")
        from confluent_kafka.schema_registry import SchemaRegistryClient

        if "url" not in settings:
            raise InputError("Avro needs the Schema Registry's address: give --registry URL")
        try:
            self._registry = _Registry(SchemaRegistryClient.new_client(dict(settings)))
        except (TypeError, ValueError, OSError) as error:
            raise InputError(f"the Schema Registry's settings are refused: {error}") from None
        self._fields = fields
        self._read = avro.AvroDeserializer(self._registry, conf={"subject.name.strategy": _none})

    def __call__(self, records: Records, refuse: Refuse) -> Iterator[Rows]:
        self._registry.forget()  # a schema may have been registered since
        sorts: dict[tuple[Any, ...], list[tuple[Any, ...]]] = {}
        for number, data in enumerate(records.values):
            try:
                values = self._one(data, records.topic, records.parts[HEADERS][number])
            except Unavailable:
                raise
            except Exception as error:  # damage shows as almost any error in the Avro reader
                hint = format_hint(data or b"", "avro")
                cause = str(error) if isinstance(error, InputError) else f"broken Avro: {error!r}"
                refuse(number, cause + hint, 1)
            else:
                sort = tuple(getattr(value, "tzinfo", None) or type(value) for value in values)
                sorts.setdefault(sort, []).append((number, *values))
        parts = []
        for rows in sorts.values():
            numbers, *columns = zip(*rows, strict=True)
            named = dict(zip(self._fields.names, map(pa.array, columns), strict=True))
            parts.append(Rows(named, np.array(numbers)))
        return united(parts, self._fields, refuse)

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

    def __getattr__(self, name: str) -> Any:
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

    def _is_the_messages_fault(self, error: Exception, schema: Any) -> bool:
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

    def forget(self) -> None:
        self._lacks.clear()


def _none(*context: Any) -> None:
    """No subject: a schema is found by its id alone, however the producer named it."""


def _single(value: Any, name: str) -> Any:
    if type(value) in _AS_THEY_ARE:
        return value
    if value is ABSENT:
        return None
    if isinstance(value, datetime):
        return value.astimezone(UTC) if value.tzinfo else value
    if isinstance(value, dict | list):
        raise InputError(f"column {shown(name)} holds a record or a list, not a single value")
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
