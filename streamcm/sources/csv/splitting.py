"""The usual lines of a CSV file, split in under half the time that pyarrow takes."""

from __future__ import annotations

from codecs import BOM_UTF8

import numpy as np
import pyarrow as pa

from streamcm.arrays import Array
from streamcm.counting.codes.interning import load
from streamcm.runtime.jit import kernel
from streamcm.sources.lines import ONES, count, keep, plain_end, room_for, word_at

_QUOTE, _RETURN, _NEWLINE = b'"\r\n'
_MOST_BYTES = 1 << 27  # each column gets room for all of the data


def split(data: bytes, separator: bytes, width: int, wanted: list[int]) -> list[pa.Array] | None:
    """The wanted fields as text, not yet checked for UTF-8. None leaves the data to pyarrow."""
    run = _split.if_worthwhile(1e-9 * len(data))
    is_usual = width > 1 and data.endswith(b"\n") and not data.startswith(BOM_UTF8)
    if not (run and is_usual and len(data) * len(wanted) <= _MOST_BYTES):
        return None
    columns, rows = np.full(width, -1), count(data, b"\n")
    columns[wanted] = range(len(wanted))
    offsets, texts = np.zeros((len(wanted), rows + 1), np.int32), room_for(len(wanted), data)
    if not run(np.frombuffer(data.ljust(8), np.uint8), separator[0], columns, offsets, texts):
        return None
    return [
        pa.StringArray.from_buffers(rows, pa.py_buffer(own), pa.py_buffer(text[: own[-1]]))
        for own, text in zip(offsets, texts, strict=True)
    ]


@kernel(load, word_at, plain_end, keep)
def _split(data: Array, separator: int, columns: Array, offsets: Array, texts: Array) -> bool:
    """False unless each line is a row, and no value holds a quote or a control character."""
    at, last = 0, len(columns) - 1
    for row in range(offsets.shape[1] - 1):
        for field in range(len(columns)):
            if data[np.uint64(at)] == _QUOTE:
                start, end = at + 1, plain_end(data, at + 1, np.uint64(0))
                if data[np.uint64(end)] != _QUOTE:
                    return False
                at = end + 1
            else:
                start, end = at, plain_end(data, at, ONES * np.uint64(separator))
                at = end
            if data[np.uint64(at)] != (_NEWLINE if field == last else separator):
                if field < last or data[at] != _RETURN or data[at + 1] != _NEWLINE:
                    return False
                at += 1
            if columns[field] >= 0:
                own = np.uint64(columns[field])
                keep(data, start, end, offsets[own], texts[own], row)
            at += 1
    return True
