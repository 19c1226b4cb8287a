"""Which kind the settings ask for."""

from __future__ import annotations

from streamcm.counting.settings import Settings
from streamcm.counting.table import Table
from streamcm.kinds.labels import LabelKind


def new_table(settings: Settings) -> Table:
    """Each other kind is imported when it is first needed, which spares small jobs."""
    if settings.score is not None:
        from streamcm.kinds.scores import ScoreKind

        return Table(ScoreKind(settings))
    if settings.probabilities is not None:
        from streamcm.kinds.probabilities import ProbabilityKind

        return Table(ProbabilityKind(settings))
    if settings.confidence is not None:
        from streamcm.kinds.confidences import ConfidenceKind

        return Table(ConfidenceKind(settings))
    if settings.multilabel:
        from streamcm.kinds.sets import SetKind

        return Table(SetKind(settings))
    return Table(LabelKind(settings))
