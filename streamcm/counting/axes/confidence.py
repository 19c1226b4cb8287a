"""How sure a model is of the class that it predicts, in a few bins."""

from __future__ import annotations

import numpy as np

from streamcm.arrays import Array

# Each bin's lowest confidence. One more bin, the last, is for none at all.
EDGES = np.array(
    [
        *(0, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.55, 0.6, 0.65, 0.7, 0.75),
        *(0.8, 0.84, 0.88, 0.91, 0.94, 0.96, 0.975, 0.985, 0.993, 0.997, 0.999, 0.9997, 0.9999),
        *(0.99999, 1),
    ]
)
BINS = len(EDGES) + 1
NAMES = (*EDGES.tolist(), None)
_MIDDLES = np.append((EDGES[:-1] + EDGES[1:]) / 2, 1 - 1e-6)
LOG_ODDS = np.append(np.log(_MIDDLES / (1 - _MIDDLES)), np.nan)


def confidence_bins(confidences: Array) -> Array:
    bins: Array = EDGES[1:].searchsorted(confidences, "right") + np.isnan(confidences)
    return bins
