"""Saving and loading any state."""

from __future__ import annotations

import importlib
import os
from types import ModuleType
from typing import Any

from streamcm.codec.container import Contents, pack, unpack
from streamcm.errors import InputError, shown
from streamcm.runtime.atomic import replacing
from streamcm.storage.sql.locations import is_store

# Each kind of state, and the module whose `write` and `read` know its columns.
_KINDS = {
    "ClassProbabilities": "probabilities",
    "ConfusionMatrix": "matrices",
    "Monitor": "monitors",
    "MultilabelMatrix": "multilabel",
    "MultilabelSnapshot": "multilabel",
    "ScoreHistogram": "scores",
    "ScoreSnapshot": "scores",
    "Snapshot": "matrices",
}


def to_bytes(state: object) -> bytes:
    kind = next(base.__name__ for base in type(state).__mro__ if base.__name__ in _KINDS)
    return pack(Contents(kind, *_codec(kind).write(state)))


def save(state: object, path: str | os.PathLike[str]) -> None:
    data = to_bytes(state)
    with replacing(path) as file:
        file.write(data)


def load(source: str | os.PathLike[str] | bytes | bytearray | memoryview) -> Any:
    """What `save` wrote or `to_bytes` gave, or a store's monitor. No code in it is run."""
    if isinstance(source, bytes | bytearray | memoryview):
        name, data = "the data", bytes(source)
    elif isinstance(source, str | os.PathLike):
        if is_store(source):
            from streamcm.storage.sql.store import Store

            with Store(source) as store:
                return store.monitor()
        with open(source, "rb") as file:
            name, data = shown(os.fspath(source), 300), file.read(6)
            data += file.read() if data == b"ARROW1" else b""
    else:
        raise InputError(f"load takes a path or bytes, not {shown(source)}")
    try:
        contents = unpack(data)
    except InputError as error:
        raise InputError(f"{name} {error}") from None
    if contents.kind not in _KINDS:
        raise InputError(f"{name} holds a {shown(contents.kind)}, which needs a newer streamcm")
    try:
        return _codec(contents.kind).read(contents)
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        raise InputError(f"{name} is damaged: {shown(str(error), 300)}") from None


def _codec(kind: str) -> ModuleType:
    return importlib.import_module(f"streamcm.storage.{_KINDS[kind]}")
