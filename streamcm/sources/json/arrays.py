"""A JSON array, as the JSON Lines that its items would be."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from functools import partial

from streamcm.errors import InputError
from streamcm.sources.lines import Block
from streamcm.sources.locations import File
from streamcm.sources.streams import Stream, whole

LARGEST = 256 << 20
_ITEMS_A_BLOCK = 1 << 14
_LONE_SURROGATE = re.compile("[\ud800-\udc7f\udd00-\udfff]")  # from an escape, not from a byte
# JSON Lines may begin with a bad row such as [1], but then no comma leads to the next object.
_ARRAY = re.compile(rb"(\xef\xbb\xbf)?\s*\[(?![^\n]*[^\s,:\[][ \t\r]*\n\s*\{|\[)")


class _Repeating(dict[str, object]):
    """An object that is written out with its repeated keys, for the parser to judge."""

    def __init__(self, pairs: list[tuple[str, object]]) -> None:
        super().__init__(pairs)
        self.items = pairs.copy  # type: ignore[method-assign, assignment]


def is_array(stream: Stream) -> bool:
    return bool(_ARRAY.match(stream.peek(1 << 15)))


def array_blocks(file: File, stream: Stream) -> Iterator[Block]:
    # Bytes that are not UTF-8 pass through, to be judged in their own rows.
    text = whole(file, stream, LARGEST, "JSON Lines").decode("utf-8-sig", "surrogateescape")
    try:
        items = json.loads(text, object_pairs_hook=_object)
        del text
        encode = json.JSONEncoder(ensure_ascii=False).encode
        for start in range(0, len(items), _ITEMS_A_BLOCK):
            rows = "\n".join(map(encode, items[start : start + _ITEMS_A_BLOCK])) + "\n"
            data = _LONE_SURROGATE.sub("\udc81", rows).encode(errors="surrogateescape")
            yield Block(data, file, b"\n", partial(int, start), stream.progress(), unit="item")
    except json.JSONDecodeError as error:
        place = f"{file.name}, row {error.lineno}"
        raise InputError(f"{place}: broken JSON at character {error.colno}: {error.msg}") from None
    except (ValueError, RecursionError):
        raise InputError(
            f"{file.name}: the JSON is nested too deeply, or has a huge number"
        ) from None


def _object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    values = dict(pairs)
    return values if len(values) == len(pairs) else _Repeating(pairs)
