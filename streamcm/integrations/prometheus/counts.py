"""Any state as quantities that add across slices, classes and processes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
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
from streamcm.inputs.spellings import meaning_of
from streamcm.integrations.prometheus.totals import Recent
from streamcm.kinds.reading import Measured, Reading
from streamcm.query.unknowns import Unknowns
from streamcm.query.whole import Whole

_OUTCOMES = ("tp", "fp", "fn")
_LOSSES = ("log_loss", "brier")
# One NaN spoils every sum over slices, so a small slice with a few unknown outcomes has none.
_FEWEST_UNKNOWN, _OF_ALL = 10, 0.01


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
        self,
        settings: Settings,
        reading: Reading,
        cells: Entries,
        present: Array,
        order: list[int],
        is_open: Callable[[str, Measured], Array | bool],
    ) -> None:
        """`cells` are in groups, one for each `present` slice. `order` is that of the classes.

        `is_open` says in which rows unobserved events leave a metric, and so its parts, undefined.
        """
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
                sums[name][present[np.flatnonzero(is_open(name, whole))]] = np.nan
        if len(cells) and has_classes:
            each = reading.measure(cells, _OUTCOMES, True)
            self.pairs = np.array([present[each.groups], np.argsort(order)[each.classes]])
            gaps = is_open("precision", each) | is_open("recall", each)
            self.outcomes = {name: np.where(gaps, np.nan, n) for name, n in each.metrics.items()}
        self.losses = {name: sums.pop(name) for name in _LOSSES if name in sums}
        self.events = {"scored": weight}
        for correct in sums.values():
            correct = correct if WEIGHT in cells.sums else correct.round()
            self.events = {"correct": correct, "wrong": (weight - correct).clip(min=0)}


def counts_of_accumulator(state: Holder) -> Counts:
    whole = Whole.of(state.snapshot())
    counts, order = Counts(whole.tally), list(range(len(whole.reading.labels)))
    counts.measure(
        state.settings,
        whole.reading,
        whole.cells,
        np.zeros(1, np.int64),
        order,
        lambda name, _: whole.leaves_open(name),
    )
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
    labelled = grouped.entries()
    unknowns = Unknowns(settings, view.label_status, reading, [cells.as_one_group()])
    groups = np.full(len(slices), -1)
    groups[present] = np.arange(len(present))
    unlabelled = waiting.at(
        groups[waiting.codes[1]], waiting.codes[0], reading.columns[waiting.codes[3]]
    ).counted()

    def is_open(name: str, rows: Measured) -> Array | bool:
        if not unknowns:
            return False
        unseen = unknowns.among(labelled, unlabelled)
        events = np.bincount(unseen.codes[0], unseen.events, len(present))[rows.groups]
        gaps = unknowns.left_open(reading, labelled, unlabelled, [name], rows)[name]
        return np.where(events >= min(_FEWEST_UNKNOWN, _OF_ALL * state.events), gaps, False)

    counts.measure(settings, reading, labelled, present, order, is_open)
    counts.events["unlabelled"] = np.bincount(waiting.codes[1], waiting.amounts, len(slices))
    return counts


def _by_arrival(labels: list[Any], arrivals: list[Any]) -> list[int]:
    ranks: dict[Any, int] = {}
    for value in arrivals:
        ranks.setdefault(meaning_of(value), len(ranks))
    found = [ranks.get(meaning_of(label), len(ranks)) for label in labels]
    return sorted(range(len(labels)), key=found.__getitem__)
