"""Row groups whose times need no decoding, because the footer shows that they share a pane."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamcm.counting.settings import Settings
from streamcm.inputs.arrow import to_arrow
from streamcm.sources.columns import Path


def stand_in_times(
    footer: pq.ParquetFile, groups: range, paths: dict[str, Path], settings: Settings | None
) -> tuple[str, dict[int, pa.Scalar]]:
    """The time column, and for each such group one time that counts as all of its own would."""
    if settings is None or settings.window is None or settings.time not in paths:
        return "", {}
    path = paths[settings.time]
    if len(path) > 1 or list(map(paths.get, settings.uses)).count(path) > 1:
        return "", {}
    return path[0], _by_group(footer, groups, path[0], settings)


def _by_group(
    footer: pq.ParquetFile, groups: range, name: str, settings: Settings
) -> dict[int, pa.Scalar]:
    assert settings.window is not None
    columns = [at for at, column in enumerate(footer.schema) if column.path == name]
    if len(columns) != 1:
        return {}
    kind = footer.schema_arrow.field(name).type
    # Between two good local times may lie ambiguous ones, which are bad rows.
    if not pa.types.is_timestamp(kind) or not (kind.tz or settings.time_reader.zone == "UTC"):
        return {}
    bounds = {}
    for group in groups:
        known = footer.metadata.row_group(group).column(columns[0]).statistics
        if known and known.physical_type == "INT64" and known.has_min_max and known.null_count == 0:
            bounds[group] = known.min_raw, known.max_raw
    if not bounds:
        return {}
    ends = to_arrow(np.array(list(bounds.values()), np.int64).ravel(), kind=kind)
    times = settings.time_reader.many(ends, check_range=True)
    if times.bad is not None:
        return {}
    panes = settings.window.panes(times.micros)[0]
    return {g: ends[2 * at] for at, g in enumerate(bounds) if panes[2 * at] == panes[2 * at + 1]}
