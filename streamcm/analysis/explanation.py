"""Why a metric differs between two periods or two states."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from streamcm.analysis.changes import Comparison, Side, SliceChanges
from streamcm.analysis.history import History, spelled_key
from streamcm.arrays import Array, ratio
from streamcm.counting.holder import Holder
from streamcm.counting.settings import column_names
from streamcm.errors import InputError, shown
from streamcm.inputs.arrow import to_arrow, values_to_arrow
from streamcm.metrics.names import metric_named, needs_scores
from streamcm.query.results import named_table
from streamcm.query.view import complete_part
from streamcm.query.whole import Whole


@dataclass(frozen=True, repr=False)
class Explanation:
    """`change` is `mix` + `within` + `unexplained`, which is 0 for accuracy, error rate and cost.

    Each table has the largest effect first, whichever its sign.

    slices:      what each slice adds to `mix` and `within`, and their sum, `effect`.
    pairs:       the same for each pair of a true and a predicted class.
    slice_pairs: `within`, for each pair in each slice.
    incomplete:  names any windows that were passed over, because their labels are not all in.
    """

    metric: str
    before: float
    after: float
    mix: float
    within: float
    unexplained: float
    slices: pa.Table
    pairs: pa.Table
    slice_pairs: pa.Table
    summary: str
    incomplete: str | None = None

    @property
    def change(self) -> float:
        return self.after - self.before

    def __repr__(self) -> str:
        from streamcm.display.explanation import explanation_text

        return explanation_text(self)


def explain(
    state: Any,
    other: Any = None,
    *,
    before: tuple[Any, Any] | None = None,
    after: tuple[Any, Any] | None = None,
    metric: str | None = None,
    costs: Mapping[tuple[Any, Any], float] | None = None,
    by: str | Iterable[str] | None = None,
    where: Mapping[str, Any] | None = None,
) -> Explanation:
    """Account for the change from `state` to `other`, or from one period of a monitor to another.

    >>> from streamcm import ConfusionMatrix, explain
    >>> old, new = ConfusionMatrix(), ConfusionMatrix()
    >>> old.update_many(["cat", "dog"], ["cat", "dog"])
    >>> new.update_many(["cat", "dog"], ["dog", "dog"])
    >>> explain(old, new).summary
    "'cat' predicted as 'dog' went from 0% to 50% of events"

    state, other:  each a Monitor, an accumulator, a snapshot, a Store or a LateLabels.
    before, after: each a (start, end) on pane boundaries, where None leaves an end open.
    metric:        by default accuracy; without it, roc_auc or subset_accuracy.
    costs:         `{(true, predicted): cost}`, to explain the cost of an event instead.
    by, where:     as for `Monitor.results`. By default, the slice columns that both have.
    """
    if other is None and (before is None or after is None):
        raise InputError("give two states, or one monitor with before= and after=")
    if metric is not None and costs is not None:
        raise InputError("explain either a metric or costs, not both")
    state, other = (each.monitor() if hasattr(each, "monitor") else each for each in (state, other))
    states = state, state if other is None else other
    for each in states:
        if not isinstance(each, Holder):
            raise InputError(
                f"only a Monitor, an accumulator or a snapshot is explained, not {shown(each)}"
            )
    ours, theirs = (each.settings.by for each in states)
    columns = [name for name in ours if name in theirs] if by is None else column_names(by, "by")
    sides = [
        _history(each, columns, where, period, name)
        for each, period, name in zip(states, (before, after), ("before", "after"), strict=True)
    ]
    histories = [history for history, _ in sides]
    incomplete = " ".join(dict.fromkeys(note for _, note in sides if note)) or None
    readings = [history.reading for history in histories]
    usual = [reading.check(None, False)[0] for reading in readings]
    name = "cost" if costs is not None else usual[0] if metric is None else metric
    judged = name if costs is None else "macro_precision"
    for each, history in zip(states, histories, strict=True):
        _check_known(each, history, judged)
    are_sets = any(each.settings.multilabel for each in states)
    if costs is None and (are_sets or needs_scores(name)):
        for reading in readings:
            reading.check([name], False)
        if are_sets and metric_named(name).is_count:
            raise InputError(f"{name} cannot be explained; ask about a rate, such as micro_recall")
        found = _by_slice_alone(SliceChanges(histories, name))
    else:
        old, new = (Side.of(history, np.arange(len(history))) for history in histories)
        found = _explanation(Comparison(old, new, name, costs))
    slices = _without_open_values(found.slices, histories, judged)
    return replace(found, slices=slices, incomplete=incomplete)


def _history(
    state: Holder,
    by: Sequence[str],
    where: Mapping[str, Any] | None,
    period: tuple[Any, Any] | None,
    name: str,
) -> tuple[History, str | None]:
    """Of the windows whose labels are complete; and what to say of any others."""
    if state.settings.is_alone and (by or where or period is not None):
        raise InputError(f"the state {name} is a {type(state).__name__}: no windows or slices")
    if period is not None and not (isinstance(period, tuple | list) and len(period) == 2):
        raise InputError(f"{name} must be a (start, end), not {shown(period)}")
    period = period or (None, None)
    state, note = complete_part(state, *period)
    history = History(state, None, by, where, period)
    if not history.cells(np.arange(len(history))).amounts.any():
        raise InputError(
            f"there are no labelled events {name} the change" + f". {note}" * bool(note)
        )
    return history, note


def _check_known(state: Holder, history: History, metric: str) -> None:
    if state.settings.is_alone:
        Whole.of(state).check_known(metric, "an explanation")
    elif history.leaves_open(np.arange(len(history)), metric, pooled=True).any():
        raise InputError(
            "an explanation would rest on outcomes that nobody saw: events that are unobserved, "
            "or whose predicted class has only ever had the default label"
        )


def _without_open_values(slices: pa.Table, histories: Sequence[History], metric: str) -> pa.Table:
    for history, name in zip(histories, ("value_before", "value_after"), strict=True):
        rows, keys = np.flatnonzero(history.labelled), history.keys(history.columns)
        if gaps := {keys[code] for code in history.slices[rows[history.leaves_open(rows, metric)]]}:
            own = slices.select(list(history.columns)).to_pylist()
            is_open = [spelled_key(row.values()) in gaps for row in own]
            values = to_arrow(np.where(is_open, np.nan, slices[name].to_numpy()))
            slices = slices.set_column(slices.column_names.index(name), name, values)
    return slices


def _by_slice_alone(found: SliceChanges) -> Explanation:
    mix, within = found.by_slice
    slices = _slices(found, n=found.events, share=found.shares, value=found.slice_values)
    classes = [(name, values_to_arrow([])) for name in ("true", "predicted")]
    none, both = np.empty(0), np.empty((2, 0))
    pairs = _table(classes, share=both, mix=none, within=none, effect=none)
    keys = [(name, slices[name].combine_chunks()[:0]) for name in found.columns]
    slice_pairs = _table(keys + classes, share=both, effect=none)
    (before, after), parts = found.values, (float(mix.sum()), float(within.sum()))
    rest = round(after - before - sum(parts), 12) + 0.0
    tables = slices, pairs, slice_pairs
    return Explanation(found.metric, before, after, *parts, rest, *tables, found.summary())


def _explanation(found: Comparison) -> Explanation:
    def keys(slices: Array) -> list[tuple[str, pa.Array]]:
        taken = to_arrow(slices)
        return [(name, values_to_arrow(all_).take(taken)) for name, all_ in found.columns.items()]

    def classes(pairs: Array) -> list[tuple[str, pa.Array]]:
        labels = values_to_arrow(found.labels)
        true, predicted = (labels.take(to_arrow(axis[pairs])) for axis in found.pair_classes)
        return [("true", true), ("predicted", predicted)]

    def sums(groups: Array, sides: Array) -> Array:
        return np.array([np.bincount(groups, side) for side in sides])

    totals = found.amounts.sum(axis=1, keepdims=True)
    traffic, (mix, within) = sums(found.slices, found.amounts), found.by_slice
    events = sums(found.slices, found.events).astype(np.int64)
    slices = _slices(found, n=events, share=traffic / totals, value=found.slice_values())
    mix_by_pair, within_by_pair = sums(found.pairs, found.by_pair)
    pairs = _table(
        classes(np.arange(len(mix_by_pair))),
        share=sums(found.pairs, found.amounts) / totals,
        mix=mix_by_pair,
        within=within_by_pair,
        effect=mix_by_pair + within_by_pair,
        is_shown=(mix_by_pair != 0) | (within_by_pair != 0),
    )
    slice_pairs = _table(
        keys(found.slices) + classes(found.pairs),
        share=ratio(found.amounts, traffic[:, found.slices]),
        effect=found.by_pair[1],
        is_shown=found.by_pair[1] != 0,
    )
    before, after = found.values
    parts = float(mix.sum()), float(within.sum())
    rest = 0.0 if found.is_exact else after - before - sum(parts)
    tables = slices, pairs, slice_pairs
    return Explanation(found.metric, before, after, *parts, rest, *tables, found.summary())


def _slices(found: Comparison | SliceChanges, **both_sides: Array) -> pa.Table:
    keys = [(name, values_to_arrow(values)) for name, values in found.columns.items()]
    mix, within = found.by_slice
    return _table(keys, None, **both_sides, mix=mix, within=within, effect=mix + within)


def _table(
    keys: list[tuple[str, pa.Array]], is_shown: Array | None = None, **numbers: Array
) -> pa.Table:
    """Numbers for both sides make two columns."""
    columns = list(keys)
    for name, values in numbers.items():
        names = [name] if values.ndim == 1 else [f"{name}_before", f"{name}_after"]
        columns += zip(names, map(to_arrow, np.atleast_2d(values)), strict=True)
    order = np.argsort(-abs(numbers["effect"]), kind="stable")
    return named_table(columns).take(
        to_arrow(order if is_shown is None else order[is_shown[order]])
    )
