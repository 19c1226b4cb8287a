"""Users' text and numbers as they are shown: visible, measured and aligned."""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Mapping, Sequence

NULL, UNDEFINED, NO_ANSWER = "(null)", "undefined", "(no answer)"
LONGEST_NAME = 40
_JOINERS = "\u200c\u200d"  # Persian words and many emoji are spelled with them


def visible(text: str) -> str:
    """Control characters, terminal escapes and direction overrides, spelled out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in _JOINERS else repr(c)[1:-1] for c in text)


def value_text(value: object) -> str:
    """A label or slice value, quoted where it would be invisible or pass for a null."""
    if value is None:
        return NULL
    text = visible(str(value))
    return f'"{text}"' if text in ("", NULL) or text != text.strip() or text[0] == '"' else text


def short_names(values: Sequence[object], most: int) -> list[str]:
    """Names of about `most` characters or fewer. Those that shortening made alike are numbered."""
    names = [clipped(value_text(value), most) for value in values]
    if len(set(names)) == len(names):
        return names
    return [f"{name} #{place}" if "…" in name else name for place, name in enumerate(names, 1)]


def class_names(labels: Sequence[object], most: int) -> list[str]:
    """As `short_names`, where None is the prediction of an event that has none."""
    names = short_names(labels, most)
    return [NO_ANSWER if c is None else name for c, name in zip(labels, names, strict=True)]


def clipped(text: str, most: int) -> str:
    """Shortened in the middle, since long names tend to differ at one end or the other."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - (most + 1) // 2 :]}"


def metric_text(value: float, digits: int = 4) -> str:
    return UNDEFINED if math.isnan(value) else f"{value:.{digits}f}"


def amount_text(amount: float) -> str:
    """A count in full, or a weight, which never rounds to zero."""
    if isinstance(amount, int):
        return f"{amount:,}"
    if math.isnan(amount):
        return UNDEFINED
    return f"{amount:,.0f}" if 1000 <= amount < 1e15 else f"{amount:.4g}"


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def width(text: str) -> int:
    """The terminal columns that visible text takes."""
    if text.isascii():
        return len(text)
    spacing = (c for c in text if unicodedata.category(c) not in ("Mn", "Me", "Cf"))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in spacing)


def padded(column: Sequence[str], *, left: bool) -> list[str]:
    """Cells of one width, set to the left or to the right."""
    widths = {cell: width(cell) for cell in set(column)}
    widest = max(widths.values(), default=0)
    pad = str.ljust if left else str.rjust
    cells = {cell: pad(cell, len(cell) + widest - used) for cell, used in widths.items()}
    return [cells[cell] for cell in column]


def aligned(columns: Sequence[Sequence[str]], names: int = 1) -> str:
    """Columns side by side: the first `names` to the left, and the numbers to the right."""
    cells = [padded(column, left=place < names) for place, column in enumerate(columns)]
    return "\n".join("  ".join(row).rstrip() for row in zip(*cells, strict=True))


def label_text(label: object) -> str:
    return clipped(value_text(label), LONGEST_NAME)


def tally_line(tally: Mapping[str, int], noun: str = "event") -> str:
    """One sentence that accounts for every event received."""
    reasons = [
        f"{number:,} {visible(reason).replace('_', ' ')}"
        for reason, number in tally.items()
        if number and reason not in ("received", "counted")
    ]
    received = counted(tally["received"], noun)
    if not reasons:
        return f"Counted {received}, with none left out."
    return f"Counted {tally['counted']:,} of {received}; left out: {', '.join(reasons)}."
