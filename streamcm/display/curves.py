"""Pictures of scores: ROC, precision-recall, calibration and KS."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from streamcm.display.figures import LITERAL, plotting, sized_figure
from streamcm.display.text import label_text, metric_text
from streamcm.errors import InputError, shown

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from streamcm.accumulators.score_reads import ScoreReads

_GUIDE: dict[str, Any] = {"color": "0.6", "linestyle": ":", "linewidth": 1, "zorder": 1}
_UNIT = (-0.02, 1.02)


def plot_curve(
    scores: ScoreReads,
    kind: str,
    ax: Any = None,
    label: Any = None,
    figure: Any = None,
    **style: Any,
) -> Any:
    """Curves drawn on the same axes share a legend, where `label` names each."""
    if not isinstance(kind, str) or kind not in _KINDS:
        raise InputError(f"kind must be one of {', '.join(map(repr, _KINDS))}, not {shown(kind)}")
    draw, title, metric, x_name, y_name = _KINDS[kind]
    if ax is None:
        ax = sized_figure(figure, 5.2, 4.8).subplots()
    name = "" if label is None else f"{label_text(label)}: "
    draw(scores, ax, {**style, "label": f" {name}{metric} {metric_text(scores.metric(metric))}"})
    ax.set_title(f"{title} (positive: {label_text(scores.positive)})", **LITERAL)
    ax.set(xlabel=x_name, ylabel=y_name, ylim=_UNIT)
    if kind != "ks":
        ax.set(xlim=_UNIT, aspect="equal")
    ax.grid(alpha=0.25)
    for text in ax.legend(loc="best").get_texts():
        text.set(**LITERAL)
    return ax


def _roc(scores: ScoreReads, ax: Axes, style: dict[str, Any]) -> None:
    curve = scores.roc_curve()
    ax.plot(curve.fpr, curve.tpr, **style)
    ax.plot([0, 1], [0, 1], **_GUIDE)


def _precision_recall(scores: ScoreReads, ax: Axes, style: dict[str, Any]) -> None:
    curve = scores.precision_recall_curve()
    # Steps, since average precision is the area under them and not under straight lines.
    ax.plot(curve.recall, curve.precision, **{"drawstyle": "steps-post", **style})
    ax.axhline(curve.precision[0], **_GUIDE)


def _calibration(scores: ScoreReads, ax: Axes, style: dict[str, Any]) -> None:
    curve = scores.calibration_curve(style.pop("bands", 10))
    ax.plot(curve.predicted, curve.observed, **{"marker": "o", **style})
    ax.plot([0, 1], [0, 1], **_GUIDE)


def _ks(scores: ScoreReads, ax: Axes, style: dict[str, Any]) -> None:
    curve = scores.roc_curve()
    fpr, tpr, thresholds = (part[abs(curve.thresholds) < 1e300] for part in curve)
    style = plotting("cbook").normalize_kwargs(style, plotting("lines").Line2D)
    steps = {"drawstyle": "steps-post", **style}
    (line,) = ax.plot(thresholds, tpr, **{**steps, "label": f"{style['label']}, TPR"})
    color = line.get_color()
    ax.plot(thresholds, fpr, **{**steps, "color": color, "linestyle": "--", "label": " FPR"})
    if np.isfinite(gaps := abs(tpr - fpr)).any():
        widest = gaps.argmax()
        ax.vlines(thresholds[widest], fpr[widest], tpr[widest], color=color, linestyle=":")


_KINDS = {
    "roc": (_roc, "ROC curve", "roc_auc", "False positive rate", "True positive rate"),
    "precision_recall": (
        _precision_recall,
        "Precision and recall",
        "average_precision",
        "Recall",
        "Precision",
    ),
    "calibration": (_calibration, "Calibration", "ece", "Mean probability", "Share of positives"),
    "ks": (_ks, "Separation", "ks", "Threshold", "Share at or above the threshold"),
}
