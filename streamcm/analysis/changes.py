"""Two sets of counts side by side, and what each slice and pair of classes adds to the change."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamcm.analysis.alerts.rules import is_number
from streamcm.analysis.history import History, prediction_text, slice_text, spelled_key
from streamcm.arrays import Array, ratio
from streamcm.counting.class_rules import ClassRules
from streamcm.counting.entries import WEIGHT, Entries
from streamcm.errors import InputError, shown
from streamcm.inputs.labels import Spelling, as_label, check_same_kind
from streamcm.inputs.spellings import Named
from streamcm.kinds.groups.matrices import Matrices
from streamcm.metrics.attribution import beyond_class_mix, shift_of, slopes, stands_out
from streamcm.metrics.margins import Margins, class_totals
from streamcm.metrics.question import ask
from streamcm.query.whole import prices_of_no_answer

_NOTHING = 1e-12


class Side(NamedTuple):
    """`cells` are (slice, true, predicted), and may repeat. `keys` are the slices' values."""

    rules: ClassRules
    labels: list[Any]
    names: list[str]
    keys: list[tuple[Any, ...]]
    cells: Entries

    @classmethod
    def of(cls, history: History, rows: Array, *, sliced: bool = True) -> Side:
        reading, columns = history.reading, history.columns if sliced else {}
        codes, places = np.unique(history.slices[rows] * sliced, return_inverse=True)
        keys = [tuple(values[code] for values in columns.values()) for code in codes.tolist()]
        matrix = reading.as_matrix("an explanation")[0]
        cells = reading.pairs(history.cells(rows).mapped(places))
        return cls(matrix.rules, matrix.labels, list(columns), keys, cells)


class Comparison:
    """Over the cells that occur on either side. Arrays of two rows are for before and after,
    but in `by_slice` and `by_pair` for the parts due to mix and to change within slices."""

    def __init__(self, before: Side, after: Side, metric: str, costs: object = None) -> None:
        self.metric, self._rules = metric, after.rules
        self._align(before, after)
        shift = shift_of(self.slices, self.amounts)
        parts, (true, predicted) = np.array([shift.mix, shift.within]), self.pair_classes
        self.is_exact = costs is not None or metric in ("accuracy", "error_rate")
        if self.is_exact:
            # Accuracy is one less the errors, so it is the errors that answer for its change.
            self._start = float(costs is None and metric == "accuracy")
            errors = (true != predicted) * (1 - 2 * self._start)
            self._prices = (errors if costs is None else self._priced(costs))[self.pairs]
            self.by_pair = parts * self._prices + 0.0
            worth = self._prices - shift.middle @ self._prices
        else:
            slope, if_right = self._slopes(shift.middle)
            classes, worth = true[self.pairs], slope[self.pairs]
            cells = np.unique(self.slices * len(self.labels) + classes, return_inverse=True)[1]
            rates = [beyond_class_mix(classes, shift.mix, shift.middle)]
            rates.append(beyond_class_mix(cells, shift.within, shift.middle))
            self.by_pair = np.array(rates) * (slope - if_right)[self.pairs] + 0.0
        self.by_slice = np.array([np.bincount(self.slices, part * worth) for part in parts])
        self.values: list[float] = self._values(np.zeros_like(self.slices))[:, 0].tolist()

    def slice_values(self) -> Array:
        return self._values(self.slices)

    def summary(self, direction: float | None = None) -> str:
        """The slice with the most effect, and its pair with the most, in a direction if given."""
        effects = self.by_slice.sum(axis=0)
        code = int((abs(effects) if direction is None else effects * direction).argmax())
        mix, within = self.by_slice[:, code]
        rows, place = np.flatnonzero(self.slices == code), slice_text(self.columns, code)
        traffic = self.amounts[:, rows].sum(axis=1)
        if abs(mix) > max(abs(within), _NOTHING):
            return f"{place} {_went(traffic / self.amounts.sum(axis=1))} of the traffic"
        pulls = self.by_pair[1, rows] * np.sign(within if direction is None else direction)
        if pulls.max() < _NOTHING:
            return "no confused pair accounts for a change"
        top, (true, predicted) = (
            int(pulls.argmax()),
            (c[self.pairs[rows]] for c in self.pair_classes),
        )
        is_error = true != predicted
        if stands_out(top, pulls, true, is_error, self.amounts[:, rows], self.events[:, rows]):
            names = shown(self.labels[true[top]]), prediction_text(self.labels[predicted[top]])
            shares = self.amounts[:, rows[top]] / traffic
            cause = f"{names[0]} predicted as {names[1]} {_went(shares)} of events"
        else:
            shares = self.amounts[:, rows[is_error]].sum(axis=1) / traffic
            cause = f"errors {_went(shares)} of events, and no confused pair stands out"
        return f"in {place}, {cause}" if place else cause

    def _align(self, before: Side, after: Side) -> None:
        sides = before, after
        check_same_kind(before.labels[0], after.labels[0])
        self._classes = sorted({*before.labels, *after.labels})
        self.labels = [*self._classes, None]  # which stands for no answer
        places = {label: place for place, label in enumerate(self.labels)}
        keys = {spelled_key(key): key for side in sides for key in side.keys}
        codes = {key: code for code, key in enumerate(keys)}
        self.columns = _columns_of(after.names, keys)
        parts = []
        for side in sides:
            classes = np.array([places[label] for label in (*side.labels, None)])
            slices = np.array([codes[spelled_key(key)] for key in side.keys])
            parts.append(side.cells.mapped(slices, classes, classes))
        shape = len(keys), len(self.labels), len(self.labels)
        numbers = np.ravel_multi_index(tuple(np.hstack([part.codes for part in parts])), shape)
        cells, inverse = np.unique(numbers, return_inverse=True)
        halves = list(zip(np.split(inverse, [len(parts[0])]), parts, strict=True))
        self.events = np.array([np.bincount(at, p.events, len(cells)) for at, p in halves])
        self.amounts = np.array([np.bincount(at, p.amounts, len(cells)) for at, p in halves])
        slices, pairs = np.divmod(cells, len(self.labels) ** 2)
        # A slice with nothing but unlabelled predictions has no cells.
        present, self.slices = np.unique(slices, return_inverse=True)
        self.columns = {name: [all_[c] for c in present] for name, all_ in self.columns.items()}
        pairs, self.pairs = np.unique(pairs, return_inverse=True)
        self.pair_classes = np.divmod(pairs, len(self.labels))

    def _priced(self, costs: object) -> Array:
        if not isinstance(costs, Mapping):
            raise InputError(f"costs must map (true, predicted) to a cost, not {shown(costs)}")
        named, prices = Named(self._classes), {}
        for pair, price in costs.items():
            if not (isinstance(pair, tuple) and len(pair) == 2 and is_number(price)):
                raise InputError(f"a cost is (true, predicted): number, not {shown({pair: price})}")
            labels = (each if isinstance(each, Spelling) else as_label(each) for each in pair)
            true, predicted = (c if c is None else named.found([c])[0] for c in labels)
            prices[true, predicted] = float(price)
        prices |= prices_of_no_answer(prices)
        pairs = zip(*([self.labels[c] for c in axis] for axis in self.pair_classes), strict=True)
        return np.array([prices.get(pair, 0.0) for pair in pairs])

    def _slopes(self, middle: Array) -> tuple[Array, Array]:
        """The metric's slope along each pair, and along the right answer for its true class."""
        question = self._question = ask(self.metric)
        if question.metric.is_count or question.metric.scope == "ordinal":
            raise InputError(
                f"{self.metric} cannot be explained; give costs for its errors instead"
            )
        self._code = -1
        if question.needs_class:
            positive = self._rules.positive_among(self._classes, self.metric)
            self._code = self.labels.index(positive) if positive in self.labels else -1
        true, predicted = self.pair_classes
        tp, fp, fn = class_totals(
            true, predicted, np.bincount(self.pairs, middle), len(self.labels)
        )
        averaged = (tp + fp + fn > 0) & [c not in (*self._rules.ignore, None) for c in self.labels]
        margins, classes = Margins(tp, fp, fn, averaged), np.arange(len(self.labels))
        if_right = slopes(question, self._code, margins, classes, classes)
        return slopes(question, self._code, margins, true, predicted), if_right[true]

    def _values(self, groups: Array) -> Array:
        values = np.full((2, int(groups.max()) + 1), np.nan)
        for side, amounts in zip(values, self.amounts, strict=True):
            if self.is_exact:
                mean = ratio(
                    np.bincount(groups, amounts * self._prices), np.bincount(groups, amounts)
                )
                side[:] = self._start + mean
                continue
            filled = np.flatnonzero(amounts)
            present, places = np.unique(groups[filled], return_inverse=True)
            codes = np.array(
                [places, *(c[self.pairs[filled]] for c in self.pair_classes)], np.int32
            )
            matrices = Matrices(
                Entries(codes, None, {WEIGHT: amounts[filled]}), self._rules, self.labels
            )
            side[present] = matrices.answer(self._question, self._code)
        return values


def _columns_of(names: list[str], keys: Mapping[Any, tuple[Any, ...]]) -> dict[str, list[Any]]:
    """`keys` map slices' spellings to their values. A column of mixed types becomes text."""
    columns = {}
    for place, name in enumerate(names):
        is_typed = len({type(key[place]) for key in keys.values()} - {type(None)}) < 2
        columns[name] = [key[place] for key in (keys.values() if is_typed else keys)]
    return columns


def _went(shares: Array) -> str:
    return f"went from {100 * shares[0]:.3g}% to {100 * shares[1]:.3g}%"


class SliceChanges:
    """For a metric that confused pairs cannot account for, such as ROC AUC.

    It takes the whole for the mean of its slices, which is exact for a mean over events.
    Arrays of two rows are for before and after, but in `by_slice` for mix and within.
    """

    def __init__(self, histories: Sequence[History], metric: str) -> None:
        self.metric = metric
        sides = [(history, np.flatnonzero(history.labelled)) for history in histories]
        keys: dict[Any, tuple[Any, ...]] = {}
        own_keys = []
        for history, rows in sides:
            spelled, codes = history.keys(history.columns), history.slices[rows].tolist()
            own_keys.append([spelled[code] for code in codes])
            keys |= {spelled[c]: tuple(v[c] for v in history.columns.values()) for c in codes}
        self.columns = _columns_of(list(histories[1].columns), keys)
        places = {key: place for place, key in enumerate(keys)}

        self.events, amounts = np.zeros((2, len(keys)), np.int64), np.zeros((2, len(keys)))
        self.slice_values, self.values = np.full((2, len(keys)), np.nan), []
        for side, ((history, rows), own) in enumerate(zip(sides, own_keys, strict=True)):
            at, measure = [places[key] for key in own], history.reading.measure
            found = measure(history.cells(rows), [metric], False)
            self.events[side, at], amounts[side, at] = found.n, found.total_weight
            self.slice_values[side, at] = found.metrics[metric]
            whole = measure(history.pooled(rows, np.zeros_like(rows)), [metric], False)
            self.values.append(float(whole.metrics[metric][0]))
        self.shares = amounts / amounts.sum(axis=1, keepdims=True)

        # A slice with a value on one side only has not changed within.
        values = np.where(np.isnan(self.slice_values), self.slice_values[::-1], self.slice_values)
        mix = (self.shares[1] - self.shares[0]) * (values.mean(axis=0) - np.mean(self.values))
        within = self.shares.mean(axis=0) * (values[1] - values[0])
        self.by_slice = np.nan_to_num([mix, within])

    def summary(self) -> str:
        code = int(abs(self.by_slice.sum(axis=0)).argmax())
        (mix, within), place = abs(self.by_slice[:, code]), slice_text(self.columns, code)
        if mix > within:
            return f"{place} {_went(self.shares[:, code])} of the traffic"
        before, after = self.slice_values[:, code]
        change = f"{self.metric} went from {before:.4g} to {after:.4g}"
        return f"in {place}, {change}" if place else change
