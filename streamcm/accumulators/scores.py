"""The histogram that counts scores as they come."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from typing import Any

import numpy as np

from streamcm.accumulators.score_reads import ScoreReads
from streamcm.accumulators.state import Accumulator
from streamcm.counting.axes.bins import bins_for
from streamcm.counting.class_rules import ClassRules
from streamcm.counting.live.events import LiveScores
from streamcm.counting.retention.windows import Decay, Last
from streamcm.counting.rows import ROW, Rows
from streamcm.counting.score_kernels import ScoreBlock, count_scores
from streamcm.counting.settings import Settings
from streamcm.counting.table import Table
from streamcm.errors import InputError
from streamcm.inputs.columns import as_column
from streamcm.inputs.numbers import COUNTABLE, WEIGHABLE
from streamcm.inputs.plain_columns import plain_column
from streamcm.inputs.tensors import flattened, is_mask, is_tensor
from streamcm.kinds.scores import ScoreKind
from streamcm.runtime.interrupts import uninterrupted

_LONGEST_LIST = 3 * 4096
_MOST_BLOCK_CELLS = 1 << 18
_FEWEST_IN_A_BLOCK = 64
_TRUTHS = COUNTABLE | WEIGHABLE


class ScoreHistogram(Accumulator, LiveScores, ScoreReads):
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

    _saved_as = "ScoreHistogram"
    _block: ScoreBlock | None = None  # where batches wait, unless there is a window
    _binary_rows = -1, -1  # those of the truths 0 and 1
    _unread = 0  # events that went past the block since the last read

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
        rules, bins = (
            ClassRules.checked(positive, None, ignore, missing),
            bins_for(scale, thresholds),
        )
        settings = Settings.alone(
            rules, window, score="y_score", scale=scale, thresholds=bins.thresholds
        )
        self._start(Table(ScoreKind(settings)))

    def _start(self, table: Table) -> None:
        super()._start(table)
        assert isinstance(table.kind, ScoreKind)
        self._bins = table.kind.bins
        self._low, self._high = self._bins.low, self._bins.high

    def revert(self, y_true: object, y_score: float, w: float = 1) -> None:
        """Take back one event, with the score and the weight that it was counted with."""
        self._revert(y_true, y_score, w)

    def update_many(self, y_true: Any, y_score: Any, w: Any = None, t: Any = None) -> None:
        """Count a batch: lists, NumPy, Arrow, pandas or Polars. If it is refused, none counts."""
        if type(y_true) is not type(y_score) or type(y_true) not in (np.ndarray, list):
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
        rows = self._rows_of(as_column(y_true, "y_true"), as_column(y_score, "y_score"), w)
        if self.window or t is not None or not self._added_to_block(rows):
            unread = self._unread
            self._add_rows(rows, t)
            self._unread = unread

    def _added_binary(self, true: Any, scores: Any) -> bool:
        if type(true) is type(scores) is list and len(true) <= _LONGEST_LIST:
            true, scores = _as_arrays(true, scores)
        if not (type(true) is type(scores) is np.ndarray and true.ndim == 1):
            return False
        if true.shape != scores.shape or true.dtype not in _TRUTHS or scores.dtype not in WEIGHABLE:
            return False
        with self._lock:
            block = self._block
            return block is not None and block.add_binary(true, scores, self._binary_rows)

    @uninterrupted
    def _added_to_block(self, rows: Rows) -> bool:
        """One kernel finds the bins and adds the sums, several times as fast as the general way."""
        events, table = rows.codes.shape[1], self._table
        with self._lock:
            self._unread += events
            is_due = self._unread >= _FEWEST_IN_A_BLOCK and count_scores.if_worthwhile(
                5e-5 + 5e-8 * events
            )
            if not (events and (self._block or is_due)):
                return False
            with table.growing():
                left_out = table.encode(rows)
            classes = table.kind.sizes[0]
            if self._block is None or self._block.classes < classes:
                self._empty_block()
                if classes * len(self._bins) > _MOST_BLOCK_CELLS:
                    return False
                self._block = ScoreBlock(self._bins.guide, classes)
            self._block.add(rows.codes[ROW], rows.numbers[:, 0], rows.weights)
            self._binary_rows = table.kind.truth.known(0), table.kind.truth.known(1)
            table.left_out.update(left_out)
            return True

    @uninterrupted
    def _empty_block(self) -> None:
        if self._block is not None:
            self._changed()
            self._table.add_entries(self._block.entries())
            self._block = None

    def _settled(self, *, exactly: bool = True) -> Table:
        if self._block is not None:
            self._empty_block()
        self._unread = 0
        return super()._settled()


def _as_arrays(true: list[Any], scores: list[Any]) -> tuple[Any, Any]:
    """Small integers and numbers as arrays. Other lists stay as they are."""
    try:
        packed = struct.pack(f"{len(scores)}d", *scores)
        return np.frombuffer(bytearray(true), np.uint8), np.frombuffer(packed)
    except (TypeError, ValueError, struct.error):
        return true, scores
