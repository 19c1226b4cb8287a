"""The methods that take one event, and the reads that follow it. The public classes inherit them.

Each deals with an event whose values have been seen before, and leaves any other to its subclass,
which checks it, teaches these tables its values, and puts it in the log.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Final, final

import numpy as np
from librt.vecs import append, vec
from mypy_extensions import i64, mypyc_attr

from streamcm.inputs import numbers, plain_columns, tables
from streamcm.inputs.labels import as_label

from .iso import UNREAD, plain_iso
from .log import BITS, IS_ATOMIC, Log
from .margins import FN, FP, TP, Margins
from .reverts import HeldCells

_HEAVIEST: Final[float] = numbers.HEAVIEST
_as_label: Final[Callable[[object], object]] = as_label
_plain_column: Final[Callable[[object], object]] = plain_columns.plain_column
_plain_converter: Final[Callable[[type], Any]] = plain_columns.plain_converter
_ARRAY: Final[object] = np.ndarray
_COUNTABLE: Final = set[object](numbers.COUNTABLE)
_WEIGHABLE: Final = set[object](numbers.WEIGHABLE)
_ONE: Final[object] = 1
_BINARY: Final[object] = "binary"
_ABSENT: Final = object()
_UNUSUAL: Final = -1.0
_OTHER_NUMBERS: Final[set[type]] = {np.float32, np.float16, np.int64, np.int32}
_NO_NUMBERS: Final = vec[float]()
_SURELY_A_DISTRIBUTION: Final = 0.025  # how far from 1 probabilities may add up, beyond doubt


def _number(value: object) -> float:
    """NaN for whatever needs a closer look."""
    if isinstance(value, float):
        return value
    if (isinstance(value, int) and -(1 << 62) < value < 1 << 62) or type(value) in _OTHER_NUMBERS:
        number: Any = value
        return float(number)
    return float("nan")


def _weight(value: object) -> float:
    if value is _ONE:
        return 1.0
    weight = _number(value)
    return weight if 0.0 <= weight <= _HEAVIEST else _UNUSUAL


def _code(codes: dict[object, int], value: object) -> i64:
    try:
        return codes.get(value, -1)
    except Exception:  # something that cannot be hashed or compared
        return -1


@mypyc_attr(allow_interpreted_subclasses=True)
class Live:
    """`_rows` and `_columns` have each known value's part of a key."""

    _log: Log
    _rows: dict[object, int]
    _columns: dict[object, int]

    def _add_checked(self, y_true: object, guess: object, w: object, t: object) -> None:
        raise NotImplementedError


@mypyc_attr(allow_interpreted_subclasses=True)
class LiveMatrix(Live):
    _margins: Margins | None
    _held: HeldCells | None
    _lock: Any
    _route: Any  # whose `pairs` count integers by value
    _running: Any
    _classes: Any
    _moment: Any  # checks and reads an event's time
    _open_to: object  # the type of which any value may be a class

    def update(self, y_true: object, y_pred: object, w: object = 1, t: object = None) -> None:
        """Count one event of weight `w`. Under decay by time, `t` is when it happened."""
        if not _logged_pair(self, y_true, y_pred, w, t):
            with self._lock:
                _meet(self, y_true, y_pred)
                log, key, weight = self._log, key_of(self, y_true, y_pred), _weight(w)
                is_usual = key >= 0 and weight >= 0.0 and log.used < log.room
                if is_usual and log.add(key, weight, self._moment(t), 0.0):
                    return
            self._add_checked(y_true, y_pred, w, t)

    def update_many(
        self, y_true: object, y_pred: object, w: object = None, t: object = None
    ) -> None:
        """Count a batch: lists, NumPy, Arrow, pandas or Polars. If it is refused, none counts."""
        if type(y_true) is not _ARRAY or type(y_pred) is not _ARRAY:
            plain = _plain_converter(type(y_true))
            y_pred = plain(y_pred) if type(y_pred) is type(y_true) else _plain_column(y_pred)
            y_true, w = plain(y_true), w if w is None else _plain_column(w)
        if t is None and _are_countable(y_true, y_pred, w):
            with self._lock:
                pairs = self._route.pairs
                if pairs is not None and not (self._log.used and pairs.keeps_order):
                    margins = begun(self)
                    if pairs.add(y_true, y_pred, w):
                        if margins is not None:
                            self._running.follow_values(margins, pairs, y_true, y_pred, w)
                        return
        self._add_many(y_true, y_pred, w, t)

    def revert(self, y_true: object, y_pred: object, w: object = 1) -> None:
        """Take back one event, with the weight that it was counted with."""
        key, weight = key_of(self, y_true, y_pred), _weight(w)
        if not (IS_ATOMIC and key >= 0 and weight >= 0.0 and take(self, key, weight)):
            self._revert_checked(y_true, y_pred, w)

    def metric(
        self,
        name: object,
        label: object = None,
        average: object = "binary",
        beta: object = None,
        zero_division: object = None,
        labels: object = None,
    ) -> Any:
        """Any metric by name, such as "accuracy" or "macro_f1", whose classes `labels` chooses."""
        if beta is not None:
            return self._answer(name, label, average, beta, zero_division, labels)
        return _read(self, name, label, average, zero_division, labels)

    def accuracy(self, zero_division: object = None) -> Any:
        """Share of events predicted correctly."""
        return _accuracy(self, zero_division)

    def precision(
        self,
        label: object = None,
        average: object = "binary",
        zero_division: object = None,
        labels: object = None,
    ) -> Any:
        """TP / (TP + FP), for the positive class, for `label`, or averaged over `labels` or all."""
        return _read(self, "precision", label, average, zero_division, labels)

    def recall(
        self,
        label: object = None,
        average: object = "binary",
        zero_division: object = None,
        labels: object = None,
    ) -> Any:
        """TP / (TP + FN), for the positive class, for `label`, or averaged over `labels` or all."""
        return _read(self, "recall", label, average, zero_division, labels)

    def f1(
        self,
        label: object = None,
        average: object = "binary",
        zero_division: object = None,
        labels: object = None,
    ) -> Any:
        """2 TP / (2 TP + FP + FN), for the positive class, for `label`, or averaged."""
        return _read(self, "f1", label, average, zero_division, labels)

    def _add_many(self, y_true: Any, y_pred: Any, w: Any, t: Any) -> None:
        raise NotImplementedError

    def _revert_checked(self, y_true: object, y_pred: object, w: object) -> None:
        raise NotImplementedError

    def _answer(
        self,
        name: Any,
        label: Any,
        average: Any,
        beta: Any,
        zero_division: Any,
        labels: Any,
    ) -> Any:
        raise NotImplementedError


# A call of a method would go through Python, since a subclass may have replaced it.


def key_of(self: LiveMatrix, y_true: object, y_pred: object) -> i64:
    """Negative unless both are known."""
    return _code(self._rows, y_true) | _code(self._columns, y_pred)


def _logged_pair(self: LiveMatrix, y_true: object, y_pred: object, w: object, t: object) -> bool:
    log, key, weight = self._log, key_of(self, y_true, y_pred), _weight(w)
    is_usual = t is None and key >= 0 and weight >= 0.0 and not log.is_timed
    return is_usual and log.add(key, weight, 0, 0.0)


def _meet(self: LiveMatrix, *values: object) -> None:
    """One more class like the others needs no more checks, and without events never shows.

    Hold the lock.
    """
    for value in values:
        if type(value) is not self._open_to or value in self._rows:
            continue
        try:
            code: int = self._classes.code(_as_label(value))
        except ValueError:
            continue
        margins = begun(self)
        if margins is not None:
            margins.reserve(code + 1)
            margins.end()
        self._rows[value], self._columns[value] = code << BITS, code


def begun(self: LiveMatrix) -> Margins | None:
    """The margins, if they are current. They stay out of use until their `end`."""
    margins = self._margins
    if margins is not None and not margins.begin():
        margins = self._margins = None
    return margins


def _are_countable(true: Any, predicted: Any, weights: Any) -> bool:
    """Whether these are arrays of one length that the kernels for integers take as they are."""
    if not (_is_column(true, _COUNTABLE) and _is_column(predicted, _COUNTABLE)):
        return False
    is_weighable = weights is None or (
        _is_column(weights, _WEIGHABLE) and len(weights) == len(true)
    )
    return is_weighable and len(true) == len(predicted)


def _is_column(values: Any, dtypes: set[object]) -> bool:
    return type(values) is _ARRAY and values.ndim == 1 and values.dtype in dtypes


def take(self: LiveMatrix, key: i64, weight: float) -> bool:
    """Take an event back from the held cells, if it is there. Unless IS_ATOMIC, hold the lock."""
    held = self._held
    if held is None or not held.take(key, weight):
        return False
    margins = begun(self)
    if margins is not None:
        margins.remove(key, weight)
        margins.end()
    return True


def memo(self: LiveMatrix) -> Any:
    """What was left with the margins, if no event has come or gone since."""
    margins = self._margins
    if margins is None or not margins.is_current or margins.position != margins.log.used:
        return None
    return margins.memo if margins.memo_changes == margins.changes else None


def log_all(self: LiveMatrix, y_true: list[object], y_pred: list[object]) -> bool:
    """A short batch of plain values, or nothing. Hold the lock."""
    keys = vec[i64]([0] * len(y_true))
    for at in range(len(y_true)):
        true, predicted = y_true[at], y_pred[at]
        key = key_of(self, true, predicted)
        if key < 0:
            _meet(self, true, predicted)
            key = key_of(self, true, predicted)
        if key < 0:
            return False
        keys[at] = key
    return not self._log.is_timed and self._log.add_all(keys, 1.0, 0, _NO_NUMBERS)


def _accuracy(self: LiveMatrix, zero_division: object) -> object:
    margins = self._margins
    if margins is not None and zero_division is None and margins.begin():
        value = margins.accuracy()
        margins.end()
        return value
    return self._answer("accuracy", None, _BINARY, None, zero_division, None)


def _read(
    self: LiveMatrix,
    name: object,
    label: object,
    average: object,
    zero_division: object,
    labels: object,
) -> object:
    margins = self._margins
    if margins is not None and labels is None and margins.begin():
        value = answer(margins, name, label, average, zero_division)
        margins.end()
        if value is not None:
            return value
    return self._answer(name, label, average, None, zero_division, labels)


def answer(
    margins: Margins, name: object, label: object, average: object, zero_division: object
) -> object:
    """None unless the margins know this question and can be exact. Call `begin` first."""
    ratio = margins.latest
    if (
        ratio is None
        or ratio.name is not name
        or ratio.label is not label
        or ratio.average is not average
        or ratio.zero_division is not zero_division
    ):
        try:
            ratio = margins.latest = margins.questions.get((name, label, average, zero_division))
        except Exception:  # something that cannot be hashed or compared
            return None
        if ratio is None:
            return None
        ratio.name, ratio.label = name, label
        ratio.average, ratio.zero_division = average, zero_division
    if margins.is_weighted and (ratio.uses_tn or ratio.is_count):
        return None  # subtracting from the total would leave residue
    value = ratio.of(margins)
    return int(value) if ratio.is_count else value


@final
class Reader:
    """One metric of one matrix, for a caller that wants `undefined` in the place of NaN."""

    def __init__(
        self, matrix: LiveMatrix, name: str, zero_division: object, undefined: object
    ) -> None:
        self._matrix, self._name = matrix, name
        self._zero_division, self._undefined = zero_division, undefined
        self._is_accuracy = name == "accuracy"

    def get(self) -> object:
        if self._is_accuracy:
            value = _accuracy(self._matrix, self._zero_division)
        else:
            value = _read(self._matrix, self._name, None, _BINARY, self._zero_division, None)
        return self._undefined if isinstance(value, float) and value != value else value


@mypyc_attr(allow_interpreted_subclasses=True)
class LiveScores(Live):
    _low: float
    _high: float

    def update(self, y_true: object, y_score: object, w: object = 1, t: object = None) -> None:
        """Count one event of weight `w`. Under decay by time, `t` is when it happened."""
        log, weight, score = self._log, _weight(w), _number(y_score)
        row = _code(self._rows, y_true)
        is_usual = t is None and weight >= 0.0 and row >= 0 and self._low <= score <= self._high
        if not (is_usual and log.add(row, weight, 0, score)):
            self._add_checked(y_true, y_score, w, t)


@mypyc_attr(allow_interpreted_subclasses=True)
class LiveSets(Live):
    """`_columns` are those of whole events, by their packed tp, fp and fn."""

    def update(self, y_true: object, y_pred: object, w: object = 1, t: object = None) -> None:
        """Count one event. Each side is a set or a list of labels, or {label: bool}."""
        if not (IS_ATOMIC and t is None and _logged_sets(self, y_true, y_pred, _weight(w))):
            self._add_checked(y_true, y_pred, w, t)


def _logged_sets(self: LiveSets, true: object, predicted: object, weight: float) -> bool:
    if not (isinstance(true, set) and isinstance(predicted, set) and weight >= 0.0):
        return False
    keys = vec[i64]()
    for label in true:
        keys = append(keys, _code(self._rows, label) | (TP if label in predicted else FN))
    for label in predicted:
        if label not in true:
            keys = append(keys, _code(self._rows, label) | FP)
    fp, fn = len(keys) - len(true), len(keys) - len(predicted)
    keys = append(keys, _code(self._columns, ((len(true) - fn) << BITS | fp) << BITS | fn))
    return all(key >= 0 for key in keys) and self._log.add_all(keys, weight, 0, _NO_NUMBERS)


@mypyc_attr(allow_interpreted_subclasses=True)
class LiveProbabilities(Live):
    _classes: list[object]

    def update(self, y_true: object, y_proba: object, w: object = 1, t: object = None) -> None:
        """Count one event: its probabilities in the order of `labels`, or mapped from them."""
        row, weight = _code(self._rows, y_true), _weight(w)
        if IS_ATOMIC and t is None and weight >= 0.0 and row >= 0:
            chances = distribution(y_proba, self._classes)
            if len(chances) and self._log.add_all(vec[i64]([row]), weight, 0, chances):
                return
        self._add_checked(y_true, y_proba, w, t)


def distribution(given: object, classes: list[object]) -> vec[float]:
    """A probability for each class, or none at all if they need a closer look."""
    if type(given) is _ARRAY:
        array: Any = given
        given = array.tolist() if array.dtype.kind == "f" else None
    values: list[object] = []
    if isinstance(given, list):
        values = given
    elif isinstance(given, dict) and len(given) == len(classes):
        values = [given.get(label) for label in classes]
    if len(values) != len(classes):
        return _NO_NUMBERS
    chances, total = vec[float]([0.0] * len(values)), 0.0
    for at in range(len(values)):
        chances[at] = number = _number(values[at])
        if not 0.0 <= number <= 1.0:
            return _NO_NUMBERS
        total += number
    return chances if abs(total - 1.0) < _SURELY_A_DISTRIBUTION else _NO_NUMBERS


@final
class Field:
    """A name or a dotted path, found quickly where the records are dicts."""

    def __init__(self, name: str) -> None:
        head, _, rest = name.partition(".")
        self._name, self._head, self._rest = str(name), head, Field(rest) if rest else None

    def meet(self, event: object) -> None:
        """Take the event's own keys: a dict finds the very object sooner than an equal one."""
        for key in event if isinstance(event, dict) else ():
            if type(key) is str and key == self._name:
                self._name = key
            elif type(key) is str and key == self._head and self._rest is not None:
                self._head = key
                self._rest.meet(tables.field(event, key))

    def of(self, event: object) -> object:
        """None if it is absent."""
        value = self._plainly(event)
        if value is _ABSENT:
            value = tables.field(event, self._name)
            return None if value is tables.ABSENT else value
        return value

    def _plainly(self, event: object) -> object:
        if not isinstance(event, dict):
            return _ABSENT
        value, rest = event.get(self._name, _ABSENT), self._rest
        if value is not _ABSENT or rest is None:
            return value
        return rest._plainly(event.get(self._head))


@mypyc_attr(allow_interpreted_subclasses=True)
class LiveMonitor(Live):
    """`_slices` has a level of dicts for each slice column, and then the slice's part of a key."""

    _true: Field
    _guess: Field | None  # the predicted class
    _number: Field | None  # the score or confidence
    _marks: list[Field]
    _time: Field | None
    _weight: Field | None
    _by: list[Field]
    _slices: object
    _read_time: Callable[[object], int | None]
    _reads_iso: bool
    _is_utc: bool  # what has no zone
    # Epoch times between these plainly count in units of so many microseconds.
    _earliest: int
    _latest: int
    _unit: i64
    # Scores between these need no check. For any other prediction, none lies between them.
    _low: float
    _high: float

    def update(self, event: Mapping[str, object]) -> None:
        """Count one event: a mapping of column names to values."""
        if not _logged(self, event):
            self._add_event(event)

    def _add_event(self, event: Mapping[str, object]) -> None:
        raise NotImplementedError


def is_unmarked(value: object) -> bool:
    return value is None or value is False


def _logged(self: LiveMonitor, event: object) -> bool:
    log, key = self._log, _code(self._rows, self._true.of(event))
    if key < 0:
        return False
    score = 0.0
    if self._number is not None:
        score = _number(self._number.of(event))
        key |= 0 if self._low <= score <= self._high else -1
    if self._guess is not None:
        key |= _code(self._columns, self._guess.of(event))
    for field in self._marks:
        if not is_unmarked(field.of(event)):
            return False
    time: i64 = 0
    try:
        node: Any = self._slices
        for field in self._by:
            level: dict[object, object] = node
            node = level[field.of(event)]
        part: i64 = node
        key |= part
        if self._time is not None:
            time = _time(self, self._time.of(event))
    except (KeyError, TypeError, ValueError):
        return False
    weight = 1.0 if self._weight is None else _weight(self._weight.of(event))
    return key >= 0 and weight >= 0.0 and time != UNREAD and log.add(key, weight, time, score)


def _time(self: LiveMonitor, given: object) -> i64:
    if isinstance(given, int) and self._earliest < given < self._latest:
        ticks: i64 = given
        return ticks * self._unit
    if IS_ATOMIC and self._reads_iso and isinstance(given, str):
        time = plain_iso(given, self._is_utc)
        if time != UNREAD:
            return time
    read = self._read_time(given)
    return UNREAD if read is None else read
