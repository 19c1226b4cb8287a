"""The envelope of every saved state: an Arrow IPC file with a version and a checksum."""

from __future__ import annotations

import hashlib
import json
import os
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa

from streamcm.codec.inflation import inflated_bytes
from streamcm.errors import InputError, shown

FORMAT_VERSION = 2
_MAGIC = b"ARROW1"
_VERSION, _KIND, _DETAILS, _CHECKSUM = (
    b"streamcm." + name for name in (b"format", b"kind", b"details", b"sha256")
)


class Contents(NamedTuple):
    kind: str
    details: dict[str, Any]
    columns: dict[str, pa.Array]


def pack(contents: Contents) -> bytes:
    # The checksum sits inside what it covers, so a random stand-in marks its places first.
    stand_in = os.urandom(32).hex().encode()
    metadata = {
        _VERSION: str(FORMAT_VERSION),
        _KIND: contents.kind,
        _DETAILS: json.dumps(contents.details, allow_nan=False),
        _CHECKSUM: stand_in,
    }
    batch = pa.RecordBatch.from_arrays(
        list(contents.columns.values()), list(contents.columns), metadata=metadata
    )
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, batch.schema) as writer:
        writer.write_batch(batch)
    parts = _around(sink.getvalue().to_pybytes(), stand_in)
    del sink  # so that two copies are the most at any time
    return _checksum(parts).join(parts)


def unpack(data: bytes) -> Contents:
    """The messages go on from the name of the file."""
    if not data.startswith(_MAGIC) and not (data and _MAGIC.startswith(data)):
        raise InputError(
            "is not a saved streamcm state, as evaluate --save writes" if data else "is empty"
        )
    try:
        reader = pa.ipc.open_file(data)
        metadata = reader.schema.metadata or {}
    except (pa.ArrowException, OSError, ValueError):
        raise InputError("is truncated or damaged") from None
    if not metadata.keys() & {_VERSION, _CHECKSUM}:
        raise InputError("is an Arrow file, but not a saved streamcm state")
    version, checksum = metadata.get(_VERSION, b""), metadata.get(_CHECKSUM, b"")
    if version.isdigit() and len(version) < 10 and int(version) > FORMAT_VERSION:
        raise InputError(
            f"has format version {int(version)}, which is newer than this streamcm reads "
            f"({FORMAT_VERSION}); upgrade streamcm"
        )
    if len(checksum) != 64 or _checksum(_around(data, checksum)) != checksum:
        raise InputError("is damaged: its checksum does not match")
    if version not in (b"%d" % known for known in range(1, FORMAT_VERSION + 1)):
        raise InputError(f"has the unknown format version {shown(version)}")
    try:
        batch = _only_batch(memoryview(data)[len(_MAGIC) + 2 :])
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        return Contents(metadata[_KIND].decode(), json.loads(metadata[_DETAILS]), columns)
    except (pa.ArrowException, OSError, ValueError, KeyError, RecursionError) as error:
        raise InputError(f"is damaged: {shown(str(error), 200)}") from None


def _only_batch(stream: memoryview) -> pa.RecordBatch:
    """Refuses whatever could stand for far more memory than its own bytes."""
    if inflated_bytes(stream):
        raise ValueError("its columns are compressed")
    reader = pa.ipc.open_stream(pa.py_buffer(stream))
    for field in reader.schema:
        kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        is_fixed = pa.types.is_primitive(kind) or pa.types.is_decimal(kind)
        if kind == pa.null() or not (is_fixed or kind in (pa.string(), pa.large_string())):
            raise ValueError(f"{field.name} holds {kind}")
    batches = list(islice(reader, 2))
    if len(batches) != 1:
        raise ValueError("it must hold one record batch")
    batches[0].validate(full=True)
    return batches[0]


def _around(data: bytes, mark: bytes) -> list[memoryview]:
    """The stretches of `data` between the marks, without copying them."""
    view, parts, start = memoryview(data), [], 0
    while (stop := data.find(mark, start)) >= 0:
        parts.append(view[start:stop])
        start = stop + len(mark)
    return [*parts, view[start:]]


def _checksum(parts: list[memoryview]) -> bytes:
    digest = hashlib.sha256(parts[0])
    for part in parts[1:]:
        digest.update(b"0" * 64)
        digest.update(part)
    return digest.hexdigest().encode()
