"""The histogram that counts scores as they come, and its snapshot."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from streamcm.accumulators.base import Accumulator
from streamcm.accumulators.score_batches import check_missing, left_out_of
from streamcm.accumulators.score_counts import ScoreCounts
from streamcm.accumulators.score_reads import ScoreReads
from streamcm.arrays import Array
from streamcm.counting.axes.bins import Bins, Scores, bins_for
from streamcm.counting.class_rules import ClassRules
from streamcm.counting.codes.encoder import Encoder
from streamcm.counting.codes.vocabulary import IGNORED, MISSING
from streamcm.counting.direct.integer_pairs import COUNTABLE, WEIGHABLE
from streamcm.counting.entries import Entries
from streamcm.counting.retention.timed_ledger import TimedLedger
from streamcm.counting.retention.windows import Decay, Last
from streamcm.counting.score_kernels import ScoreBlock, count_scores
from streamcm.errors import InputError, RowError
from streamcm.inputs.columns import Column, as_column
from streamcm.inputs.labels import Label, can_be_a_key
from streamcm.inputs.numbers import as_weight, weights_of
from streamcm.inputs.plain_columns import plain_column
from streamcm.inputs.tensors import flattened, is_mask, is_tensor
from streamcm.runtime.interrupts import uninterrupted

_LONGEST_TAIL = 3 * 4096
_MOST_BLOCK_CELLS = 1 << 18
_FEWEST_IN_A_BLOCK = 64
_TRUTHS = COUNTABLE | WEIGHABLE
_PART = 1 << 20


class ScoreSnapshot(ScoreReads):
    """Immutable. It reads like a `ScoreHistogram`, adds with `+`, and can be saved."""

    __slots__ = ()

    def __init__(self, *arguments: Any) -> None:
        raise TypeError("a ScoreSnapshot comes from an accumulator's snapshot()")

    @classmethod
    def from_cells(
        cls,
        rules: ClassRules,
        bins: Bins,
        truths: Sequence[Label],
        cells: Entries,
        threshold: float | None = None,
        left_out: Mapping[str, int] | None = None,
    ) -> ScoreSnapshot:
        """`cells` are (place in `truths`, bin). Label metrics are read at `threshold`, an edge."""
        if threshold is not None and threshold not in bins.edges:
            raise InputError(f"the threshold {threshold!r} is not an edge of the bins")
        counts = ScoreCounts(rules, bins, None, threshold)
        counts.ledger.add(counts.recoded(truths, cells).counted())
        counts.left_out.update(left_out or {})
        return cls._around(counts)

    def snapshot(self) -> ScoreSnapshot:
        return self


class ScoreHistogram(ScoreReads, Accumulator):
    """Scores in fixed bins, for AUC, calibration and the matrix at any threshold.

    >>> scores = ScoreHistogram(positive="fraud")
    >>> scores.update_many(["fraud", "ok", "ok", "fraud"], [0.9, 0.6, 0.1, 0.4])
    >>> scores.roc_auc(), scores.at(0.8).recall(), scores.best_threshold("f1")
    (0.75, 0.5, 0.4)

    positive:   the class that high scores point to; 1 if the classes are 0 and 1.
    scale:      "probability", or "logit" for any real score.
    thresholds: those that `at` must give exactly, besides the multiples of 0.001.
    window:     `Last(n)` or `Decay(half_life)`; by default every event counts.
    ignore:     a true class, or several, whose events are dropped.
    missing:    "skip" leaves out events with None or NaN, which are otherwise refused.
    """

    __slots__ = ("_block", "_encoder", "_high", "_low", "_moments", "_rows", "_tail", "_unread")

    def __init__(
        self,
        *,
        positive: Any = None,
        scale: str = "probability",
        thresholds: Iterable[float] | float | None = None,
        window: Last | Decay | None = None,
        ignore: Any = None,
        missing: str = "raise",
    ) -> None:
        rules = ClassRules.checked(positive, None, ignore, missing)
        self._start(ScoreCounts(rules, bins_for(scale, thresholds), window))

    def _start(self, counts: ScoreCounts) -> None:
        super()._start(counts)
        self._encoder = Encoder(counts.true_code)
        self._low, self._high = counts.bins.low, counts.bins.high
        self._rows: dict[Any, float] = {}  # the codes of the truths that `update` has checked
        # Single events wait here as code, score, weight. Known truths join without the lock,
        # in one atomic step, so this list is never replaced: only its head is taken off.
        self._tail: list[float] = []
        self._moments: list[int] = []  # theirs, under decay by time
        self._block: ScoreBlock | None = None
        self._unread = 0  # events that went past the block since the last read

    def update(self, y_true: Any, y_score: float, w: float = 1, t: Any = None) -> None:
        """Count one event of weight `w`. Under decay by time, `t` is when it happened."""
        try:
            if t is None and isinstance(y_score, float) and self._low <= y_score <= self._high:
                weight = 1.0 if type(w) is int and w == 1 else as_weight(w)
                self._tail.extend((self._rows[y_true], y_score, weight))
                if len(self._tail) >= _LONGEST_TAIL:
                    with self._lock:
                        self._empty_tail()
                return
        except (KeyError, TypeError):
            pass
        with self._lock:
            known = len(self._counts.classes)
            try:
                self._update_checked(y_true, y_score, as_weight(w), t)
            except InputError:
                self._forget_classes_after(known)
                raise
            if len(self._tail) >= _LONGEST_TAIL:
                self._empty_tail()

    def update_many(self, y_true: Any, y_score: Any, w: Any = None, t: Any = None) -> None:
        """Count a batch: lists, NumPy, Arrow, pandas or Polars. If it is refused, none counts."""
        y_true, y_score = plain_column(y_true), plain_column(y_score)
        if w is None and t is None and self._added_binary(y_true, y_score):
            return
        is_shaped = is_tensor(y_score) or is_mask(y_score)
        if is_shaped and getattr(y_true, "shape", None) == y_score.shape:
            y_true, y_score, w, t = flattened(y_true=y_true, y_score=y_score, w=w, t=t)
        if getattr(y_score, "ndim", 1) == 2 and y_score.shape[1] > 1:
            raise InputError(
                f"y_score must hold one score for each event, but its shape is {y_score.shape}; "
                "give the positive class's column, or use ClassProbabilities for all of them"
            )
        columns = {"y_true": as_column(y_true, "y_true"), "y_score": as_column(y_score, "y_score")}
        weights, counts = weights_of(w, columns), self._counts
        scores = counts.bins.scores(columns["y_score"])
        if scores.bad is not None:
            raise RowError(scores.cause(row := int(scores.bad.argmax())), row, "y_score")
        self._add_batch(columns["y_true"], scores, weights, t)

    def advance(self, t: Any) -> None:
        """Under decay by time, let the clock run on to `t`, however far that is."""
        with self._lock:
            self._settled().ledger.run_on_to(t)

    def _added_binary(self, true: Any, scores: Any) -> bool:
        if type(true) is type(scores) is list and len(true) <= _LONGEST_TAIL:
            true, scores = _as_arrays(true, scores)
        if not (type(true) is type(scores) is np.ndarray and true.ndim == 1):
            return False
        if true.shape != scores.shape or true.dtype not in _TRUTHS or scores.dtype not in WEIGHABLE:
            return False
        with self._lock:
            rows = self._encoder.get(0, MISSING), self._encoder.get(1, MISSING)
            return self._block is not None and self._block.add_binary(true, scores, rows)

    @uninterrupted
    def _add_batch(self, true: Column, scores: Scores, weights: Array | None, t: Any) -> None:
        counts = self._counts
        rows = np.empty(len(scores.values), np.int32)
        with self._lock:
            self._empty_tail()
            known, left_out = len(counts.classes), {}
            try:
                lowest = self._encoder.encode(true, rows)
                if error := self._encoder.refusal(rows, "y_true"):
                    raise error
                if lowest < 0 or scores.missing is not None:
                    left_out = left_out_of(counts.rules, rows, scores.missing, "y_score")
                self._add(rows, scores.values, weights, t)
            except BaseException:
                self._forget_classes_after(known)
                raise
            if left_out:
                counts.left_out.update(left_out)

    def _update_checked(self, y_true: Any, y_score: Any, weight: float, t: Any) -> None:
        counts, ledger = self._counts, self._counts.ledger
        row = self._encoder.one(y_true, "y_true")
        try:
            score = counts.bins.score(y_score)
        except InputError as error:
            raise InputError(f"y_score: {error}") from None
        if row == IGNORED:
            counts.left_out["ignored"] += 1
            return
        if row == MISSING or math.isnan(score):
            check_missing(counts.rules, "y_true" if row == MISSING else "y_score")
            counts.left_out["missing"] += 1
            return
        if isinstance(ledger, TimedLedger):
            self._moments.append(moment := ledger.clock.moment(t))
            ledger.clock.note_latest(moment)
        elif t is not None:
            raise InputError("t= belongs to decay by time, as in Decay(half_life='10m')")
        elif can_be_a_key(y_true):
            self._rows[y_true] = float(row)
        self._tail.extend((row, score, weight))

    def _forget_classes_after(self, known: int) -> None:
        self._counts.classes.truncate(known)
        self._encoder.forget()

    @uninterrupted
    def _empty_tail(self) -> None:
        if not (waiting := len(self._tail)):
            return
        rows, scores, weights = np.fromiter(self._tail, float, waiting).reshape(-1, 3).T.copy()
        del self._tail[:waiting]
        rows, ledger = rows.astype(np.int32), self._counts.ledger
        if isinstance(ledger, TimedLedger):
            moments, self._moments = np.array(self._moments), []
            ledger.add_dated(self._events(rows, scores, weights), moments)
        else:
            self._add(rows, scores, None if (weights == 1).all() else weights, None)

    def _add(self, rows: Array, scores: Array, weights: Array | None, t: Any) -> None:
        ledger = self._counts.ledger
        if ledger.window is not None or t is not None:
            ledger.add_events(self._events(rows, scores, weights), t)
        elif block := self._block_for(len(rows)):
            block.add(rows, scores, weights)
        else:
            for part in (slice(start, start + _PART) for start in range(0, len(rows), _PART)):
                part_weights = None if weights is None else weights[part]
                ledger.add_events(self._events(rows[part], scores[part], part_weights))

    def _events(self, rows: Array, scores: Array, weights: Array | None) -> Entries:
        self._counts.reserve()
        codes, bins = np.array([rows, rows]), self._counts.bins
        bins.codes(scores, codes[1])
        return Entries(codes, None, bins.sums(scores, weights))

    def _block_for(self, events: int) -> ScoreBlock | None:
        classes, bins = len(self._counts.classes), self._counts.bins
        if self._block is None or self._block.classes < classes:
            self._empty_block()
            self._unread += events
            suits = self._unread >= _FEWEST_IN_A_BLOCK and classes * len(bins) <= _MOST_BLOCK_CELLS
            if suits and count_scores.if_worthwhile(5e-5 + 5e-8 * events):
                self._block = ScoreBlock(bins.guide, classes)
        return self._block

    @uninterrupted
    def _empty_block(self) -> None:
        if self._block is not None:
            self._counts.reserve()
            self._counts.ledger.add(self._block.entries())
            self._block = None

    def _settled(self) -> ScoreCounts:
        self._empty_tail()
        self._empty_block()
        self._unread = 0
        return self._counts


def _as_arrays(true: list[Any], scores: list[Any]) -> tuple[Any, Any]:
    """Small integers and numbers as arrays. Other lists stay as they are."""
    try:
        packed = struct.pack(f"{len(scores)}d", *scores)
        return np.frombuffer(bytearray(true), np.uint8), np.frombuffer(packed)
    except (TypeError, ValueError, struct.error):
        return true, scores
