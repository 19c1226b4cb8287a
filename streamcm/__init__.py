"""Exact, mergeable classification metrics for streams."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamcm.accumulators.confusion import ConfusionMatrix as ConfusionMatrix
    from streamcm.accumulators.monitor import Monitor as Monitor
    from streamcm.accumulators.multilabel import MultilabelMatrix as MultilabelMatrix
    from streamcm.accumulators.multilabel import MultilabelSnapshot as MultilabelSnapshot
    from streamcm.accumulators.probabilities import ClassProbabilities as ClassProbabilities
    from streamcm.accumulators.scores import ScoreHistogram as ScoreHistogram
    from streamcm.accumulators.scores import ScoreSnapshot as ScoreSnapshot
    from streamcm.accumulators.snapshot import Snapshot as Snapshot
    from streamcm.analysis.alerts.rules import Ceiling as Ceiling
    from streamcm.analysis.alerts.rules import Coverage as Coverage
    from streamcm.analysis.alerts.rules import Drop as Drop
    from streamcm.analysis.alerts.rules import Floor as Floor
    from streamcm.analysis.alerts.rules import MixShift as MixShift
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
_HOMES = {
    "Ceiling": "analysis.alerts.rules",
    "ClassProbabilities": "accumulators.probabilities",
    "ConfusionMatrix": "accumulators.confusion",
    "Coverage": "analysis.alerts.rules",
    "Decay": "counting.retention.windows",
    "Drop": "analysis.alerts.rules",
    "Floor": "analysis.alerts.rules",
    "InputError": "errors",
    "Last": "counting.retention.windows",
    "LateLabels": "storage.sql.late_labels",
    "MixShift": "analysis.alerts.rules",
    "Monitor": "accumulators.monitor",
    "MultilabelMatrix": "accumulators.multilabel",
    "MultilabelSnapshot": "accumulators.multilabel",
    "ScoreHistogram": "accumulators.scores",
    "ScoreSnapshot": "accumulators.scores",
    "Silence": "analysis.alerts.rules",
    "Sliding": "inputs.times.windows",
    "Snapshot": "accumulators.snapshot",
    "Store": "storage.sql.store",
    "Tumbling": "inputs.times.windows",
    "compare": "analysis.compare.ranking",
    "consume": "sources.kafka.consumer",
    "evaluate": "sources.evaluate",
    "explain": "analysis.explanation",
    "load": "storage.states",
}
# LateLabels and Store are left out: the absence of their extra must not break `import *`.
__all__ = [
    "Ceiling",
    "ClassProbabilities",
    "ConfusionMatrix",
    "Coverage",
    "Decay",
    "Drop",
    "Floor",
    "InputError",
    "Last",
    "MixShift",
    "Monitor",
    "MultilabelMatrix",
    "MultilabelSnapshot",
    "ScoreHistogram",
    "ScoreSnapshot",
    "Silence",
    "Sliding",
    "Snapshot",
    "Tumbling",
    "compare",
    "consume",
    "evaluate",
    "explain",
    "load",
]


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'streamcm' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(f"streamcm.{_HOMES[name]}"), name)
        return value
