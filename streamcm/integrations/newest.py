"""The estimates for the window in which a stream now stands."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING

from streamcm.accumulators.monitor import Monitor
from streamcm.counting.holder import held
from streamcm.inputs.times.zones import EPOCH

if TYPE_CHECKING:
    import pyarrow as pa


def newest_estimates(
    monitor: Monitor, metrics: Sequence[str] | None, reference: object, by: Sequence[str]
) -> pa.Table:
    """The window is that of `Monitor.latest`, so a wrong timestamp cannot choose it."""
    window, start, end = monitor.settings.window, None, None
    with held(monitor) as table:
        pane = None if window is None else table.latest_pane()
    if window is not None and pane is not None:
        edges = window.covering([pane])
        start, end = (EPOCH + timedelta(microseconds=int(edge[0, 0])) for edge in edges)
    return monitor.results(metrics, by=by, start=start, end=end, estimate=True, reference=reference)
