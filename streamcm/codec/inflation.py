"""What compressed Arrow data says it needs, which pyarrow would allocate without a limit."""

from __future__ import annotations

import struct

import pyarrow as pa


def inflated_bytes(stream: bytes | memoryview) -> int:
    """The size of an IPC stream's compressed buffers once unpacked; 0 if it has none."""
    try:
        return sum(map(_inflated, pa.ipc.MessageReader.open_stream(pa.py_buffer(stream))))
    except struct.error:
        raise pa.ArrowInvalid("a buffer lies outside its message") from None


def _inflated(message: pa.ipc.Message) -> int:
    """The numbers of the fields are those of Arrow's Message.fbs."""
    if message.type not in ("record batch", "dictionary"):
        return 0
    header = message.metadata.to_pybytes()
    batch = _child(header, struct.unpack_from("<I", header)[0], 2)
    batch = _child(header, batch, 1) if message.type == "dictionary" else batch
    if not _child(header, batch, 3):  # no compression
        return 0
    buffers = _child(header, batch, 2)
    end = buffers + 4 + 16 * struct.unpack_from("<I", header, buffers)[0]
    places = struct.iter_unpack("<qq", header[buffers + 4 : end])
    body = message.body or b""
    return sum(max(0, struct.unpack_from("<q", body, at)[0]) for at, size in places if size)


def _child(data: bytes, table: int, field: int) -> int:
    """Where a field of a FlatBuffers table points, or 0 if it is absent."""
    index = table - struct.unpack_from("<i", data, table)[0]
    has_field = 4 + 2 * field < struct.unpack_from("<H", data, index)[0]
    at = struct.unpack_from("<H", data, index + 4 + 2 * field)[0] if has_field else 0
    return int(at and table + at + struct.unpack_from("<I", data, table + at)[0])
