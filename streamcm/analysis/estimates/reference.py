"""A labelled state whose calibration is to serve another."""

from __future__ import annotations

import numpy as np

from streamcm.analysis.estimates.stream import FEWEST_LABELS, Stream
from streamcm.counting.class_rules import positive_of
from streamcm.counting.holder import Holder, held
from streamcm.counting.settings import Settings
from streamcm.errors import InputError, shown
from streamcm.inputs.spellings import comparable
from streamcm.query.view import View


def reference_stream(reference: object, settings: Settings) -> Stream:
    """Raises unless it can serve counts with these settings."""
    reference = reference.monitor() if hasattr(reference, "monitor") else reference  # a store
    if not isinstance(reference, Holder):
        raise InputError(
            f"reference= is a monitor or a store that has labels, not {shown(reference)}. "
            "streamcm.load reads a saved one"
        )
    with held(reference) as table:
        view = View(table).freeze(table)
    if (theirs := _claim_of(view.settings)) != (ours := _claim_of(settings)):
        raise InputError(
            f"the reference has {theirs}, but these counts have {ours}. Count both with the same "
            "positive=, scale= and confidence= (--positive, --scale, --confidence)"
        )
    stream = Stream(view, view.settings.window, view.reading.claims())
    if stream.labelled_by_step[stream.is_complete].sum() < FEWEST_LABELS:
        raise InputError(f"the reference needs {FEWEST_LABELS} labels or more in complete windows")
    if len(np.unique(stream.rows[stream.is_labelled])) < 2:
        raise InputError("the reference's labels are all of one class, so it calibrates nothing")
    return stream


def _claim_of(settings: Settings) -> str:
    """What must be alike for one state's calibration to serve another."""
    if settings.score is not None:
        positive = comparable(positive_of(settings.rules))
        kept = "" if settings.curves else f", kept only at the threshold {settings.threshold}"
        return f"scores of the class {shown(positive)} on the {settings.scale} scale{kept}"
    if settings.confidence is not None or (settings.probabilities and not settings.is_alone):
        return "predicted classes with a confidence"
    return "predicted classes without a confidence"
