"""What the join remembers of one prediction or one label: a record of fixed width.

bucket, check: the id's key.
state:         one of the four below.
time:          the prediction's time, or the label's `truth_time`.
code:          the predicted class, or the label's class.
slice:         the prediction's slice. A label has none, and keeps its number of copies here.
score, probabilities, weight, model, unobserved: the prediction's, where the settings name such a
               column. `score` holds a confidence too. A label's `weight` is its sampling weight.
since:         the stream's time when a label began to wait, where there is a horizon.
               The same for a prediction that was past the horizon when it came.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from streamcm.counting.settings import Settings
from streamcm.join.ids import KEY
from streamcm.join.settings import JoinSettings

PREDICTION, DEFAULTED, LABEL, CONFLICT = range(4)
COPIES = "slice"
UNDATED, NEVER = -(2**62), 2**62


def record_type(settings: Settings, join: JoinSettings) -> np.dtype[Any]:
    optional = [
        ("time", "<i8", join.time_column(settings) or join.truth_time),
        ("score", "<f8", settings.score or settings.confidence),
        ("probabilities", ("<f8", len(settings.rules.labels or ())), settings.probabilities),
        ("weight", "<f8", settings.weight or settings.sampling_weight),
        ("model", "<u8", join.model),
        ("since", "<i8", join.horizon),
        ("unobserved", "u1", settings.unobserved),
    ]
    always = [*KEY.descr, ("state", "u1"), ("code", "<i4"), ("slice", "<i4")]
    return np.dtype(always + [(name, kind) for name, kind, needed in optional if needed])


def number_fields(settings: Settings) -> dict[str, str]:
    """The column behind each of a prediction's single numbers."""
    names = {"score": settings.score or settings.confidence, "weight": settings.weight}
    return {field: name for field, name in names.items() if name is not None}
