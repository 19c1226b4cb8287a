"""The results of a state that has no windows or slices, in the shape of a monitor's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamcm.counting.arrow import to_arrow
from streamcm.monitoring.matrix_reading import usual_metrics
from streamcm.monitoring.results import named_table


def single_state_results(state: Any, metrics: Sequence[str] | None, per_class: bool) -> pa.Table:
    frozen = state.snapshot()
    names = dict.fromkeys(metrics or usual_metrics(frozen.positive is not None, per_class))
    if per_class:
        return frozen.per_class(list(names)).rename_columns({"support": "n"})
    values = {"n": frozen.n} | ({"total_weight": frozen.total_weight} if frozen.weighted else {})
    values |= {name: frozen.metric(name) for name in names}
    return named_table([(name, to_arrow(np.array([value]))) for name, value in values.items()])
