"""Messages of one partition, as lists of their parts."""

from __future__ import annotations

from collections.abc import Collection
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
from confluent_kafka import Message

from streamcm.sources.kafka.client import RECORD_KEY, RECORD_TIME

COLUMNS = frozenset({RECORD_TIME, RECORD_KEY})
HEADERS = "headers"
_GETTERS = {RECORD_TIME: Message.timestamp, RECORD_KEY: Message.key, HEADERS: Message.headers}


class Records:
    """Values and offsets, and only those other `parts` that are wanted."""

    def __init__(self, topic: str, parts: Collection[str] = ()) -> None:
        self.topic = topic
        self.values: list[Any] = []
        self.offsets: list[Any] = []
        self.parts: dict[str, list[Any]] = {name: [] for name in parts}

    def __len__(self) -> int:
        return len(self.values)

    def extend(self, messages: list[Message]) -> None:
        self.values += map(Message.value, messages)
        self.offsets += map(Message.offset, messages)
        for name, found in self.parts.items():
            each: Any = map(_GETTERS[name], messages)
            found += map(itemgetter(1), each) if name == RECORD_TIME else each

    def column(self, name: str) -> pa.Array:
        found = self.parts[name]
        if name == RECORD_TIME:
            millis = np.array(found, np.int64)
            return pa.array(millis, pa.timestamp("ms", "UTC"), mask=millis < 0)
        try:
            return pa.array(found, pa.binary()).cast(pa.string())
        except pa.ArrowInvalid:
            texts = [
                None if key is None else key.decode(errors="backslashreplace") for key in found
            ]
            return pa.array(texts, pa.string())
