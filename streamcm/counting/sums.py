"""`a + b` without copying a's cells, which would make `sum(monitors)` quadratic.

A sum holds its parts' exports, which never change, and adds their cells when it is first used or
when they have doubled. All else is added at once, so that `+` refuses what `merge` refuses.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from streamcm.counting.cells import Cells
from streamcm.counting.table import NO_CELLS, Export, Table
from streamcm.errors import InputError

_CELLS_IN_A_PART = 256  # what holding one costs, however small


class Addends(NamedTuple):
    parts: tuple[Export, ...]
    panes: int  # at most
    room: int  # the cells that may still wait

    @classmethod
    def of(cls, first: Export) -> Addends:
        return cls((first,), len(first.starts), len(first.cells))

    def plus(self, part: Export) -> Addends:
        room = self.room - len(part.cells) - _CELLS_IN_A_PART
        return Addends((*self.parts, part), self.panes + len(part.starts), room)

    def can_wait(self, outline: Table) -> bool:
        try:  # the limit on possible cells is the one refusal that depends on panes
            Cells(self.panes, len(outline.slices), *outline.kind.sizes)
        except InputError:
            return False
        return self.room > 0


def total_of(like: Table, parts: Sequence[Export]) -> Table:
    total = like.filled_from(parts[0])
    for part in parts[1:]:
        total.absorb(part)
    return total


def outline_of(like: Table, *parts: Export) -> Table:
    """The total, but for its panes and cells."""
    return total_of(like, [replace(part, starts=part.starts[:0], cells=NO_CELLS) for part in parts])
