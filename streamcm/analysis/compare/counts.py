"""What several models said of the same events, counted in bounded memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from streamcm.arrays import Array
from streamcm.counting.cells import Cells
from streamcm.counting.codes.vocabulary import MISSING, Vocabulary
from streamcm.counting.entries import Entries
from streamcm.counting.rows import COLUMN, ROW, Rows
from streamcm.counting.settings import Settings
from streamcm.counting.table import Table
from streamcm.errors import InputError, shown
from streamcm.inputs.columns import Column, check_lengths
from streamcm.inputs.labels import Spelling
from streamcm.metrics.score_catalog import SCORE_METRICS

MOST_PAIRED = 64
LOTS = 128
_MOST_BLANKS = 62
_SETTINGS = (
    "true",
    "weight",
    "threshold",
    "scale",
    "positive",
    "labels",
    "ignore",
    "bad_rows",
    "unanswered",
)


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
        self.models = [Table(Settings.checked(**keywords)) for keywords in each]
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
        if (no_truth := self.models[0].outcomes.truth.vocabulary.codes.get(None)) is not None:
            unlabelled = kept & (encoded[0].codes[ROW] == no_truth)
            self.left_out["missing_label"] += int(unlabelled.sum())
            kept &= ~unlabelled
        if not kept.any():
            return
        events = [Entries(rows.codes[ROW:], None, rows.sums) for rows in encoded]
        events = events if kept.all() else [each[kept] for each in events]
        truth, said = events[0].codes[0], [each.codes[COLUMN - ROW] for each in events]
        keys = self._random.random(len(truth)) * LOTS if self.in_lots else self._blank_keys(said)
        sizes = LOTS if self.in_lots else len(self.blank_sets), self.models[0].outcomes.sizes[0]
        widths = [model.outcomes.sizes[1] for model in self.models]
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
            for code, value in enumerate(model.outcomes.values()[1]):
                if isinstance(value, Spelling) and value.says_missing and skips:
                    if self.blanks.code(value) >= _MOST_BLANKS:
                        raise InputError(f"missing is spelled in over {_MOST_BLANKS} ways")
                    bits[codes == code] |= 1 << self.blanks.code(value)
        if not bits.any():
            return bits
        sets, places = np.unique(bits, return_inverse=True)
        return np.array([self.blank_sets.code(each) for each in sets.tolist()])[places]


def _encoded(
    model: Table, columns: Mapping[str, Column], size: int, untyped: Collection[str]
) -> Rows:
    rows = Rows(columns, size, untyped, model.settings.bad_rows == "skip")
    rows.codes[:ROW] = 0
    model.outcomes.encode(rows)
    model.encode_weights(rows)
    rows.left_out()  # marks the skipped rows
    return rows
