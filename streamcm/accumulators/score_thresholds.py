"""From scores to decisions: the matrix at a threshold, and the search for the best one."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from streamcm.accumulators.matrix_reads import Snapshot
from streamcm.arrays import Array
from streamcm.counting.holder import holding
from streamcm.errors import InputError, shown
from streamcm.inputs.labels import as_label, listed
from streamcm.inputs.numbers import as_number
from streamcm.kinds.scores import ScoreReading, TwoClasses
from streamcm.metrics.catalog import SCORE_METRICS
from streamcm.metrics.question import Question, ask
from streamcm.metrics.thresholds import Sweep
from streamcm.query.whole import Whole


class ThresholdSnapshot(Snapshot):
    """The matrix of `score >= threshold`. If not `exact`, that is the nearest to the one asked."""

    _asked: float
    _used: float

    @property
    def threshold(self) -> float:
        return self._used

    @property
    def exact(self) -> bool:
        return self._used == self._asked

    def report(self, digits: int = 4) -> str:
        return f"{super().report(digits)}\n\n{self._note()}"

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n{self._note()}"

    def _repr_html_(self) -> str:
        return f"{super()._repr_html_()}<p>{self._note()}</p>"

    def _note(self) -> str:
        note = f"At threshold {self._used!r}"
        hint = f", the nearest to {self._asked!r}; declare that in thresholds= to have it exactly"
        return f"{note}{'' if self.exact else hint}."

    def _copy(self) -> Any:
        return holding(Snapshot, self._frozen())  # a sum has no one threshold


def matrix_at(reading: ScoreReading, whole: Whole, threshold: Any) -> ThresholdSnapshot:
    asked = used = as_number(threshold)
    bins = reading.bins
    assert bins is not None
    if not bins.low <= asked <= bins.edges[-1]:
        raise InputError(
            "a threshold must be from 0 to 1, or any number under scale='logit', "
            f"not {shown(threshold)}"
        )
    code = bins.code(asked)
    if asked != bins.edges[code] and (whole.cells.codes[-1] == code).any():
        below, above = bins.edges[code : code + 2].tolist()
        used = above if above - asked < asked - below else below
    matrix = holding(
        ThresholdSnapshot, whole.beside(reading.at(whole.cells, bins.edges[bins.code(used)]))
    )
    matrix._asked, matrix._used = asked, used
    return matrix


def best_threshold(
    sweep: Sweep,
    classes: TwoClasses,
    metric: str | None,
    costs: Any,
    at_least: Mapping[str, float] | None,
    at_most: Mapping[str, float] | None,
    budget: float | None,
) -> float:
    if costs is not None:
        if metric is not None:
            raise InputError("choose a threshold by a metric or by costs=, not by both")
        (tn, fp), (fn, tp) = _cost_grid(costs, classes)
        gains = -(tn * sweep.tn + fp * sweep.fp + fn * sweep.fn + tp * sweep.tp)
    elif metric is None and budget is not None:
        gains = sweep.flagged
    else:
        question = _label_question("f1" if metric is None else metric)
        gains = sweep.values(question) * (1 if question.metric.higher_is_better else -1)

    allowed, wanted = np.ones(len(gains), bool), []
    for limits, holds, sign in (at_least, np.greater_equal, ">="), (at_most, np.less_equal, "<="):
        if limits is not None and not isinstance(limits, Mapping):
            raise InputError(f"give limits by name, as in {{'fpr': 0.01}}, not {shown(limits)}")
        for name, limit in (limits or {}).items():
            limited = _label_question(name)
            if _finite(limit, "a limit") > 1 and not limited.metric.is_count:
                raise InputError(f"{name} is at most 1, so give a share, not {shown(limit)}")
            allowed &= holds(sweep.values(limited), as_number(limit))
            wanted.append(f"{name} {sign} {shown(limit)}")
    if budget is not None:
        if 0 < _finite(budget, "budget") < 1 and sweep.flagged.dtype.kind != "f":
            raise InputError(f"budget is a number of events, not a share such as {shown(budget)}")
        allowed &= sweep.flagged <= as_number(budget)
        wanted.append(f"at most {shown(budget)} events flagged")
    if len(allowed) and not allowed.any():
        raise InputError(f"no threshold gives {' and '.join(wanted)}")
    return sweep.best(gains, allowed)


def _label_question(name: str) -> Question:
    if isinstance(name, str) and name in SCORE_METRICS:
        raise InputError(f"{name} does not depend on a threshold; use one such as 'f1' or 'recall'")
    return ask(name)


def _cost_grid(costs: Any, classes: TwoClasses) -> Array:
    """Costs as [[TN, FP], [FN, TP]]."""
    pair, grid = [classes.negative, classes.positive], np.zeros((2, 2))
    if not isinstance(costs, Mapping):
        given = np.asarray(costs, object)
        if given.shape != (2, 2):
            raise InputError(
                "costs must map (true, predicted) to a cost, or be a 2 x 2 matrix in the order "
                f"of the labels, not {shown(costs)}"
            )
        labels = sorted(pair)
        costs = {(labels[t], labels[p]): given[t, p] for t, p in np.ndindex(2, 2)}
    for cell, cost in costs.items():
        named = [as_label(label) for label in cell] if isinstance(cell, tuple) else []
        if len(named) != 2 or not all(label in pair for label in named):
            raise InputError(
                f"name a cost by (true, predicted) from {listed(sorted(pair))}, not {shown(cell)}"
            )
        grid[int(named[0] == pair[1]), int(named[1] == pair[1])] = _finite(cost, "a cost")
    return grid


def _finite(value: Any, what: str) -> float:
    number = as_number(value)
    if not math.isfinite(number):
        raise InputError(f"{what} must be a finite number, not {shown(value)}")
    return number
