"""Any state as quantities that add across slices, classes and processes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamcm.accumulators.matrix_reads import tally_of
from streamcm.arrays import Array
from streamcm.counting.cells import Cells
from streamcm.counting.codes.vocabulary import MISSING
from streamcm.counting.entries import Entries
from streamcm.counting.label_status import LabelStatus
from streamcm.inputs.spellings import as_spelling, comparable
from streamcm.integrations.prometheus_totals import Recent

OUTCOMES = ("tp", "fp", "fn")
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

    def add_means(self, weight: Array, means: Mapping[str, Array], *, is_whole: bool) -> None:
        """A mean times the weight of its events is their sum."""
        sums = {name: np.where(weight > 0, mean, 0) * weight for name, mean in means.items()}
        self.losses = {name: sums.pop(name) for name in _LOSSES if name in sums}
        self.events = {"scored": weight}
        for correct in sums.values():
            correct = correct.round() if is_whole else correct
            self.events = {"correct": correct, "wrong": (weight - correct).clip(min=0)}


def counts_of_accumulator(state: Any) -> Counts:
    frozen = matrix = state.snapshot()
    counts = Counts(frozen.tally)
    losses: tuple[str, ...] = ()
    if hasattr(frozen, "predictions"):
        matrix, losses = frozen.predictions(), _LOSSES[:1]
    elif hasattr(frozen, "roc_curve"):
        matrix, losses = None if frozen.threshold is None else frozen.at(frozen.threshold), _LOSSES
    means = {name: frozen.metric(name) for name in losses}
    if matrix is not None:
        accuracy = "accuracy" if hasattr(matrix, "most_confused") else "subset_accuracy"
        means[accuracy] = matrix.metric(accuracy)
        table, counts.classes = matrix.per_class(OUTCOMES), matrix.labels
        counts.pairs = np.array([np.zeros(len(table)), np.arange(len(table))], np.int64)
        counts.outcomes = {name: np.array(table[name].to_pylist(), float) for name in OUTCOMES}
    means = {name: np.array([mean]) for name, mean in means.items()}
    counts.add_means(np.array([frozen.total_weight]), means, is_whole=not frozen.weighted)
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
    summed = grouped.entries()
    has_classes = settings.score is None or settings.threshold is not None
    names = ["subset_accuracy" if settings.multilabel else "accuracy"] if has_classes else []
    names += _LOSSES if settings.score and settings.curves else ()
    weight, means = np.zeros(len(slices)), {name: np.zeros(len(slices)) for name in names}
    order = _by_arrival(reading.labels, state.arrivals)
    if has_classes:
        counts.classes = [reading.labels[place] for place in order]
        counts.outcomes = dict.fromkeys(OUTCOMES, np.zeros(0))
    if len(resolved):
        reading.check(names, False)
        whole = reading.measure(summed, names, False)
        weight[present] = whole.total_weight
        for name in names:
            means[name][present] = whole.metrics[name]
    if len(resolved) and has_classes:
        each = reading.measure(summed, OUTCOMES, True)
        counts.pairs = np.array([present[each.groups], np.argsort(order)[each.classes]])
        counts.outcomes = each.metrics
    counts.add_means(weight, means, is_whole=settings.weight is None)
    counts.events["unlabelled"] = np.bincount(waiting.codes[1], waiting.amounts, len(slices))
    return counts


def _by_arrival(labels: list[Any], arrivals: list[Any]) -> list[int]:
    ranks: dict[Any, int] = {}
    for value in arrivals:
        ranks.setdefault(comparable(as_spelling(value)), len(ranks))
    found = [ranks.get(comparable(as_spelling(label)), len(ranks)) for label in labels]
    return sorted(range(len(labels)), key=found.__getitem__)
