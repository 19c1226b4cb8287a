"""Models that scored the same events: their counts, their metrics and the gaps between them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np

from streamcm.analysis.compare.gaps import Gap, share_gap, unpaired_gap
from streamcm.arrays import Array, ratio
from streamcm.counting.activity import ValueEvents
from streamcm.counting.cells import Cells
from streamcm.counting.codes.vocabulary import BAD, MISSING, Vocabulary
from streamcm.counting.entries import SQUARED_WEIGHT, WEIGHT, Entries
from streamcm.counting.rows import COLUMN, ROW, Rows, tally_of
from streamcm.counting.settings import Settings
from streamcm.counting.table import Table
from streamcm.errors import InputError, shown
from streamcm.inputs.columns import Column, check_lengths
from streamcm.inputs.labels import spells_missing
from streamcm.kinds.groups.resampling import resampled_bounds, widened
from streamcm.kinds.reading import Reading, stray_cause
from streamcm.kinds.tables import new_table
from streamcm.metrics.catalog import METRICS, SCORE_METRICS
from streamcm.metrics.intervals import FEWEST_ERRORS, FEWEST_EVENTS, Interval, normal_quantile

MOST_PAIRED = 64
LOTS = 128
_MOST_BLANKS = 62
_SETTINGS = (
    *("true", "weight", "threshold", "scale"),
    *("positive", "labels", "ignore", "bad_rows", "unanswered"),
)

_ROUNDING = 1e-12


class PairedCounts:
    """Each model has cells (key, truth, its column), over the events that all of them scored.

    For a metric of labels, each two models also have joint cells (key, truth, column, column).
    Whether a prediction such as NA is a class is known only at the end, so the key says which
    such blanks the event had in any model.

    For a metric of scores, joint cells would be thousands of bins squared. The key is instead
    one of LOTS random lots, the same for every model, and whole lots are resampled.
    """

    def __init__(
        self, names: Sequence[str], metric: str, *, scores: bool = False, **settings: Any
    ) -> None:
        if len(names) > MOST_PAIRED:
            raise InputError(f"at most {MOST_PAIRED} models are paired, not {len(names):,}")
        if unknown := sorted(settings.keys() - _SETTINGS):
            raise InputError(f"a comparison takes no {unknown[0]}=")
        if taken := {settings["true"], settings.get("weight")}.intersection(names):
            raise InputError(f"{shown(taken.pop())} names both a model and the truth or weights")
        self.names, self.metric = list(names), metric
        self.in_lots = isinstance(metric, str) and metric in SCORE_METRICS
        has_threshold = settings.get("threshold") is not None
        role = "score" if scores or self.in_lots or has_threshold else "pred"
        settings["curves"] = self.in_lots or not has_threshold
        if self.in_lots and settings.get("unanswered", "wrong") == "wrong":
            settings["unanswered"] = "skip"  # for every model, so that none gains by it
        each: list[dict[str, Any]] = [settings | {role: name} for name in names]
        self.models = [new_table(Settings.checked(**keywords)) for keywords in each]
        self.models[0].reading().check([metric], False)
        self.own = [Cells(1, 1, 1) for _ in names]
        pairs = list(combinations(range(len(names)), 2))
        self.joint = {} if self.in_lots else {pair: Cells(1, 1, 1, 1) for pair in pairs}
        self.disagreements: Counter[tuple[int, int]] = Counter()  # of scores
        self.left_out: Counter[str] = Counter()
        self.unscored = np.zeros(len(names), np.int64)  # of scores
        self.blanks, self.blank_sets = Vocabulary(), Vocabulary([0])
        self._random = np.random.default_rng(0)

    def add(self, columns: Mapping[str, Column], untyped: Collection[str] = ()) -> None:
        if not (size := check_lengths(columns)):
            return
        encoded = [_encoded(model, columns, size, untyped) for model in self.models]
        if self.in_lots:
            self.unscored += [np.count_nonzero(rows.codes[COLUMN] == MISSING) for rows in encoded]
        together = Rows(columns, 0, untyped, False)
        together.codes, together.all_count = np.vstack([rows.codes for rows in encoded]), False
        self.left_out.update(together.left_out())
        kept = together.codes.min(axis=0) >= 0
        if (no_truth := self.models[0].kind.truth.vocabulary.codes.get(None)) is not None:
            unlabelled = kept & (encoded[0].codes[ROW] == no_truth)
            self.left_out["missing_label"] += int(unlabelled.sum())
            kept &= ~unlabelled
        if not kept.any():
            return
        events = [cells.at(*cells.codes[ROW:]) for cells in encoded]
        events = events if kept.all() else [each[kept] for each in events]
        truth, said = events[0].codes[0], [each.codes[COLUMN - ROW] for each in events]
        keys = self._random.random(len(truth)) * LOTS if self.in_lots else self._blank_keys(said)
        sizes = LOTS if self.in_lots else len(self.blank_sets), self.models[0].kind.sizes[0]
        widths = [model.kind.sizes[1] for model in self.models]
        for model, cells in enumerate(self.own):
            cells.reserve(*sizes, widths[model])
            cells.add(events[model].at(keys, truth, said[model]))
        for a, b in combinations(range(len(said)), 2):
            if self.in_lots:
                self.disagreements[a, b] += int(np.count_nonzero(said[a] != said[b]))
            else:
                self.joint[a, b].reserve(*sizes, widths[a], widths[b])
                self.joint[a, b].add(events[a].at(keys, truth, said[a], said[b]))

    def _blank_keys(self, said: list[Array]) -> Array:
        """Each event's place in `blank_sets`, whose values have a bit for each of `blanks`."""
        bits, skips = np.zeros(len(said[0]), np.int64), self.models[0].settings.unanswered == "skip"
        for model, codes in zip(self.models, said, strict=True):
            for code, value in enumerate(model.kind.values()[1]):
                if spells_missing(value) and skips:
                    if self.blanks.code(value) >= _MOST_BLANKS:
                        raise InputError(f"missing is spelled in over {_MOST_BLANKS} ways")
                    bits[codes == code] |= 1 << self.blanks.code(value)
        if not bits.any():
            return bits
        sets, places = np.unique(bits, return_inverse=True)
        return np.array([self.blank_sets.code(each) for each in sets.tolist()])[places]


def _encoded(
    model: Table, columns: Mapping[str, Column], size: int, untyped: Collection[str]
) -> Entries:
    rows = Rows(columns, size, untyped, model.settings.bad_rows == "skip")
    model.encode(rows)
    return Entries.joined(list(model.kind.cells_of(rows)))


class Pairs:
    """Counts with their spellings resolved. Models go by their place."""

    def __init__(self, counts: PairedCounts) -> None:
        self._counts, self._metric = counts, counts.metric
        self._stored = [cells.entries() for cells in counts.own]
        models = range(len(counts.names))
        for model in models:
            try:
                self._read([model])[0].check([self._metric], False)
            except InputError as error:
                raise InputError(f"{shown(counts.names[model])}: {error}") from None
        self._reading, self._rows, self._columns = self._read(models)
        self._reading.check([self._metric], False)
        self._reading.check_positive_occurs(counts.models[0].settings.rules)
        self._keys = np.arange(LOTS) if counts.in_lots else self._keys_without_blanks()
        first, reasons = self._stored[0], counts.left_out.copy()
        no_prediction = self._keys[first.codes[0]] < 0
        rows = self._rows[first.codes[1]]
        no_truth = (rows < 0) & ~no_prediction
        reasons["missing_prediction"] += int(first.events[no_prediction].sum())
        reasons["missing_label"] += int(first.events[no_truth & (rows != BAD)].sum())
        reasons["bad_row"] += int(first.events[no_truth & (rows == BAD)].sum())
        self.tally = tally_of(int(first.events[~no_prediction & ~no_truth].sum()), reasons)
        if not self.tally["counted"]:
            seen = ", ".join(f"{reason} {events:,}" for reason, events in self.tally.items())
            raise InputError(f"no event has a truth and every model's prediction ({seen})")
        if not counts.in_lots:
            self._reading, true, predicted = self._reading.as_matrix(self._metric)
            self._rows = _through(self._rows, true)
            self._columns = [_through(columns, predicted) for columns in self._columns]
        self._cells = [self._summed(self._resolved(self._stored[m], m)) for m in models]
        self._is_exact = self._metric in ("accuracy", "error_rate") and WEIGHT not in first.sums
        self.method = f"Paired, {'with McNemar p-values' if self._is_exact else 'by resampling'}"
        self.interval = cache(self._interval)

    def value(self, model: int) -> float:
        return float(self._measure(self._cells[model])[0])

    def unanswered(self, model: int) -> int:
        if self._counts.in_lots:
            return int(self._counts.unscored[model])
        return int(self._reading.measure(self._cells[model], [], False).unanswered[0])

    def gap(self, model: int, other: int, level: float) -> Gap:
        """Where the metric of `model` less that of `other` lies."""
        z, (a, b) = normal_quantile(level), sorted([model, other])
        if self._counts.in_lots:
            gap = self._gap_of_scores(model, other, z)
            own = [(self.value(m), self.interval(m, level)) for m in (model, other)]
            if self._counts.disagreements[a, b] < FEWEST_EVENTS or any(i.sparse for _, i in own):
                wide = unpaired_gap(*own)
                return Gap(min(gap.low, wide.low), max(gap.high, wide.high), True)
            return gap
        cells = self._summed(self._resolved(self._counts.joint[a, b].entries(), a, b))
        cells = cells if model == a else cells.at(*cells.codes[[0, 1, 3, 2]])
        if not self._is_exact:
            return self._gap_of_labels(cells, z)
        counts_for = (cells.codes[2:] == cells.codes[1]) == (self._metric == "accuracy")
        wins, losses = (int(cells.events[only].sum()) for only in counts_for & ~counts_for[::-1])
        return share_gap(wins, losses, self.tally["counted"], z)

    def _interval(self, model: int, level: float) -> Interval:
        name, z = self._metric, normal_quantile(level)
        found = self._reading.measure(self._cells[model], [name], False, z).metrics
        return Interval(found[f"{name}_low"][0], found[f"{name}_high"][0], found["sparse"][0])

    def _measure(self, cells: Entries) -> Array:
        return self._reading.measure(cells, [self._metric], False).metrics[self._metric]

    def _gap_of_labels(self, cells: Entries, z: float) -> Gap:
        def difference(cells: Entries) -> Array:
            ours, theirs = (self._measure(cells.at(*cells.codes[[0, 1, c]])) for c in (2, 3))
            return np.subtract(ours, theirs, dtype=float)

        value, (low, high) = difference(cells), resampled_bounds(cells, difference, z)
        classes = len(self._reading.labels)
        unseen = [difference(_with_unseen(cells, side, classes, z)) for side in (2, 3)]
        wide_low, wide_high = widened(low, high, value, unseen)
        is_widened = (wide_high - wide_low - (high - low)).item() > _ROUNDING
        return Gap(wide_low.item(), wide_high.item(), is_widened)

    def _gap_of_scores(self, model: int, other: int, z: float) -> Gap:
        grids = [self._by_lot(m) for m in (model, other)]

        def difference(lots: Entries) -> Array:
            factors, values = lots.sum(WEIGHT).reshape(-1, LOTS), []
            for codes, sums in grids:
                copies = np.tile(codes, len(factors))
                copies[0] = np.repeat(np.arange(len(factors)), codes.shape[1])
                redrawn = {name: (factors @ grid).ravel() for name, grid in sums.items()}
                values.append(self._measure(Entries(copies, None, redrawn)))
            return values[0] - values[1]

        lots = Entries(np.arange(LOTS, dtype=np.int32)[None]).as_one_group()
        low, high = resampled_bounds(lots, difference, z)
        if METRICS[self._metric].is_jagged:  # so it reaches as far with its bias as without
            value, reach = self.value(model) - self.value(other), (high - low) / 2
            low, high = np.minimum(low, value - reach), np.maximum(high, value + reach)
        return Gap(low.item(), high.item())

    def _by_lot(self, model: int) -> tuple[Array, dict[str, Array]]:
        """A model's filled cells, and each of their sums as a grid of lots by cells."""
        cells, codes = self._resolved(self._stored[model], model), self._cells[model].codes
        ours, filled = (c[1].astype(np.int64) << 32 | c[2] for c in (cells.codes, codes))
        slots = cells.codes[0].astype(np.int64) * len(filled) + filled.searchsorted(ours)
        shape, names = (LOTS, len(filled)), {WEIGHT, *cells.sums} - {SQUARED_WEIGHT}
        return codes, {
            name: np.bincount(slots, cells.sum(name), math.prod(shape)).reshape(shape)
            for name in names
        }

    def _read(self, models: Sequence[int]) -> tuple[Reading, Array, list[Array]]:
        """One reading of these models, and its places for their codes.

        Values that came only in rows left out take no part: they could change what others mean.
        """
        kind, adopted = self._counts.models[0].like().kind, []
        truths = self._counts.models[0].kind.values()[0]
        for model in models:
            values = truths, self._counts.models[model].kind.values()[1]
            used = [np.unique(codes) for codes in self._stored[model].codes[1:]]
            new = kind.adopt(*([v[c] for c in u] for v, u in zip(values, used, strict=True)))
            adopted.append([np.full(len(each), MISSING, np.int32) for each in values])
            for table, old, codes in zip(adopted[-1], used, new, strict=True):
                table[old] = codes
        cells = (self._stored[m] for m in models)
        events = ValueEvents(
            c.at(*c.codes[1:]).mapped(*own) for c, own in zip(cells, adopted, strict=True)
        )
        true, predicted = events.of(kind.sizes)
        reading = kind.reading(lambda: (true // len(models), predicted))
        if self._counts.models[0].settings.bad_rows == "raise":
            reading.check([self._metric], False)
            if strays := reading.strays(*kind.values()):
                raise InputError(stray_cause(strays[0][1]))
        # A stray is a miss, since leaving its event out for all would spare the model that made it.
        places = np.where(reading.columns == BAD, reading.sizes[1] - 1, reading.columns)
        columns = [_through(table, places) for _, table in adopted]
        return reading, _through(adopted[0][0], reading.rows), columns

    def _keys_without_blanks(self) -> Array:
        counts, missing = self._counts, 0
        for model, stored, places in zip(counts.models, self._stored, self._columns, strict=True):
            values, used = model.kind.values()[1], np.unique(stored.codes[2])
            for code in used[places[used] < 0]:
                missing |= 1 << counts.blanks.codes[values[code]]
        return np.array([MISSING if bits & missing else 0 for bits in counts.blank_sets.values])

    def _resolved(self, cells: Entries, *models: int) -> Entries:
        return cells.mapped(self._keys, self._rows, *(self._columns[m] for m in models)).counted()

    def _summed(self, cells: Entries) -> Entries:
        """As one group, without the keys."""
        total = Cells(*(cells.codes[1:].max(axis=1) + 1).tolist())
        total.add(cells.at(*cells.codes[1:]))
        return total.entries().as_one_group()


def _through(codes: Array, table: Array) -> Array:
    return np.where(codes < 0, codes, np.append(table, MISSING)[codes.clip(min=-1)])


def _with_unseen(cells: Entries, side: int, classes: int, z: float) -> Entries:
    """A few more events that only one model gets right, in each class that has too few of those.

    As for one model's interval, many classes are not all unlucky at once.
    """
    true, weights, squares = cells.codes[1], cells.sum(WEIGHT), cells.sum(SQUARED_WEIGHT)
    only = (cells.codes[side] == true) & (cells.codes[2] != cells.codes[3])
    support, all_squares, won, won_squares = (
        np.bincount(true, amounts, classes)
        for amounts in (weights, squares, weights * only, squares * only)
    )
    lack = (1 - ratio(won * won, won_squares, 0.0) / FEWEST_ERRORS) * (support > 0)
    own = np.flatnonzero(lack > 0)
    if not len(own):
        return cells
    largest = np.argsort(-support, kind="stable")[:2]
    wrong = np.where(own == largest[0], largest[-1], largest[0])
    codes = np.array([0 * own, own, wrong, wrong], np.int32)
    codes[side] = own
    unseen = z * z * (lack * ratio(all_squares, support, 0.0))[own] / math.sqrt(len(own))
    return Entries.joined([cells, Entries(codes, None, {WEIGHT: unseen})])
