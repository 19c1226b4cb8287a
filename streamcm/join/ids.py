"""Ids of any type and length as 96 bits, which is what the join keeps of them.

Among a billion ids, the chance that any two share those bits is below one in 10**11.
"""

from __future__ import annotations

import re
from decimal import Decimal
from hashlib import blake2s
from uuid import UUID

import numpy as np

from streamcm.arrays import Array
from streamcm.errors import InputError, shown
from streamcm.inputs.columns import Column, is_arrow
from streamcm.inputs.labels import plain

KEY = np.dtype([("bucket", "<u4"), ("check", "<u8")])
_DIGEST = np.dtype([("key", KEY), ("unused", "V20")])
_LARGEST_EXACT_FLOAT = 2**53
_AS_FLOAT = re.compile(
    r" *-?(?:(?:0|[1-9][0-9]{0,15})[.,]00?|[1-9](?:\.[0-9]+)?e\+(?:0[0-9]|1[0-4])) *"
)


def id_keys(column: Column, untyped: bool) -> tuple[Array, Array, dict[int, str]]:
    """Each row's key, whether its id is missing, and what is wrong with each bad one.

    An id is its text, so 7 meets "7", and "007" meets neither.
    """
    texts, causes = _texts(column, untyped)
    digests = b"".join([blake2s(text).digest() for text in texts])
    missing = ~np.fromiter(map(bool, texts), bool, len(texts))
    return np.frombuffer(digests, _DIGEST)["key"], missing, causes


def without_decimals(column: Column) -> Column:
    """Whole numbers that were saved as floats: pandas writes 7 as 7.0, and R 100000 as 1e+05."""
    if is_arrow(column):
        if not _is_text(column):
            return column
        import pyarrow.compute as pc

        texts = column.cast("large_string")
        if not pc.any(pc.match_substring_regex(texts, f"^{_AS_FLOAT.pattern}$")).as_py():
            return column
        column = texts.to_pylist()
    elif isinstance(column, np.ndarray) and column.dtype.kind not in "OU":
        return column
    return [_whole(v) if isinstance(v, str) and _AS_FLOAT.fullmatch(v) else v for v in column]


def _whole(text: str) -> str:
    number = Decimal(text.strip().replace(",", "."))
    return str(int(number)) if number == int(number) else text


def _is_text(column: Column) -> bool:
    kind = str(getattr(column.type, "value_type", column.type))
    return kind.endswith(("string", "string_view")) and not column.type.num_fields


def _texts(column: Column, untyped: bool) -> tuple[list[bytes], dict[int, str]]:
    if isinstance(column, np.ndarray) and column.dtype.kind in "iu":
        return [b"%d" % number for number in column.tolist()], {}
    causes = {}
    if is_arrow(column) and _is_text(column):
        texts = column.cast("large_string").cast("large_binary").to_pylist()
        texts = [text or b"" for text in texts] if column.null_count or None in texts else texts
    else:
        values = column.to_pylist() if is_arrow(column) else column
        texts = []
        for row, value in enumerate(values):
            try:
                texts.append(_text(value))
            except InputError as error:
                causes[row] = str(error)
                texts.append(b"")
    return list(map(bytes.strip, texts)) if untyped else texts, causes


def _text(value: object) -> bytes:
    if isinstance(value, str):
        return value.encode(errors="surrogatepass")
    exact_below = 2**24 if isinstance(value, np.float32) else _LARGEST_EXACT_FLOAT
    value = plain(value)
    if value is None or isinstance(value, bytes):
        return value or b""
    if isinstance(value, str | UUID):
        return str(value).encode()
    if isinstance(value, float) and not abs(value) < exact_below:
        raise InputError(f"the id {shown(value)} has lost digits as a float: keep ids as text")
    is_number = isinstance(value, int | float | Decimal) and not isinstance(value, bool)
    if is_number and abs(value) < 10**100 and value == int(value):
        return b"%d" % int(value)
    raise InputError(f"{shown(value)} cannot be an id: use text, a whole number or a UUID")
