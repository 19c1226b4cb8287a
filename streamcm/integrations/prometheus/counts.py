"""Any state as quantities that add across slices, classes and processes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.cells import Cells
from streamcm.counting.codes.vocabulary import MISSING
from streamcm.counting.entries import WEIGHT, Entries
from streamcm.counting.holder import Holder
from streamcm.counting.label_status import LabelStatus
from streamcm.counting.rows import tally_of
from streamcm.counting.settings import Settings
from streamcm.inputs.spellings import as_spelling, comparable
from streamcm.integrations.prometheus.totals import Recent
from streamcm.kinds.reading import Reading
from streamcm.query.whole import Whole

_OUTCOMES = ("tp", "fp", "fn")
_LOSSES = ("log_loss", "brier")


@dataclass
class Counts:
    """Slices and classes come in the order in which they get series of their own."""

    tally: Mapping[str, int]
    columns: tuple[str, ...] = ()
    slices: list[tuple[Any, ...]] = field(default_factory=lambda: [()])
    classes: list[Any] = field(default_factory=list)
    most_classes: int | None = None  # if the settings fix them
    # A value for each slice.
    events: dict[str, Array] = field(default_factory=dict)
    losses: dict[str, Array] = field(default_factory=dict)
    # A value for each of the `pairs`, which are a row of slices over a row of classes.
    outcomes: dict[str, Array] = field(default_factory=dict)
    pairs: Array = field(default_factory=lambda: np.empty((2, 0), np.int64))
    label_status: LabelStatus | None = None

    def measure(
        self, settings: Settings, reading: Reading, cells: Entries, present: Array, order: list[int]
    ) -> None:
        """`cells` are in groups, one for each `present` slice. `order` is that of the classes."""
        has_classes = settings.score is None or settings.threshold is not None
        names = ["subset_accuracy" if settings.multilabel else "accuracy"] if has_classes else []
        names += reading.losses
        weight = np.zeros(len(self.slices))
        sums = {name: np.zeros(len(self.slices)) for name in names}
        if has_classes:
            self.classes = [reading.labels[place] for place in order]
            self.outcomes = dict.fromkeys(_OUTCOMES, np.zeros(0))
        if len(cells):
            reading.check(names, False)
            whole = reading.measure(cells, names, False)
            total = weight[present] = whole.total_weight
            for name in names:  # a mean times the weight of its events is their sum
                sums[name][present] = np.where(total > 0, whole.metrics[name], 0) * total
        if len(cells) and has_classes:
            each = reading.measure(cells, _OUTCOMES, True)
            self.pairs = np.array([present[each.groups], np.argsort(order)[each.classes]])
            self.outcomes = each.metrics
        self.losses = {name: sums.pop(name) for name in _LOSSES if name in sums}
        self.events = {"scored": weight}
        for correct in sums.values():
            correct = correct if WEIGHT in cells.sums else correct.round()
            self.events = {"correct": correct, "wrong": (weight - correct).clip(min=0)}


def counts_of_accumulator(state: Holder) -> Counts:
    whole = Whole.of(state.snapshot())
    counts, order = Counts(whole.tally), list(range(len(whole.reading.labels)))
    counts.measure(state.settings, whole.reading, whole.cells, np.zeros(1, np.int64), order)
    return counts


def counts_of_cells(state: Recent, cells: Entries) -> Counts:
    """`cells` are (slice, row, column), under the state's own codes."""
    view, reading, settings = state.view, state.view.reading, state.view.settings
    values = [view.slice_values(name) for name in settings.by]
    slices = list(zip(*values, strict=True)) if values else [()]

    once = state.events_in(cells.as_one_group())
    waiting = once[(reading.rows[once.codes[2]] == MISSING) & (reading.columns[once.codes[3]] >= 0)]
    reasons = reading.unreadable(once)
    tally = tally_of(state.events - reasons.total(), reasons + state.left_out)
    counts = Counts(tally, settings.by, slices, label_status=view.label_status)
    declared = settings.rules.labels
    counts.most_classes = 2 if settings.score else len(declared) if declared else None

    resolved = cells.mapped(np.arange(len(slices)), reading.rows, reading.columns).counted()
    present, resolved.codes[0] = np.unique(resolved.codes[0], return_inverse=True)
    grouped = Cells(len(present), *reading.sizes)
    grouped.add(resolved)
    order = _by_arrival(reading.labels, state.arrivals)
    counts.measure(settings, reading, grouped.entries(), present, order)
    counts.events["unlabelled"] = np.bincount(waiting.codes[1], waiting.amounts, len(slices))
    return counts


def _by_arrival(labels: list[Any], arrivals: list[Any]) -> list[int]:
    ranks: dict[Any, int] = {}
    for value in arrivals:
        ranks.setdefault(comparable(as_spelling(value)), len(ranks))
    found = [ranks.get(comparable(as_spelling(label)), len(ranks)) for label in labels]
    return sorted(range(len(labels)), key=found.__getitem__)
