"""Exact, mergeable classification metrics for streams."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamcm.accumulators.confusion import ConfusionMatrix as ConfusionMatrix
    from streamcm.accumulators.matrix_reads import Snapshot as Snapshot
    from streamcm.accumulators.monitor import Monitor as Monitor
    from streamcm.accumulators.multilabel import MultilabelMatrix as MultilabelMatrix
    from streamcm.accumulators.multilabel import MultilabelSnapshot as MultilabelSnapshot
    from streamcm.accumulators.probabilities import ClassProbabilities as ClassProbabilities
    from streamcm.accumulators.probabilities import ProbabilitySnapshot as ProbabilitySnapshot
    from streamcm.accumulators.score_reads import ScoreSnapshot as ScoreSnapshot
    from streamcm.accumulators.scores import ScoreHistogram as ScoreHistogram
    from streamcm.analysis.alerts.rules import Ceiling as Ceiling
    from streamcm.analysis.alerts.rules import Coverage as Coverage
    from streamcm.analysis.alerts.rules import Drop as Drop
    from streamcm.analysis.alerts.rules import Floor as Floor
    from streamcm.analysis.alerts.rules import Miscalibration as Miscalibration
    from streamcm.analysis.alerts.rules import MixShift as MixShift
    from streamcm.analysis.alerts.rules import ScoreDrift as ScoreDrift
    from streamcm.analysis.alerts.rules import Silence as Silence
    from streamcm.analysis.compare.ranking import compare as compare
    from streamcm.analysis.explanation import explain as explain
    from streamcm.counting.retention.windows import Decay as Decay
    from streamcm.counting.retention.windows import Last as Last
    from streamcm.errors import InputError as InputError
    from streamcm.inputs.times.windows import Sliding as Sliding
    from streamcm.inputs.times.windows import Tumbling as Tumbling
    from streamcm.sources.evaluate import evaluate as evaluate
    from streamcm.sources.kafka.consumer import consume as consume
    from streamcm.storage.sql.late_labels import LateLabels as LateLabels
    from streamcm.storage.sql.store import Store as Store
    from streamcm.storage.states import load as load

# Each name is imported when first used, so that a small job pays only for what it needs.
_NAMES = {
    "accumulators.confusion": "ConfusionMatrix",
    "accumulators.matrix_reads": "Snapshot",
    "accumulators.monitor": "Monitor",
    "accumulators.multilabel": "MultilabelMatrix MultilabelSnapshot",
    "accumulators.probabilities": "ClassProbabilities ProbabilitySnapshot",
    "accumulators.score_reads": "ScoreSnapshot",
    "accumulators.scores": "ScoreHistogram",
    "analysis.alerts.rules": (
        "Ceiling Coverage Drop Floor Miscalibration MixShift ScoreDrift Silence"
    ),
    "analysis.compare.ranking": "compare",
    "analysis.explanation": "explain",
    "counting.retention.windows": "Decay Last",
    "errors": "InputError",
    "inputs.times.windows": "Sliding Tumbling",
    "sources.evaluate": "evaluate",
    "sources.kafka.consumer": "consume",
    "storage.sql.late_labels": "LateLabels",
    "storage.sql.store": "Store",
    "storage.states": "load",
}
_HOMES = {name: home for home, names in _NAMES.items() for name in names.split()}

if not TYPE_CHECKING:
    # LateLabels and Store are left out: the absence of their extra must not break `import *`.
    __all__ = sorted(_HOMES.keys() - {"LateLabels", "Store"})

    def __dir__() -> list[str]:
        return __all__

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'streamcm' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(f"streamcm.{_HOMES[name]}"), name)
        return value
