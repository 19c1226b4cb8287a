"""Metrics of label sets, for any number of groups at once.

A cell's column is a triple (tp, fp, fn). In a label's row it is one of the three unit triples,
and says what became of that label in an event. Row `EVENT_ROW` counts whole events by how many
labels they had of each outcome, which is all that a per-event metric depends on.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from streamcm.arrays import Array, ratio, run_starts
from streamcm.errors import InputError, shown
from streamcm.metrics.catalog import METRICS, SET_METRICS
from streamcm.metrics.margins import Margins, RaggedMargins, one_against_rest
from streamcm.metrics.question import AVERAGES, Question, ask, split_average

EVENT_ROW = 0


_PER_LABEL = [name for name, metric in METRICS.items() if metric.scope == "class"]


def ask_of_sets(
    name: str,
    average: str | None = None,
    beta: float | None = None,
    zero_division: float | None = None,
) -> Question:
    """Understand a name such as "hamming_loss", "micro_f1" or "samples_jaccard"."""
    if not isinstance(name, str):
        return ask(name)  # which refuses it
    if name in SET_METRICS:
        if average is not None or beta is not None:
            raise InputError(f"{name} describes whole events, so it takes no average= or beta=")
        metric, options = SET_METRICS[name], ask("accuracy", zero_division=zero_division)
        return replace(options, name=name, metric=metric, formula=metric.terms, terms=metric.terms)
    base, average = split_average(name, average, (*AVERAGES, "samples"))
    if not _is_per_label(base):
        raise InputError(
            f"label sets have no metric called {shown(name)}. The names are "
            f"{', '.join(SET_METRICS)} and, for one label or with micro_, macro_, weighted_ or "
            f"samples_ in front, {', '.join(_PER_LABEL)}"
        )
    # The mean over events has the terms of the mean over labels.
    question = ask(base, "macro" if average == "samples" else average, beta, zero_division)
    return replace(question, name=name, average=average)


def _is_per_label(name: str) -> bool:
    try:
        return ask(name).needs_class
    except InputError:
        return False


@dataclass
class SetCounts:
    """Cells in order of group, then row. Every group, from 0 up, has a cell in `EVENT_ROW`."""

    groups: Array
    rows: Array
    triples: Array  # shaped (3, cells)
    events: Array
    amounts: Array  # the weights, or the events again
    labels: int  # how many exist, whether or not they occur in a group
    no_answer: Array  # the cells of events whose prediction was missing, or partly undeclared

    @cached_property
    def _whole_events(self) -> tuple[Array, Callable[[Array], Array]]:
        """The cells of `EVENT_ROW`, and the way to add up each group's."""
        cells = np.flatnonzero(self.rows == EVENT_ROW)
        starts = np.flatnonzero(np.diff(self.groups[cells], prepend=-1))
        return cells, lambda values: np.add.reduceat(values, starts)

    @cached_property
    def n(self) -> Array:
        cells, by_group = self._whole_events
        return by_group(self.events[cells])

    @cached_property
    def unanswered(self) -> Array:
        cells, by_group = self._whole_events
        return by_group((self.events * self.no_answer)[cells])

    @cached_property
    def total_weight(self) -> Array:
        cells, by_group = self._whole_events
        return by_group(self.amounts[cells])

    @cached_property
    def margins(self) -> RaggedMargins:
        """A slot for each row of each group. That of `EVENT_ROW` is empty and joins no average."""
        slots = run_starts(self.groups, self.rows)
        rows = self.rows[slots]
        is_label = rows != EVENT_ROW
        tp, fp, fn = np.add.reduceat(self.triples * self.amounts, slots, axis=1) * is_label
        margins = RaggedMargins(tp, fp, fn, is_label, rows, np.flatnonzero(~is_label))
        margins.total = self.total_weight
        # Whole numbers tell where a label is in every event, and weights would leave residue.
        involved = np.add.reduceat(self.events, slots) * is_label
        rest = (margins.spread(margins.total) - tp - fp - fn).clip(min=0)
        margins.tn = rest * (involved < margins.spread(self.n))
        return margins

    def margins_of(self, rows: Array) -> Margins:
        """Shaped (groups, rows), for averages over these labels whether or not they occur."""
        tp, fp, fn, tn = np.stack([self.margins.of_class(row) for row in rows.tolist()], axis=-1)
        margins = Margins(tp, fp, fn, np.ones(tp.shape, bool))
        margins.tn = tn
        return margins

    def answer(self, question: Question, row: int = -1) -> Array:
        """One value a group. `row` is the label's, for a question that needs one."""
        if question.average not in ("samples", "micro") and question.name not in SET_METRICS:
            return self.margins.answer(question, row)
        cells, by_group = self._whole_events
        tp, fp, fn = self.triples[:, cells]
        weights = self.amounts[cells]
        if question.average == "micro":  # labels that a group lacks are true negatives too
            outcomes = (tp, fp, fn, self.labels - tp - fp - fn)
            return one_against_rest(question, *(by_group(part * weights) for part in outcomes))
        weights = weights.astype(np.float64)
        if question.name == "subset_accuracy":
            fp = fp + self.no_answer[cells]  # even where the truth is the empty set
        top, bottom = question.terms(tp, fp, fn, self.labels - tp - fp - fn)
        return ratio(by_group(top * weights), by_group(bottom * weights), question.undefined)
