"""Opening any saved state. Users' pickles name `load` in this module, so it stays here."""

from __future__ import annotations

import os
from typing import Any

import streamcm
from streamcm.codec.container import unpack
from streamcm.codec.settings import KINDS
from streamcm.codec.tables import from_contents
from streamcm.counting.holder import holding
from streamcm.errors import InputError, shown
from streamcm.storage.sql.locations import is_store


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
    if contents.kind not in KINDS:
        raise InputError(f"{name} holds a {shown(contents.kind)}, which needs a newer streamcm")
    try:
        table, is_frozen = from_contents(contents), contents.details.get("snapshot")
        return holding(
            getattr(
                streamcm,
                "ProbabilitySnapshot"
                if is_frozen and table.settings.probabilities
                else contents.kind,
            ),
            table,
        )
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        raise InputError(f"{name} is damaged: {shown(str(error), 300)}") from None
