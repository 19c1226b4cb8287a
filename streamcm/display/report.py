"""An accumulator or a snapshot as text: its `repr`, and the full report."""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from streamcm.arrays import Array
from streamcm.display.text import (
    LONGEST_NAME,
    aligned,
    amount_text,
    class_names,
    counted,
    label_text,
    metric_text,
    short_names,
    tally_line,
    visible,
    width,
)
from streamcm.errors import InputError, shown
from streamcm.metrics.catalog import SCORE_METRICS, SET_METRICS
from streamcm.metrics.margins import one_against_rest
from streamcm.metrics.question import AVERAGES, ask
from streamcm.query.whole import Whole

if TYPE_CHECKING:
    from streamcm.accumulators.matrix_reads import MatrixReads
    from streamcm.accumulators.multilabel import MultilabelReads
    from streamcm.accumulators.probabilities import ProbabilityReads
    from streamcm.accumulators.score_reads import ScoreReads

    Reads = MatrixReads | ScoreReads | ProbabilityReads | MultilabelReads

_MOST_IN_REPR, _MOST_IN_GRID, _MOST_LISTED, _WORST = 10, 30, 50, 10
_WIDEST_GRID = 100
_CLASS_METRICS = ("precision", "recall", "f1")
_MATRIX_METRICS = ("accuracy", "error_rate", "balanced_accuracy", "mcc", "kappa")
_BINARY_METRICS = (*_CLASS_METRICS, "specificity", "npv", "type_i_error", "type_ii_error")
_SCORES_IN_REPR = ("roc_auc", "average_precision", "log_loss")
_AT_THRESHOLD = ("precision", "recall", "fpr", "f1")
_THRESHOLDS = {"probability": (0.1, 0.25, 0.5, 0.75, 0.9), "logit": (-2.0, -1.0, 0.0, 1.0, 2.0)}
_MOST_DECLARED = 20


class Listing(NamedTuple):
    """A small table of text, whose first `names` columns are not numbers."""

    title: str
    header: list[str]
    rows: list[list[str]]
    names: int = 1

    def text(self) -> str:
        if not self.rows:
            return ""
        rows = [self.header, *self.rows] if self.header else self.rows
        lines = aligned(list(zip(*rows, strict=True)), self.names).split("\n")
        return "\n".join([self.title, *(f"  {line}".rstrip() for line in lines)])


def left_out(frozen: Reads) -> str:
    """The tally's sentence, or nothing if every event counts."""
    tally = frozen.tally
    return tally_line(tally) if tally["received"] != tally["counted"] else ""


def _headline(state: Reads, facts: Sequence[str]) -> str:
    """Unlike its snapshot, `state` knows the name of its class."""
    return f"{type(state).__name__.replace('Threshold', '')}: {', '.join(filter(None, facts))}"


def _weight(frozen: Reads) -> str:
    return f"total weight {amount_text(frozen.total_weight)}" if frozen.weighted else ""


def _window(state: Reads) -> str:
    return "" if state.window is None else f"window {state.window!r}"


def _in_a_line(frozen: Reads, names: Sequence[str]) -> str:
    return ", ".join(f"{name} {metric_text(frozen.metric(name))}" for name in names)


def _values(frozen: Reads, names: Sequence[str], digits: int) -> list[str]:
    return [metric_text(frozen.metric(name), digits) for name in names]


def _named_values(frozen: Reads, names: Sequence[str], digits: int) -> list[list[str]]:
    return [[name, metric_text(frozen.metric(name), digits)] for name in names]


def _check_digits(digits: int) -> None:
    if isinstance(digits, bool) or not isinstance(digits, Integral) or not 0 <= digits <= 17:
        raise InputError(f"digits must be a whole number from 0 to 17, not {shown(digits)}")


# Confusion matrices.


def matrix_of(frozen: Any) -> MatrixReads | None:
    """A snapshot's matrix, if it has one predicted class an event."""
    settings = frozen.settings
    if settings.probabilities:
        return frozen.predictions()  # type: ignore[no-any-return]
    if settings.score:
        return None if settings.threshold is None else frozen.at(settings.threshold)
    return None if settings.multilabel else frozen


def positive_class(state: Any) -> object:
    """That of an accumulator or a snapshot, if its kind has one."""
    return None if state.settings.probabilities or state.settings.multilabel else state.positive


def matrix_repr(matrix: MatrixReads) -> str:
    """A few lines at any number of classes."""
    frozen = matrix.snapshot()
    lines = [matrix_headline(matrix, frozen)]
    if frozen.n:
        is_small = len(frozen.labels) <= _MOST_IN_REPR
        lines += [
            _grid(frozen) if is_small else confused_pairs(frozen, 3).text(),
            metrics_line(frozen),
        ]
    return "\n".join(filter(None, [*lines, left_out(frozen)]))


def matrix_report(matrix: MatrixReads, digits: int) -> str:
    """Everything about a few classes; about many, the worst classes and pairs."""
    _check_digits(digits)
    frozen = matrix.snapshot()
    sections = [matrix_headline(matrix, frozen), left_out(frozen)]
    if frozen.n:
        is_small = len(frozen.labels) <= _MOST_IN_GRID
        sections += [
            _grid(frozen) if is_small else "",
            _classes(frozen, digits).text(),
            "" if frozen.positive is None else _binary(frozen, digits).text(),
            Listing("Whole matrix", [], _named_values(frozen, _MATRIX_METRICS, digits)).text(),
            confused_pairs(frozen, 5 if is_small else 10).text(),
        ]
    return "\n\n".join(filter(None, sections))


def matrix_headline(matrix: MatrixReads, frozen: MatrixReads) -> str:
    events, classes = counted(frozen.n, "event"), counted(len(frozen.labels), "class", "classes")
    unanswered = f"{frozen.unanswered:,} unanswered" if frozen.unanswered else ""
    return _headline(matrix, [events, unanswered, _weight(frozen), classes, _window(matrix)])


def metrics_line(frozen: MatrixReads) -> str:
    binary = frozen.positive is not None
    try:
        line = _in_a_line(frozen, ("accuracy", *(_CLASS_METRICS if binary else ["macro_f1"])))
    except InputError as error:  # a repr must not fail
        return visible(str(error))
    return f"{line} (positive: {label_text(frozen.positive)})" if binary else line


def confused_pairs(frozen: MatrixReads, most: int) -> Listing:
    pairs = frozen.most_confused(most)
    labels = list(dict.fromkeys(label for pair in pairs for label in pair[:2]))
    names = dict(zip(labels, class_names(labels, LONGEST_NAME), strict=True))
    header = ["true", "predicted", "weight" if frozen.weighted else "count"]
    rows = [[names[true], names[pred], amount_text(amount)] for true, pred, amount in pairs]
    return Listing("Most confused", header, rows, names=2)


def _grid(frozen: MatrixReads) -> str:
    whole = Whole.of(frozen).matrix
    labels, matrix = whole.columns, whole.grid()
    names = class_names(labels, LONGEST_NAME)
    columns = [list(map(amount_text, column)) for column in matrix.T.tolist()]

    def drawn(row_names: list[str], column_names: list[str]) -> str:
        headed = [[name, *cells] for name, cells in zip(column_names, columns, strict=True)]
        return aligned([["true \\ predicted", *row_names[: len(matrix)]], *headed])

    named = drawn(names, names)
    numbers = [f"[{place}]" for place in range(1, len(names) + 1)]
    numbered = drawn(
        [f"{n} {name}" for n, name in zip(numbers, names, strict=True)],
        numbers[: len(matrix)] + names[len(matrix) :],
    )
    fits = width(named.partition("\n")[0]) <= max(_WIDEST_GRID, numbered.index("\n"))
    return named if fits else numbered


def _classes(frozen: MatrixReads, digits: int) -> Listing:
    whole = Whole.of(frozen)
    labels, margins = whole.matrix.labels, whole.matrix.margins_of()
    title, places = "Each class", list(range(len(labels)))
    if len(labels) > _MOST_LISTED:
        place_of = dict(zip(labels, places, strict=True))
        places = [place_of[worst.label] for worst in frozen.worst_classes(_WORST)]
        title = f"The worst {len(places)} of {len(labels):,} classes, by f1"
    names = class_names([labels[place] for place in places], LONGEST_NAME)
    values = [
        whole.unless_open(m, margins.each_class(ask(m)))[places].tolist() for m in _CLASS_METRICS
    ]
    supports = (margins.tp + margins.fn)[places].tolist()
    rows = [
        [name, *(metric_text(value, digits) for value in own), amount_text(support)]
        for name, support, *own in zip(names, supports, *values, strict=True)
    ]
    rows.append([""] * 5)
    total = amount_text(frozen.total_weight if frozen.weighted else frozen.n)
    for average in AVERAGES:
        means = _values(frozen, [f"{average}_{m}" for m in _CLASS_METRICS], digits)
        rows.append([f"{average} average", *means, total])
    return Listing(title, ["class", *_CLASS_METRICS, "support"], rows)


def _binary(frozen: MatrixReads, digits: int) -> Listing:
    rows = [[name, amount_text(frozen.metric(name))] for name in ("tp", "fp", "fn", "tn")]
    rows += _named_values(frozen, _BINARY_METRICS, digits)
    return Listing(f"Positive class: {label_text(frozen.positive)}", [], rows)


# Scores.


def score_repr(scores: ScoreReads) -> str:
    frozen = scores.snapshot()
    lines = [_score_headline(scores, frozen)]
    try:
        lines += [_in_a_line(frozen, _SCORES_IN_REPR)] if frozen.n else []
        if frozen.n and frozen.threshold is not None:
            lines.append(f"at {frozen.threshold!r}: {_in_a_line(frozen, _AT_THRESHOLD)}")
    except InputError as error:  # a repr must not fail
        lines.append(visible(str(error)))
    return "\n".join(filter(None, [*lines, left_out(frozen)]))


def score_report(scores: ScoreReads, digits: int) -> str:
    _check_digits(digits)
    frozen = scores.snapshot()
    sections = [_score_headline(scores, frozen), left_out(frozen)]
    if frozen.n:
        names = list(SCORE_METRICS)
        sections.append(aligned([names, _values(frozen, names, digits)]))
        if not math.isnan(bound := frozen.roc_auc_bound()):
            bound = math.ceil(bound * 1e6) / 1e6
            sections[-1] += f"\nBinning moves roc_auc by at most {bound:.6f}."
        sections.append(_thresholds(frozen, digits))
        if frozen.threshold is not None:
            sections.append(frozen.at(frozen.threshold).report(digits))
    return "\n\n".join(filter(None, sections))


def _score_headline(scores: ScoreReads, frozen: ScoreReads) -> str:
    events, positive = counted(frozen.n, "event"), f"positive class {label_text(frozen.positive)}"
    facts = events, _weight(frozen), positive, f"{frozen.scale} scale", _window(scores)
    return _headline(scores, facts)


def _thresholds(frozen: ScoreReads, digits: int) -> str:
    declared = frozen.settings.thresholds[:_MOST_DECLARED]
    notes = dict.fromkeys([*_THRESHOLDS[frozen.scale], *declared], "")
    if not (
        Whole.of(frozen).leaves_open("roc_auc") or math.isnan(best := frozen.best_threshold("f1"))
    ):
        notes[best] = " (best f1)"
    rows = [["threshold", "flagged", *_AT_THRESHOLD]]
    for threshold in sorted(notes):
        matrix = frozen.at(threshold)
        values = _values(matrix, _AT_THRESHOLD, digits)
        flagged = amount_text(matrix.tp() + matrix.fp())
        rows.append([f"{threshold!r}{notes[threshold]}", flagged, *values])
    return aligned(list(zip(*rows, strict=True)))


# Class probabilities.


def probabilities_repr(probabilities: ProbabilityReads) -> str:
    frozen = probabilities.snapshot()
    facts = counted(frozen.n, "event"), counted(len(frozen.labels), "class", "classes")
    metrics = _in_a_line(frozen, ("accuracy", "log_loss", "macro_roc_auc") if frozen.n else ())
    return "\n".join(filter(None, [_headline(probabilities, facts), metrics, left_out(frozen)]))


def probabilities_report(probabilities: ProbabilityReads, digits: int) -> str:
    frozen = probabilities.snapshot()
    matrix = frozen.predictions().report(digits)
    names = [f"top_{k}_accuracy" for k in (1, 2, 5) if k < len(frozen.labels)]
    names += ["log_loss", "macro_roc_auc", "weighted_roc_auc"]
    values = _values(frozen, names, digits)
    return f"{matrix}\n\nProbabilities\n{aligned([[f'  {name}' for name in names], values])}"


# Sets of labels.


def multilabel_repr(matrix: MultilabelReads) -> str:
    frozen = matrix.snapshot()
    names = (*SET_METRICS, "micro_f1", "macro_f1", "samples_f1") if frozen.n else ()
    lines = _multilabel_headline(matrix, frozen), _in_a_line(frozen, names), left_out(frozen)
    return "\n".join(filter(None, lines))


def multilabel_report(matrix: MultilabelReads, digits: int) -> str:
    """Every label of a few; of many, the worst."""
    _check_digits(digits)
    frozen = matrix.snapshot()
    sections = [_multilabel_headline(matrix, frozen), left_out(frozen)]
    if frozen.n:
        means = [
            [average, *_values(frozen, [f"{average}_{m}" for m in _CLASS_METRICS], digits)]
            for average in (*AVERAGES, "samples")
        ]
        sections += [
            _labels(frozen, digits).text(),
            Listing("Averages", ["", *_CLASS_METRICS], means).text(),
            Listing("Whole sets", [], _named_values(frozen, list(SET_METRICS), digits)).text(),
        ]
    return "\n\n".join(filter(None, sections))


def _multilabel_headline(matrix: MultilabelReads, frozen: MultilabelReads) -> str:
    labels = counted(len(frozen.labels), "label")
    return _headline(matrix, [counted(frozen.n, "event"), _weight(frozen), labels])


def ranked_labels(outcomes: Array) -> tuple[Array, Array]:
    """Rows of precision, recall and F1; and the labels' places, from the worst F1 up."""
    values = np.array([one_against_rest(ask(name), *outcomes) for name in _CLASS_METRICS])
    # A label that never occurred has no F1, and NaN sorts last.
    return values, np.lexsort([-(outcomes[0] + outcomes[2]), values[-1]])


def _labels(frozen: MultilabelReads, digits: int) -> Listing:
    labels, outcomes = frozen.labels, Whole.of(frozen).sets.outcomes()
    values, order = ranked_labels(outcomes)
    title, places = "Each label", np.arange(len(labels))
    if len(labels) > _MOST_LISTED:
        title, places = f"The worst {_WORST} of {len(labels):,} labels, by f1", order[:_WORST]
    names = short_names([labels[place] for place in places], LONGEST_NAME)
    rows = [
        [name, *(metric_text(value, digits) for value in own), *map(amount_text, amounts)]
        for name, own, amounts in zip(
            names, values.T[places].tolist(), outcomes.T[places].tolist(), strict=True
        )
    ]
    return Listing(title, ["label", *_CLASS_METRICS, "tp", "fp", "fn", "tn"], rows)
