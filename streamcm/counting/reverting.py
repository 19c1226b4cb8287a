"""Taking events back out of a table that keeps them all."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from streamcm.counting.entries import SQUARED_WEIGHT, WEIGHT, Entries
from streamcm.counting.live.reverts import REFUSED, weight_left
from streamcm.counting.table import Table
from streamcm.errors import InputError


def check_revertible(table: Table) -> None:
    if (window := table.settings.retention) is not None:
        raise InputError(f"cannot revert under {window}: events leave it")


def take_left_out(table: Table, reason: str) -> None:
    if not table.left_out[reason]:
        raise InputError(f"cannot revert this event: none was left out as {reason}")
    table.left_out[reason] -= 1


def refusal(event: str, events: int, held: float, weight: float) -> InputError:
    if not events:
        return InputError(f"cannot revert {event}: that cell is empty")
    return InputError(
        f"cannot revert a weight of {weight:g} from {event}: its {events:,} event(s) weigh "
        f"{held:g} in all"
    )


def take_back(table: Table, parts: Iterable[Entries], weight: float, event: str) -> None:
    """Take one event's cells away, or raise and change nothing."""
    ledger, own = table.ledger, Entries.joined(list(parts)).counted()
    before = ledger.cells.at(own.codes[-2:])
    lefts = []
    for events, held in zip(before.events.tolist(), before.sum(WEIGHT).tolist(), strict=True):
        if ledger.cells.weighted:
            lefts.append(weight_left(events, held, weight, held, ledger.heaviest_reverted))
        else:
            lefts.append(held - 1 if events and weight == 1 else REFUSED)
        if lefts[-1] == REFUSED:
            raise refusal(event, events, held, weight)
    left = np.array(lefts)
    sums = {
        name: (held - own.sum(name)).clip(min=0) * (left > 0) for name, held in before.sums.items()
    }
    if WEIGHT in sums:
        sums[WEIGHT] = left
        ledger.heaviest_reverted = max(ledger.heaviest_reverted, weight)
    exchange(table, before, Entries(before.codes, before.events - 1, sums))


def exchange(table: Table, before: Entries, after: Entries) -> None:
    """Put `after` in the place of `before`, which leaves no rounding behind as adding would."""
    after = after[after.events > 0]
    if WEIGHT in after.sums:
        # Squares lose twice the digits to a heavy revert, but always lie within these bounds.
        most = after.amounts * after.amounts
        after.sums[SQUARED_WEIGHT] = after.sum(SQUARED_WEIGHT).clip(most / after.events, most)
    table.add_entries(before.negated())
    if before.sums or after.sums:
        table.ledger.cells.flush()
    table.add_entries(after)
