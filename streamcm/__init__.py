"""Exact, mergeable classification metrics for streams."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamcm.accumulators.confusion import ConfusionMatrix as ConfusionMatrix
    from streamcm.accumulators.snapshot import Snapshot as Snapshot
    from streamcm.accumulators.windows import Decay as Decay
    from streamcm.accumulators.windows import Last as Last
    from streamcm.errors import InputError as InputError
    from streamcm.monitoring.monitor import Monitor as Monitor
    from streamcm.monitoring.windows import Sliding as Sliding
    from streamcm.monitoring.windows import Tumbling as Tumbling
    from streamcm.sources.evaluate import evaluate as evaluate
    from streamcm.storage.states import load as load

# Each name is imported when first used, so that a small job pays only for what it needs.
_HOMES = {
    "ConfusionMatrix": "accumulators.confusion",
    "Decay": "accumulators.windows",
    "InputError": "errors",
    "Last": "accumulators.windows",
    "Monitor": "monitoring.monitor",
    "Sliding": "monitoring.windows",
    "Snapshot": "accumulators.snapshot",
    "Tumbling": "monitoring.windows",
    "evaluate": "sources.evaluate",
    "load": "storage.states",
}
__all__ = list(_HOMES)


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'streamcm' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(f"streamcm.{_HOMES[name]}"), name)
        return value
