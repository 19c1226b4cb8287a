"""What can be said of any metric's name, whether it is about labels, scores or sets."""

from __future__ import annotations

import numpy as np

from streamcm.metrics.catalog import Metric
from streamcm.metrics.multilabel import SET_METRICS, ask_of_sets
from streamcm.metrics.question import ask
from streamcm.metrics.score_catalog import SCORE_METRICS
from streamcm.metrics.score_cells import loss_of

# What is shown when nobody names a metric.
USUAL = {
    "binary": ("accuracy", "precision", "recall", "f1", "macro_f1"),
    "multiclass": ("accuracy", "macro_f1", "weighted_f1"),
    "class": ("precision", "recall", "f1"),
    "scores": ("roc_auc", "average_precision", "log_loss", "brier"),
    "sets": ("subset_accuracy", "hamming_loss", "micro_f1", "macro_f1", "samples_f1"),
}


def higher_is_better(name: str) -> bool:
    if name in SCORE_METRICS:
        return SCORE_METRICS[name].higher_is_better
    if name.endswith("_roc_auc") or (name.startswith("top_") and name.endswith("_accuracy")):
        return True
    return metric_named(name).higher_is_better


def worst_value(name: str) -> float:
    if name in SCORE_METRICS:
        return float(loss_of(np.zeros(1))[0] if name == "log_loss" else not higher_is_better(name))
    return float(metric_named(name).lowest if higher_is_better(name) else 1)


def metric_named(name: str) -> Metric:
    """The formula behind the name of a metric of labels or of sets."""
    is_of_sets = name in SET_METRICS or name.startswith("samples_")
    return (ask_of_sets if is_of_sets else ask)(name).metric
