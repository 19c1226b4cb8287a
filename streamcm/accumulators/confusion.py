"""The confusion matrix that counts events as they come."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from streamcm.accumulators.class_sums import ClassSums
from streamcm.accumulators.existing import table_from_matrix
from streamcm.accumulators.matrix_reads import MatrixReads
from streamcm.accumulators.metric_methods import Average, Classes, MetricMethods
from streamcm.accumulators.running import Running, keys_of
from streamcm.accumulators.state import Accumulator
from streamcm.arrays import Array, viewed
from streamcm.counting import reverting
from streamcm.counting.class_rules import ClassRules
from streamcm.counting.codes import vocabulary
from streamcm.counting.direct.route import IntegerRoute
from streamcm.counting.entries import SQUARED_WEIGHT, WEIGHT, Entries
from streamcm.counting.holder import holding
from streamcm.counting.live import events
from streamcm.counting.live.log import BITS, IS_ATOMIC, MASK
from streamcm.counting.live.margins import Margins
from streamcm.counting.live.reverts import HeldCells
from streamcm.counting.retention.windows import Decay, Last
from streamcm.counting.rows import ROW
from streamcm.counting.settings import Settings
from streamcm.counting.table import Checked, Table
from streamcm.errors import shown
from streamcm.inputs.columns import as_column
from streamcm.inputs.labels import Label, can_be_a_key
from streamcm.inputs.numbers import WEIGHABLE, as_weight
from streamcm.inputs.plain_columns import SHORT
from streamcm.inputs.tensors import flattened, is_mask, is_tensor
from streamcm.kinds.labels import LabelKind
from streamcm.metrics.question import ask
from streamcm.runtime.interrupts import uninterrupted
from streamcm.runtime.threads import HAS_GIL

_SHORT_TEXT = 2048  # rows in lists that are quicker as so many single events
_QUICK_TO_BORROW = 1 << (14 if IS_ATOMIC else 8)  # cells
_SPARE_CLASSES = 4096
_ARRAY = np.ndarray


class ConfusionMatrix(events.LiveMatrix, MatrixReads, Accumulator):
    """Counts of (true, predicted) pairs, with every label metric readable at any time.

    >>> cm = ConfusionMatrix(positive="spam")
    >>> cm.update("spam", "ham")
    >>> cm.update_many(["spam", "ham", "spam"], ["spam", "ham", "spam"])
    >>> cm.accuracy(), cm.precision(), cm["spam", "ham"]
    (0.75, 1.0, 1)

    positive: the class that binary metrics are about; 1 if the classes are 0 and 1.
    labels:   the classes, in order. Others are refused.
    window:   `Last(n)` or `Decay(half_life)`; by default every event counts.
    ignore:   a true class, or several, whose events are dropped.
    missing:  None and NaN are refused by default. "wrong" counts an empty or undeclared
              prediction as a miss, and "skip" leaves out events that lack either value.
    """

    _saved_as = "ConfusionMatrix"
    _route: IntegerRoute
    _classes: vocabulary.Classes
    if TYPE_CHECKING:  # the compiled ones take any object, and cannot say what they return
        metric, accuracy = MetricMethods.metric, MetricMethods.accuracy  # type: ignore[assignment]
        precision, recall, f1 = MetricMethods.precision, MetricMethods.recall, MetricMethods.f1  # type: ignore[assignment]

    def __init__(
        self,
        *,
        positive: Any = None,
        labels: Iterable[Any] | None = None,
        window: Last | Decay | None = None,
        ignore: Any = None,
        missing: str = "raise",
    ) -> None:
        rules = ClassRules.checked(positive, labels, ignore, missing)
        self._start(Table(LabelKind(Settings.alone(rules, window, pred="y_pred"))))

    @classmethod
    def from_matrix(cls, matrix: Any, labels: Iterable[Any] | None = None, **settings: Any) -> Self:
        """Start from counts whose rows are true classes: `labels`, or else 0, 1, 2 and so on."""
        return holding(cls, table_from_matrix(matrix, labels, **settings))

    def _start(self, table: Table) -> None:
        super()._start(table)
        self._hold(table)

    def _hold(self, table: Table) -> None:
        assert isinstance(table.kind, LabelKind)
        self._table, self._classes = table, table.kind.classes
        self._route = IntegerRoute(table, self._classes)
        self._running = Running(table, self._classes, self._route)
        self._margins = self._held = None
        self._open_to, self._moment = None, table.ledger.moment
        window = table.settings.retention
        self._most_classes = (
            4 * window.n + _SPARE_CLASSES if isinstance(window, Last) else 1 << BITS
        )
        # By row, or None for all. The table keeps these too, until the held cells come back.
        self._borrowed: dict[int | None, Entries] = {}

    # Batches.

    def _add_many(self, y_true: Any, y_pred: Any, w: Any, t: Any) -> None:
        with self._lock:
            short = self._as_lists(y_true, y_pred) if w is None and t is None else None
            if not (short and events.log_all(self, *short)):
                self._add_batch(y_true, y_pred, w, t, short)
            if len(self._classes) > self._most_classes:
                self._drop_expired_classes()

    def _as_lists(self, y_true: Any, y_pred: Any) -> tuple[list[Any], list[Any]] | None:
        """A batch as Python values, if those would cost less than setting up its columns."""
        if type(y_true) is type(y_pred) is list:
            most = _SHORT_TEXT if y_true and type(y_true[0]) is str else SHORT
            return (y_true, y_pred) if len(y_true) == len(y_pred) <= most else None
        if not (type(y_true) is type(y_pred) is _ARRAY and y_true.size <= SHORT):
            return None
        if not y_true.shape == y_pred.shape == (y_true.size,):
            return None
        kinds = y_true.dtype.kind + y_pred.dtype.kind
        if kinds.strip("OU") and (
            kinds.strip("OUbiu") or not self._route.declines(y_true.size, bool(self._margins))
        ):
            return None
        return y_true.tolist(), y_pred.tolist()

    @uninterrupted
    def _add_batch(self, y_true: Any, y_pred: Any, w: Any, t: Any, short: Any) -> None:
        if short and self._log.used + len(short[0]) > self._log.room:
            self._make_room(len(short[0]))
            if events.log_all(self, *short):
                return
        if self._held or (self.window and self._log.used):
            self._settled()
        self._known = None
        if is_tensor(y_true) or is_tensor(y_pred) or is_mask(y_true):
            y_true, y_pred, w, t = flattened(y_true=y_true, y_pred=y_pred, w=w, t=t)
            if w is None and t is None:
                self._margins = None
                if self._route.add_on_device(y_true, y_pred):
                    return
        true, predicted = as_column(y_true, "y_true"), as_column(y_pred, "y_pred")
        margins = events.begun(self)
        # The kernel checks weights as it counts, which saves three passes over them.
        is_whole = (
            type(w) is _ARRAY
            and w.dtype in WEIGHABLE
            and w.shape == (len(true),) == (len(predicted),)
        )
        rows = (
            None
            if is_whole or (w is None and len(true) == len(predicted))
            else self._rows_of(true, predicted, w)
        )
        weights = w if rows is None else rows.weights
        if not short and t is None and len(true) and self._route.add(true, predicted, weights):
            if margins is not None and (pairs := self._route.pairs):
                self._running.follow_values(margins, pairs, true, predicted, weights)
            return
        rows = rows or self._rows_of(true, predicted, w)
        if len(true):
            if self.window:
                self._route.settle()
            self._table.add_rows(rows, t)
        if margins is not None:
            self._running.follow_rows(margins, rows)
        if short and rows.all_count:
            for values, codes in zip(short, rows.codes[ROW:].tolist(), strict=True):
                for code, value in dict(zip(codes, values, strict=True)).items():
                    self._know(value, code)

    def _absorb(self, other: object) -> None:
        """Small plain matrices add as they lie, in a tenth of the time."""
        settings = self._table.settings
        if type(other) is ConfusionMatrix and other._table.settings == settings:
            with other._lock:
                table = other._settled()
                ledger, values = table.ledger, other._classes.values.copy()
                is_plain = values and not (table.left_out or ledger.decayed or settings.retention)
                square, n = ledger.cells.square() if is_plain else None, ledger.n
                block = None if square is None or len(square) < len(values) else square.copy()
            if block is not None and self._add_square(values, block, n):
                return
        super()._absorb(other)

    @uninterrupted
    def _add_square(self, values: list[Any], block: Array, events: int) -> bool:
        with self._lock:
            ledger, self._known, self._margins = self._settled().ledger, None, None
            if ledger.n + events > 2**62:
                return False
            ours = ledger.cells.square() if values == self._classes.values else None
            if ours is not None and ours.shape == block.shape:
                ours += block
                ledger.n += events
            elif None in (codes := list(map(self._classes.codes.get, values))):
                return False
            else:
                self._table.add_square(codes, block[: len(codes), : len(codes)], events)  # type: ignore[arg-type]
            return True

    # Single events.

    def _learn(self, values: Mapping[str, Any], event: Checked) -> None:
        if margins := events.begun(self):
            self._running.take_new_classes(margins)
        self._know(values["y_true"], event.keys[0] >> BITS)
        self._know(values["y_pred"], event.keys[0] & MASK)

    def _know(self, value: object, code: int) -> None:
        """Let this value take the quick way from now on, if it can."""
        if code < 0 or not (HAS_GIL and (type(value) in (int, str) or can_be_a_key(value))):
            return
        label, rules = self._classes.values[code], self.settings.rules
        if label is not None or value is None:
            self._columns[value] = code
            if label is not None and label not in rules.ignore:
                self._rows[value] = code << BITS
            if not (rules.labels or rules.ignore):
                self._open_to = self._classes.kind

    def _add_checked(self, y_true: object, y_pred: object, w: object, t: object) -> None:
        Accumulator._add_checked(self, y_true, y_pred, w, t)
        if len(self._classes) > self._most_classes:
            with self._lock:
                self._drop_expired_classes()

    @uninterrupted
    def _revert_checked(self, y_true: object, y_pred: object, w: object) -> None:
        values, weight = self._values(y_true, y_pred), as_weight(w)
        with self._lock:
            reverting.check_revertible(self._table)
            if self._route.is_waiting:
                self._settled()
            key = events.key_of(self, y_true, y_pred)
            if key >= 0 and self._take(key, weight):
                return
            with self._table.growing():
                if isinstance(event := self._table.one(values, weight), str):
                    reverting.take_left_out(self._table, event)
                    self._known = None
                    return
                if not self._take(key := event.keys[0], weight):
                    cell = divmod(key, 1 << BITS)
                    held = [self._settled().ledger.cells.get(cell, name) for name in (None, WEIGHT)]
                    what = f"true {shown(y_true)}, predicted {shown(y_pred)}"
                    raise reverting.refusal(what, int(held[0]), held[1], weight)
            self._learn(values, event)

    def _take(self, key: int, weight: float) -> bool:
        """From the held cells, which first borrow its row; or all rows, if that is quick."""
        ledger, row = self._table.ledger, key >> BITS
        held = self._held = self._held or HeldCells(self._log, ledger.heaviest_reverted)
        if ledger.n and not self._borrowed.keys() & {row, None}:
            is_small = (
                min(ledger.n, len(self._classes) ** 2) <= _QUICK_TO_BORROW and not self._borrowed
            )
            self._table.reserve()
            cells = ledger.cells.frozen(None if is_small else np.array([row])).entries()
            self._borrowed[None if is_small else row] = cells
            held.borrow(keys_of(cells), cells.events, cells.sum(WEIGHT), cells.sum(SQUARED_WEIGHT))
            held.is_weighted |= ledger.cells.weighted
        return events.take(self, key, weight)

    # From wherever events wait to the table.

    def _settled(self, *, exactly: bool = True) -> Table:
        if self._log.used or self._held:
            self._empty_log(keeps_held=False)
        if self._route.is_waiting:
            self._known = None
            self._route.settle()
        return self._table

    @uninterrupted
    def _empty_log(self, keeps_held: bool = True) -> None:
        held, self._held, self._known = self._held, None, None
        log, table = self._next_log(), self._table
        if self._margins is not None and (self.window or not self._margins.move_to(self._log)):
            self._margins = None
        if held is not None:
            held.catch_up()
            if keeps_held and held.is_in_use:
                held.log, held.position, held.is_in_use, self._held = self._log, 0, False, held
            else:
                self._give_back(held)
        if self.window:  # whose events must come in order
            self._route.settle()
        if held is None and log.used:
            table.add_log(log)

    def _give_back(self, held: HeldCells) -> None:
        table, before = self._table, Entries.joined([Entries.none(2), *self._borrowed.values()])
        codes = np.array(np.divmod(viewed(held.keys, np.int64), 1 << BITS), np.int32)
        sums = {WEIGHT: viewed(held.weights), SQUARED_WEIGHT: viewed(held.squares)}
        after = Entries(codes, viewed(held.events, np.int64), sums)
        after, self._borrowed = after[after.events > 0], {}
        is_plain = all((sums == after.events).all() for sums in after.sums.values())
        if not held.is_weighted or (is_plain and not table.ledger.cells.weighted):
            after.sums = {}
        table.reserve()
        table.ledger.heaviest_reverted = held.heaviest
        reverting.exchange(table, before, after)

    def _changed(self) -> None:
        self._known = self._margins = None

    @uninterrupted
    def _drop_expired_classes(self) -> None:
        """A window over ever new classes must not grow for ever."""
        self._rows, self._columns = {}, {}  # writers now wait for the lock
        self._empty_log()
        self._hold(self._table.filled_from(self._table.export(in_use=True)))

    # Reads that need only the margins.

    def _current(self) -> Margins | None:
        """The margins, recounted if need be, unless they could not be exact. Call their `end`."""
        if (margins := events.begun(self)) is None:
            self._settled()
            self._margins = self._running.recounted(self._log)
            margins = events.begun(self)
        return margins

    def _answer(
        self,
        name: str,
        label: Any,
        average: Average | None,
        beta: float | None,
        zero_division: float | None,
        labels: Classes,
    ) -> Any:
        question = ask(name, None if average == "binary" else average, beta, zero_division)
        is_one_number = average is not None or label is not None or not question.needs_class
        if labels is None and is_one_number and question.metric.scope != "ordinal":
            with self._lock:
                value = None
                if name == "accuracy" and label is None and self._route.pairs and not self._margins:
                    if self._log.used:
                        self._empty_log()
                    value = self._route.accuracy()
                if value is None and (margins := self._current()) is not None:
                    key = name if beta is None else (name, beta), label, average, zero_division
                    value = self._running.answer(margins, question, key)
                    margins.end()
            if value is not None:
                return value
        return MatrixReads._answer(self, name, label, average, beta, zero_division, labels)

    @property
    def n(self) -> int:
        """The number of events."""
        with self._lock:
            if (margins := self._current() if self._held else events.begun(self)) is not None:
                size = margins.size()
                margins.end()
                return size
            if self._held or self._route.is_waiting:
                self._settled()
            size, window = self._table.events + self._log.used, self.window
            return min(size, window.n) if isinstance(window, Last) else size

    # What river's own metrics read from the matrix that they are given as `cm=`. All are Python
    # numbers, because river relies on ZeroDivisionError.

    def _sums(self) -> ClassSums:
        with self._lock:
            if not self._table.ledger.decayed and (margins := self._current()) is not None:
                sums = margins.memo = ClassSums(self._classes.codes, margins.amounts[:])
                margins.memo_changes = margins.changes
                margins.end()
                return sums
        matrix = self._whole().matrix
        tp, fp, fn = matrix.margins.tp, matrix.margins.fp, matrix.margins.fn
        amounts = [
            math.fsum(tp),
            math.fsum(fn),
            *np.ravel([tp, fp, fn], "F").astype(float).tolist(),
        ]
        return ClassSums({**matrix.places, None: len(matrix.labels)}, amounts)

    def _outcomes(self, label: Any) -> tuple[float, float, float]:
        sums: ClassSums = events.memo(self) or self._sums()
        is_plain = type(label) in (int, bool, str) and label in sums.codes
        return sums.of(label if is_plain else self._meant(label))

    def _meant(self, label: Any) -> Label:
        codes = self._classes.codes
        if isinstance(label, str) and (0 in codes or 1 in codes):
            return 1  # river's binary metrics count `y == pos_val`, then ask for pos_val
        known = next((c for c in self._classes.values[:2] if c is not None), None)
        return self.settings.rules.label_of(label, known)

    def true_positives(self, label: Any) -> float:
        return self._outcomes(label)[0]

    def false_positives(self, label: Any) -> float:
        return self._outcomes(label)[1]

    def false_negatives(self, label: Any) -> float:
        return self._outcomes(label)[2]

    def true_negatives(self, label: Any) -> float:
        """One against the rest. River's own matrix counts only the others' correct events."""
        events.memo(self) or self._sums()  # so that every class has its code
        return float(self.tn(self._meant(label)))

    def support(self, label: Any) -> float:
        tp, _, fn = self._outcomes(label)
        return tp + fn

    @property
    def n_samples(self) -> int:
        return self.n

    @property
    def total_weight(self) -> float:
        """The weighted or decayed sum of the events."""
        sums: ClassSums = events.memo(self) or self._sums()
        return sums.hits + sums.misses

    @property
    def classes(self) -> list[Label]:
        """The classes that occur and join averages."""
        sums: ClassSums = events.memo(self) or self._sums()
        return sorted(sums.outcomes.keys() - {None, *self.settings.rules.ignore})

    @property
    def sum_row(self) -> Mapping[Label, float]:
        sums: ClassSums = events.memo(self) or self._sums()
        return sums.rows

    @property
    def sum_col(self) -> Mapping[Label, float]:
        sums: ClassSums = events.memo(self) or self._sums()
        return sums.columns

    @property
    def data(self) -> dict[Label, dict[Label, float]]:
        """A copy of the filled cells, as data[true][predicted]."""
        matrix = self._whole().matrix
        labels, cells = matrix.columns, matrix.cells
        rows: dict[Label, dict[Label, float]] = defaultdict(lambda: defaultdict(float))
        for (true, predicted), amount in zip(cells.codes.T, cells.amounts.tolist(), strict=True):
            rows[labels[true]][labels[predicted]] = amount
        return rows

    @property
    def total_true_positives(self) -> float:
        sums: ClassSums = events.memo(self) or self._sums()
        return sums.hits

    @property
    def total_false_negatives(self) -> float:
        sums: ClassSums = events.memo(self) or self._sums()
        return sums.misses

    total_false_positives = total_false_negatives

    @property
    def total_true_negatives(self) -> float:
        return sum(map(self.true_negatives, self.classes))

    def __getitem__(self, cell: Any) -> Any:
        """A cell, as [true, predicted] or in river's way, [true][predicted]."""
        if isinstance(cell, tuple):
            return super().__getitem__(cell)
        row = _Row()
        row.matrix, row.true = self, cell
        return row


class _Row:
    __slots__ = ("matrix", "true")
    __iter__ = None  # __getitem__ would otherwise make this look like a sequence

    matrix: ConfusionMatrix
    true: Any

    def __getitem__(self, predicted: Any) -> Any:
        if predicted is self.true and type(predicted) in (int, bool, str):
            sums: ClassSums = events.memo(self.matrix) or self.matrix._sums()
            if predicted in sums.outcomes:
                return sums.outcomes[predicted][0]
        return self.matrix[self.true, predicted]

    def __repr__(self) -> str:
        return repr({label: self[label] for label in self.matrix.labels})
