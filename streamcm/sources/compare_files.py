"""Files with a column for each model, to a paired ranking."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa

from streamcm.analysis.compare.paired import PairedCounts
from streamcm.analysis.compare.ranking import check_names, paired_ranking
from streamcm.metrics.intervals import normal_quantile
from streamcm.sources.evaluate import _count_batch
from streamcm.sources.files import Dialect, plan
from streamcm.sources.locations import Source


def compare_files(
    sources: Source | Iterable[Source],
    models: Sequence[str],
    metric: str,
    *,
    level: float = 0.95,
    format: str | None = None,
    encoding: str | None = None,
    multiline: bool | None = None,
    row_names: bool = False,
    **settings: Any,
) -> pa.Table:
    """As `compare`, where `models`, true= and weight= name columns. One batch is held at a time."""
    check_names(models)
    normal_quantile(level)
    counts = PairedCounts(models, metric, **settings)
    each = [model.settings for model in counts.models]
    pieces = plan(
        sources,
        [name for own in each for name in own.columns],
        numbers=[name for own in each for name in own.number_columns],
        dialect=Dialect(format, encoding, multiline, row_names),
        skip_malformed=each[0].bad_rows == "skip",
    )
    for piece in pieces:
        for batch in piece.batches():
            _count_batch(counts, piece, batch)  # type: ignore[arg-type]
    return paired_ranking(counts, level)
