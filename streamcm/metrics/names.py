"""What can be said of any metric's name, whether it is about labels, scores or sets."""

from __future__ import annotations

import numpy as np

from streamcm.metrics.catalog import METRICS, SCORE_METRICS, Metric
from streamcm.metrics.multilabel import ask_of_sets
from streamcm.metrics.question import MEAN_AUC, TOP_K, ask
from streamcm.metrics.score_cells import loss_of

# What is shown when nobody names a metric.
USUAL = {
    "binary": ("accuracy", "precision", "recall", "f1", "macro_f1"),
    "multiclass": ("accuracy", "macro_f1", "weighted_f1"),
    "class": ("precision", "recall", "f1"),
    "scores": ("roc_auc", "average_precision", "log_loss", "brier"),
    "probabilities": ("accuracy", "macro_f1", "weighted_f1", "log_loss", "macro_roc_auc"),
    "sets": ("subset_accuracy", "hamming_loss", "micro_f1", "macro_f1", "samples_f1"),
}


def metric_named(name: str) -> Metric:
    """The entry behind any name, such as "macro_f1", "samples_f1" or "top_5_accuracy"."""
    if TOP_K.fullmatch(name):
        return METRICS["top_k_accuracy"]
    if found := METRICS.get("roc_auc" if MEAN_AUC.fullmatch(name) else name):
        return found
    return (ask_of_sets if name.startswith("samples_") else ask)(name).metric


def needs_scores(name: object) -> bool:
    """Whether this is the name of a metric that predicted classes alone cannot give."""
    if not isinstance(name, str):
        return False
    return name in SCORE_METRICS or bool(TOP_K.fullmatch(name) or MEAN_AUC.fullmatch(name))


def needs_sums(name: str) -> bool:
    """Whether it takes more of a cell than its amount, as a loss does."""
    return needs_scores(name) and not metric_named(name).order_doubt


def higher_is_better(name: str) -> bool:
    return metric_named(name).higher_is_better


def worst_value(name: str) -> float:
    if name == "log_loss":
        return float(loss_of(np.zeros(1))[0])
    metric = metric_named(name)
    return float(metric.lowest if metric.higher_is_better else 1)
