"""A table's cells in steps of time, with what each one's label says of the model's claim."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from streamcm.arrays import Array, ratio
from streamcm.counting.axes.panes import TIMELESS
from streamcm.counting.cells import Cells
from streamcm.counting.codes.vocabulary import MISSING
from streamcm.counting.entries import SQUARED_WEIGHT
from streamcm.counting.marks import MARKS, SAMPLING_WEIGHT, UNOBSERVED
from streamcm.inputs.times.windows import Tumbling, Window
from streamcm.kinds.claims import Claims
from streamcm.metrics.names import needs_sums
from streamcm.query.completeness import are_incomplete
from streamcm.query.view import View

# Of the usual share of labels. The last to come are the least like the rest.
_NEARLY_COMPLETE, _WELL_COVERED = 0.98, 0.9
# A fair sample may hold just one class, if the model mostly predicts it or the sample is small.
_MOSTLY, _NO_CHANCE = 0.8, 1e-4
FEWEST_LABELS = 10


class Stream:
    """Arrays have an item for each of the view's cells, unless they say that they are by step."""

    def __init__(
        self,
        view: View,
        window: Window | None,
        claims: Claims,
        metrics: Sequence[str] = (),
    ) -> None:
        self.view, self.claims = view, claims
        self.frozen = view.cells if any(map(needs_sums, metrics)) else view.cells.with_sums(MARKS)
        if view.unknowns.never_labelled:
            self._unlabel_unfounded()
        self.cells = cells = self.frozen.entries()
        self.panes, self.slices, rows, self.columns = cells.codes.astype(np.intp)
        self.rows = self.claims.rows[rows]
        counts = (self.rows >= MISSING) & (self.claims.columns[self.columns] >= 0)
        self.amounts, self.events = cells.amounts * counts * 1.0, cells.events * counts
        self.is_labelled = self.rows >= 0
        self.holds = self.claims.holds(self.rows, self.columns)
        self.is_answered = self.claims.of_scores | (
            self.claims.predicted[self.columns] < self.claims.classes
        )
        # The share of each cell that will never get a label.
        self.unobserved = cells.sum(UNOBSERVED) / cells.events * ~self.is_labelled

        starts, self.ends = view.starts.copy(), np.array([view.horizon or -TIMELESS - 1])
        if window is not None:
            window, is_timed = Tumbling(window.every, window.tz), starts != TIMELESS
            starts[is_timed] = window.panes(starts[is_timed])[0]
        self.starts, self.step_of_pane = np.unique(starts, return_inverse=True)
        if window is not None:
            timed = self.starts[self.starts != TIMELESS]
            self.ends = np.append(
                self.ends[: len(self.starts) - len(timed)], window.panes(timed)[1]
            )
        self.steps = self.step_of_pane[self.panes]
        self.labelled_by_step = self.by_step(self.events * self.is_labelled)
        self.unlabelled_by_step = self.by_step(self.events * ~self.is_labelled)

    def _unlabel_unfounded(self) -> None:
        """Move the defaults that are taken as unobserved to a further row, which has no label."""
        view, cells, row = self.view, self.frozen.entries(), len(self.claims.rows)
        read = cells.at(view.reading.rows[cells.codes[2]], view.reading.columns[cells.codes[3]])
        is_moved = view.unknowns.are_unfounded(read) & (read.codes.min(axis=0) >= 0)
        cells.codes[2, is_moved] = row
        cells.sums = cells.sums | {UNOBSERVED: cells.events * is_moved * 1.0}
        moved = Cells(len(view.starts), view.slice_count, row + 1, len(self.claims.columns))
        moved.add(cells)
        self.frozen = moved.frozen()
        self.claims = replace(self.claims, rows=np.append(self.claims.rows, MISSING))

    def by_step(self, values: Array) -> Array:
        return np.bincount(self.steps, values, len(self.starts))

    @property
    def _has_default(self) -> bool:
        status = self.view.label_status
        return status is not None and (
            status.default is not None or "defaulted" in status.predictions
        )

    @cached_property
    def is_one_sided(self) -> bool:
        """Whether labels come for confirmed cases, such as chargebacks, and not for the rest."""
        if self._has_default:
            return True
        events = self.events * (self.coverage < 1)[self.steps]
        by_class = np.bincount(self.rows.clip(min=0), events * self.is_labelled)
        if np.count_nonzero(by_class) != 1:
            return False
        agreeing = (
            events @ (self.claims.predicted[self.columns] == by_class.argmax()) / events.sum()
        )
        return bool(
            agreeing <= _MOSTLY
            and agreeing ** by_class.sum() < _NO_CHANCE
            and by_class.sum() >= FEWEST_LABELS
        )

    @cached_property
    def coverage(self) -> Array:
        """By step: the share of the events that can get a label which has one."""
        waiting = self.unlabelled_by_step - self.by_step(self.events * self.unobserved)
        return ratio(self.labelled_by_step, self.labelled_by_step + waiting.round(), 1.0)

    @cached_property
    def is_complete(self) -> Array:
        """By step: whether it has labels, and all that it is going to get."""
        labelled, status = self.labelled_by_step, self.view.label_status
        events = ratio(labelled, self.coverage, 0.0) + (labelled == 0) * self.unlabelled_by_step
        counts = 0 * self.ends, self.ends, labelled, events
        waits = are_incomplete(*counts, None, _NEARLY_COMPLETE) | self.is_one_sided
        # Confirmed cases alone are no fair sample, even once no more can come.
        can_end = self._has_default or not self.is_one_sided
        if status is not None and status.final_before is not None and can_end:
            waits &= are_incomplete(*counts, status.final_before)
        is_complete: Array = (labelled > 0) & ~(waits & (self.coverage < 1))
        return is_complete

    @cached_property
    def is_sampled(self) -> bool:
        """Whether many events of a complete step have no label."""
        usual = self.coverage[self.is_complete]
        return not len(usual) or bool(np.median(usual) < _WELL_COVERED)

    @cached_property
    def stands_for(self) -> Array:
        """How many of its step's events each labelled one stands for, as far as weights say."""
        if SAMPLING_WEIGHT not in self.cells.sums:
            return np.where(self.is_labelled, 1.0, 0.0)
        weights = self.cells.sums[SAMPLING_WEIGHT] * self.is_labelled * (self.events > 0)
        scales = ratio(self.by_step(self.events), self.by_step(weights), 0.0)
        stands_for: Array = weights / self.cells.events * scales[self.steps]
        return stands_for

    def evidence(self, factors: Array, groups: Array) -> Array:
        """Each cell's amount times its factor, on the scale of the equal events worth as much."""
        factors = factors * (self.events > 0)
        weights, squares = self.amounts * factors, self.cells.sum(SQUARED_WEIGHT) * factors**2
        kish = ratio(np.bincount(groups, weights), np.bincount(groups, squares), 0.0)
        evidence: Array = weights * kish[groups]
        return evidence
