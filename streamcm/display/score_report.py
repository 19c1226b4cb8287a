"""Scores and class probabilities as text: their `repr`, and the full report."""

from __future__ import annotations

import math
from numbers import Integral
from typing import TYPE_CHECKING

from streamcm.display.summary import LONGEST_NAME, tally_line
from streamcm.display.text import (
    aligned,
    amount_text,
    clipped,
    counted,
    metric_text,
    value_text,
    visible,
)
from streamcm.errors import InputError, shown
from streamcm.metrics.score_catalog import SCORE_METRICS

if TYPE_CHECKING:
    from streamcm.accumulators.probabilities import ClassProbabilities
    from streamcm.accumulators.score_reads import ScoreReads

_IN_REPR = ("roc_auc", "average_precision", "log_loss")
_AT_THRESHOLD = ("precision", "recall", "fpr", "f1")
_THRESHOLDS = {"probability": (0.1, 0.25, 0.5, 0.75, 0.9), "logit": (-2.0, -1.0, 0.0, 1.0, 2.0)}
_MOST_DECLARED = 20


def score_repr(scores: ScoreReads) -> str:
    frozen = scores.snapshot()
    lines = [_headline(scores, frozen)]
    try:
        lines += [_metrics_line(frozen, _IN_REPR)] if frozen.n else []
        if frozen.n and frozen.threshold is not None:
            lines.append(f"at {frozen.threshold!r}: {_metrics_line(frozen, _AT_THRESHOLD)}")
    except InputError as error:  # a repr must not fail
        lines.append(visible(str(error)))
    return "\n".join([*lines, *_left_out(frozen.tally)])


def score_report(scores: ScoreReads, digits: int = 4) -> str:
    if isinstance(digits, bool) or not isinstance(digits, Integral) or not 0 <= digits <= 17:
        raise InputError(f"digits must be a whole number from 0 to 17, not {shown(digits)}")
    frozen = scores.snapshot()
    sections = [_headline(scores, frozen), *_left_out(frozen.tally)]
    if frozen.n:
        values = [metric_text(frozen.metric(name), digits) for name in SCORE_METRICS]
        sections.append(aligned([list(SCORE_METRICS), values]))
        if not math.isnan(bound := frozen.roc_auc_bound()):
            bound = math.ceil(bound * 1e6) / 1e6
            sections[-1] += f"\nBinning moves roc_auc by at most {bound:.6f}."
        sections.append(_thresholds(frozen, digits))
        if frozen.threshold is not None:
            sections.append(frozen.at(frozen.threshold).report(digits))
    return "\n\n".join(sections)


def probabilities_repr(probabilities: ClassProbabilities) -> str:
    frozen = probabilities.snapshot()
    classes = counted(len(frozen.labels), "class", "classes")
    lines = [f"{type(probabilities).__name__}: {counted(frozen.n, 'event')}, {classes}"]
    if frozen.n:
        lines.append(_metrics_line(frozen, ("accuracy", "log_loss", "macro_roc_auc")))
    return "\n".join([*lines, *_left_out(frozen.tally)])


def probabilities_report(probabilities: ClassProbabilities, digits: int = 4) -> str:
    frozen = probabilities.snapshot()
    matrix = frozen.predictions().report(digits)
    names = [f"top_{k}_accuracy" for k in (1, 2, 5) if k < len(frozen.labels)]
    names += ["log_loss", "macro_roc_auc", "weighted_roc_auc"]
    values = [metric_text(frozen.metric(name), digits) for name in names]
    return f"{matrix}\n\nProbabilities\n{aligned([[f'  {name}' for name in names], values])}"


def _headline(scores: ScoreReads, frozen: ScoreReads) -> str:
    positive = clipped(value_text(frozen.positive), LONGEST_NAME)
    facts = [counted(frozen.n, "event"), f"positive class {positive}", f"{frozen.scale} scale"]
    if frozen.weighted:
        facts.insert(1, f"total weight {amount_text(frozen.total_weight)}")
    if scores.window is not None:
        facts.append(f"window {scores.window!r}")
    return f"{type(scores).__name__}: {', '.join(facts)}"


def _metrics_line(frozen: ScoreReads | ClassProbabilities, names: tuple[str, ...]) -> str:
    return ", ".join(f"{name} {metric_text(frozen.metric(name))}" for name in names)


def _left_out(tally: dict[str, int]) -> list[str]:
    return [tally_line(tally)] if tally["received"] != tally["counted"] else []


def _thresholds(frozen: ScoreReads, digits: int) -> str:
    declared = frozen._counts.bins.thresholds[:_MOST_DECLARED]
    notes = dict.fromkeys([*_THRESHOLDS[frozen.scale], *declared], "")
    if not math.isnan(best := frozen.best_threshold("f1")):
        notes[best] = " (best f1)"
    rows = [["threshold", "flagged", *_AT_THRESHOLD]]
    for threshold in sorted(notes):
        matrix = frozen.at(threshold)
        values = (metric_text(matrix.metric(name), digits) for name in _AT_THRESHOLD)
        flagged = amount_text(matrix.tp() + matrix.fp())
        rows.append([f"{threshold!r}{notes[threshold]}", flagged, *values])
    return aligned(list(zip(*rows, strict=True)))
