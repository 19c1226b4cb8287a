"""Each class's tp, fp and fn kept current, so that a read costs only the events since the last."""

from __future__ import annotations

import math
from typing import Final, final

from librt.vecs import extend, vec
from mypy_extensions import i64

from .log import BITS, MASK, Log, floats, integers

TP: Final = 0
FP: Final = 1
FN: Final = 2
# The totals of right and of wrong events come first, and then three places for each class.
_RIGHT: Final = 0
_WRONG: Final = 1
FIRST: Final = 2
FAINT: Final = 1e-100  # under decay, a lighter class may soon be gone
_RESIDUE: Final = 2.0**-14  # rounding could show in a sum below this share of what left it
_MOST_REMOVALS: Final = 1 << 20
_REMEMBERED: Final = 32  # cells that changed; a power of two


@final
class Margins:
    """Follows a log. It stops being current whenever it could not be exact, and is then replaced.

    It is not current while it works either, which keeps other threads out where there is no lock.
    """

    def __init__(self, log: Log, events: object, amounts: object, is_weighted: bool) -> None:
        self.log, self.is_weighted = log, is_weighted
        self.events, self.amounts = integers(events), floats(amounts)
        self.position: i64 = 0  # how much of the log is in the sums
        self.is_current = self._is_exact = True
        self.changes: i64 = 0
        self.changed = vec[i64]([0] * _REMEMBERED)
        self.unaveraged = vec[i64]()
        self.questions: dict[object, Ratio] = {}  # by their arguments
        self.latest: Ratio | None = None
        self.memo: object = None  # what a reader has worked out, until the next change
        self.memo_changes: i64 = -1
        self.unread: i64 = 0  # events of batches since the last read
        self._removals: i64 = 0
        self._heaviest = 0.0
        # Under Last: the events that still fit, and the oldest of those before the log.
        self._room: i64 = 1 << 62
        self._oldest = log
        self.is_decayed = False
        # Under Decay: when weights are 1, the moments that keep that so, and the log's first.
        self._half_life = 0.0
        self._landmark: i64 = 0
        self._earliest: i64 = 0
        self._end: i64 = 0

    def keep_last(self, room: i64, keys: object, weights: object) -> None:
        oldest = Log(0, 0, False)
        oldest.keys, oldest.weights = integers(keys), floats(weights)
        self._room, self._oldest, oldest.used = room, oldest, len(oldest.keys)

    def leave_out_of_averages(self, codes: list[int]) -> None:
        if len(codes) != len(self.unaveraged):
            self.unaveraged, self.questions, self.latest = integers(codes), {}, None

    def decay(self, half_life: float, landmark: i64, earliest: i64, end: i64) -> None:
        self._half_life, self._landmark = half_life, landmark
        self._earliest, self._end = earliest, end

    def reserve(self, classes: i64) -> None:
        """Call before a new class comes to the log. It may change which class is positive."""
        more = FIRST + 3 * classes - len(self.events)
        if more > 0:
            self.questions = {
                key: ratio for key, ratio in self.questions.items() if ratio.is_average
            }
            self.latest = None
            self.events = extend(self.events, vec[i64]([0] * more))
            self.amounts = extend(self.amounts, vec[float]([0.0] * more))

    def move_to(self, log: Log) -> bool:
        """Go on in the successor of a closed log, if they are current. Only without a window."""
        unread = self.unread
        if not self.begin():
            return False
        self.log, self.position = log, 0
        self.end()
        self.unread = unread
        return True

    def begin(self) -> bool:
        """Catch up with the log. Unless this fails, the margins are the caller's until `end`."""
        if not self.is_current:
            return False
        self.is_current = False
        log = self.log
        self.is_weighted |= log.is_weighted
        while self.position < log.used:
            place = self.position
            weight = log.weights[place]
            if self._half_life:
                weight *= self._boost(log.times[place] if log.is_timed else self._earliest + place)
                self._is_exact &= weight >= FAINT
            self._add(log.keys[place], 1, weight)
            if place >= self._room:
                leaving, source = place - self._room, self._oldest
                if leaving >= source.used:
                    leaving, source = leaving - source.used, log
                self.remove(source.keys[leaving], source.weights[leaving])
            self.position = place + 1
        return self._is_exact

    def end(self) -> None:
        self.is_current, self.unread = self._is_exact, 0

    def _boost(self, moment: i64) -> float:
        if not self._earliest <= moment < self._end:
            return 0.0
        return math.pow(2.0, float(moment - self._landmark) / self._half_life)

    def _add(self, key: i64, step: i64, weight: float) -> None:
        _count(self.events, self.amounts, key >> BITS, key & MASK, step, weight)
        self.changed[self.changes & (_REMEMBERED - 1)] = key
        self.changes += 1

    def remove(self, key: i64, weight: float) -> None:
        self._add(key, -1, -weight)
        if self.is_weighted:
            self._heaviest = weight if weight > self._heaviest else self._heaviest
            self._removals += 1
            self._is_exact &= self._removals < _MOST_REMOVALS
            true, predicted = FIRST + 3 * (key >> BITS), FIRST + 3 * (key & MASK)
            miss: i64 = true != predicted
            self._check_residue(true + miss * FN)
            self._check_residue(predicted + miss * FP)
            self._check_residue(miss * _WRONG)

    def _check_residue(self, place: i64) -> None:
        if not self.events[place]:
            self.amounts[place] = 0.0
        elif self.amounts[place] < self._heaviest * _RESIDUE:
            self._is_exact = False

    def add_many(
        self, true: object, predicted: object, w: object, by_value: object, low: i64
    ) -> None:
        """A batch that went past the log: its codes, or values whose codes are from `low` up.

        This ends the margins.
        """
        rows, columns = integers(true), integers(predicted)
        weights = vec[float]() if w is None else floats(w)
        codes = vec[i64]() if by_value is None else integers(by_value)
        events, amounts, changed, changes = self.events, self.amounts, self.changed, self.changes
        for at in range(len(rows)):
            row, column = rows[at], columns[at]
            if len(codes):
                row, column = codes[row - low], codes[column - low]
            _count(events, amounts, row, column, 1, weights[at] if len(weights) else 1.0)
            changed[(changes + at) & (_REMEMBERED - 1)] = row << BITS | column
        self.is_weighted |= len(weights) > 0
        self.changes += len(rows)
        self.is_current, self.unread = self._is_exact, self.unread + len(rows)

    def accuracy(self) -> float:
        right = self.amounts[_RIGHT]
        total = right + self.amounts[_WRONG]
        return right / total if total else math.nan

    def size(self) -> i64:
        return self.events[_RIGHT] + self.events[_WRONG]

    def total(self) -> float:
        return self.amounts[_RIGHT] + self.amounts[_WRONG]

    def of(self, code: i64) -> tuple[float, float, float]:
        place = FIRST + 3 * code
        return self.amounts[place + TP], self.amounts[place + FP], self.amounts[place + FN]

    def has(self, code: i64) -> bool:
        place = FIRST + 3 * code
        return self.events[place + TP] + self.events[place + FP] + self.events[place + FN] > 0


def _count(
    events: vec[i64], amounts: vec[float], row: i64, column: i64, step: i64, weight: float
) -> None:
    """Without a branch, since nothing foretells a miss. TP and _RIGHT are 0."""
    miss: i64 = row != column
    true, predicted = FIRST + 3 * row + miss * FN, FIRST + 3 * column + FP
    events[true] += step
    amounts[true] += weight
    events[predicted] += miss * step
    amounts[predicted] += float(miss) * weight
    events[miss] += step
    amounts[miss] += weight


@final
class _Sum:
    """With the rounding of each step kept apart, so that the order of the terms cannot show."""

    def __init__(self) -> None:
        self.high = self.low = self.peak = 0.0

    def replace(self, old: float, new: float) -> None:
        if old != new:
            self._add(-old)
            self._add(new)
            self.peak = self.high if self.high > self.peak else self.peak

    def _add(self, term: float) -> None:
        high = self.high + term
        part = high - self.high
        self.low += (self.high - (high - part)) + (term - part)
        self.high = high

    def is_doubtful(self) -> bool:
        return self.high < self.peak * _RESIDUE


@final
class Ratio:
    """A metric that is, for each class, one weighed sum of tp, fp, fn and tn over another.

    `terms` has the weights of the top and then of the bottom. It is of the class `code`, or else
    an `average`, in which a class whose ratio is 0/0 has the value `fill`, or if NaN no part.
    """

    def __init__(
        self, terms: list[float], average: str, code: i64, undefined: float, fill: float
    ) -> None:
        self._top_terms = terms[0], terms[1], terms[2], terms[3]
        self._bottom_terms = terms[4], terms[5], terms[6], terms[7]
        self._code, self._undefined, self._fill = code, undefined, fill
        self.is_average, self._is_pooled = average != "", average == "micro"
        self._is_by_support = average == "weighted"
        self.uses_tn = terms[3] != 0.0 or terms[7] != 0.0
        self.is_count = False
        self._parts = vec[float]()  # each class's of the top and the bottom
        self._top, self._bottom = _Sum(), _Sum()
        # The arguments that last asked for it. Identity is quicker to test than equality.
        self.name: object = None
        self.label: object = None
        self.average: object = None
        self.zero_division: object = None
        self._changes: i64 = -1  # of the margins, as of the parts

    def of(self, margins: Margins) -> float:
        if not self.is_average:
            tp, fp, fn = margins.of(self._code) if self._code >= 0 else (0.0, 0.0, 0.0)
            top, bottom = self._of_class(margins, tp, fp, fn)
            return top if self.is_count else top / bottom if bottom else self._undefined
        classes = (len(margins.events) - FIRST) // 3
        if len(self._parts) < 2 * classes:
            self._parts = extend(self._parts, vec[float]([0.0] * (2 * classes - len(self._parts))))
        is_near = 0 <= self._changes >= margins.changes - _REMEMBERED and not self.uses_tn
        if is_near:
            for change in range(self._changes, margins.changes):
                key = margins.changed[change & (_REMEMBERED - 1)]
                self._renew(margins, key >> BITS)
                if key >> BITS != key & MASK:
                    self._renew(margins, key & MASK)
        if not is_near or self._top.is_doubtful() or self._bottom.is_doubtful():
            self._top, self._bottom = _Sum(), _Sum()
            for code in range(classes):
                self._parts[2 * code] = self._parts[2 * code + 1] = 0.0
                self._renew(margins, code)
        self._changes = margins.changes
        bottom = self._bottom.high + self._bottom.low
        return (self._top.high + self._top.low) / bottom if bottom else self._undefined

    def _of_class(self, margins: Margins, tp: float, fp: float, fn: float) -> tuple[float, float]:
        tn = margins.total() - tp - fp - fn if self.uses_tn else 0.0
        top, bottom = self._top_terms, self._bottom_terms
        return (
            top[0] * tp + top[2] * fn + top[1] * fp + top[3] * tn,
            bottom[0] * tp + bottom[2] * fn + bottom[1] * fp + bottom[3] * tn,
        )

    def _part(self, margins: Margins, code: i64) -> tuple[float, float]:
        tp, fp, fn = margins.of(code)
        # A class whose events weigh nothing still occurs, unless they have faded.
        occurs = tp + fp + fn > 0.0 or (
            margins.is_weighted and not margins.is_decayed and margins.has(code)
        )
        if not occurs or (len(margins.unaveraged) > 0 and code in margins.unaveraged):
            return 0.0, 0.0
        top, bottom = self._of_class(margins, tp, fp, fn)
        if self._is_pooled:
            return top, bottom
        value = top / bottom if bottom else self._fill
        share = tp + fn if self._is_by_support else 1.0
        return (value * share, share) if value == value else (0.0, 0.0)

    def _renew(self, margins: Margins, code: i64) -> None:
        top, bottom = self._part(margins, code)
        self._top.replace(self._parts[2 * code], top)
        self._bottom.replace(self._parts[2 * code + 1], bottom)
        self._parts[2 * code], self._parts[2 * code + 1] = top, bottom
