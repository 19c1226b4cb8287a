"""Several models or runs, ranked by one metric, with intervals on their differences."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamcm.analysis.compare.gaps import Gap, unpaired_gap
from streamcm.analysis.compare.paired import PairedCounts, Pairs
from streamcm.counting.holder import Holder
from streamcm.display.report import positive_class
from streamcm.errors import InputError, RowError, shown
from streamcm.inputs.arrow import to_arrow, values_to_arrow
from streamcm.inputs.columns import as_column, check_lengths
from streamcm.metrics.catalog import METRICS
from streamcm.metrics.intervals import Interval, normal_quantile
from streamcm.metrics.names import higher_is_better
from streamcm.query.view import complete_part
from streamcm.query.whole import Whole

MOST_STATES = 10_000
_ROWS_AT_ONCE = 1 << 18
_TRUE, _WEIGHT = "y_true", "sample_weight"


def compare(
    models: Mapping[Any, Any],
    metric: str = "accuracy",
    *,
    y_true: Any = None,
    sample_weight: Any = None,
    level: float = 0.95,
    **settings: Any,
) -> pa.Table:
    """Rank states, or with `y_true` the models' predictions of the same events, best first.

    >>> models = {"old": ["cat", "cat", "cat"], "new": ["cat", "dog", "dog"]}
    >>> compare(models, "accuracy", y_true=["cat", "dog", "dog"])["name"].to_pylist()
    ['new', 'old']

    The columns are name, n, METRIC, METRIC_low, METRIC_high, difference (from the best),
    difference_low, difference_high, p_value, sparse and paired. The differences' intervals and
    p-values hold for all pairs at once, since the best was picked by looking.

    settings: threshold, scale, positive, labels, ignore, bad_rows and unanswered, as for
              `Monitor`. The predictions are scores if there is a threshold, or if the metric is
              one of scores.
    """
    if not isinstance(models, Mapping):
        raise InputError(f"give the models by name, as in {{'a': a, 'b': b}}, not {shown(models)}")
    names = [str(name) for name in models]
    check_names(names)
    normal_quantile(level)
    given = dict(zip(names, models.values(), strict=True))
    if y_true is None:
        if sample_weight is not None or settings:
            hint = "; for states, give each one's at(threshold)" * ("threshold" in settings)
            raise InputError(
                f"{next(iter(settings), _WEIGHT)}= belongs to y_true= and predictions{hint}"
            )
        return _unpaired(given, metric, level)
    for name, model in given.items():
        if isinstance(model, Holder):
            raise InputError(f"{shown(name)} is a state, which has its truth: leave y_true= out")
    weight = None if sample_weight is None else _WEIGHT
    counts = PairedCounts(names, metric, true=_TRUE, weight=weight, **settings)
    given |= {_TRUE: y_true} | ({_WEIGHT: sample_weight} if weight else {})
    columns = {name: as_column(values, name) for name, values in given.items()}
    for start in range(0, check_lengths(columns), _ROWS_AT_ONCE):
        try:
            counts.add({name: c[start : start + _ROWS_AT_ONCE] for name, c in columns.items()})
        except RowError as error:
            raise RowError(error.cause, start + error.row, error.column) from None
    return paired_ranking(counts, level)


def check_names(names: Sequence[str]) -> None:
    if not 2 <= len(names) <= MOST_STATES:
        raise InputError(f"a comparison takes from 2 to {MOST_STATES:,} models, not {len(names):,}")
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise InputError(f"{shown(twice)} is named more than once")


def paired_ranking(counts: PairedCounts, level: float) -> pa.Table:
    pairs = Pairs(counts)
    values = [pairs.value(model) for model in range(len(counts.names))]
    rows = dict(zip(counts.names, [(pairs.tally["counted"], v) for v in values], strict=True))
    notes = {"method": pairs.method, "tally": json.dumps(pairs.tally)}
    table = _ranking(rows, counts.metric, level, pairs.interval, pairs.gap, notes)
    return _with_unanswered(table, {name: pairs.unanswered(m) for m, name in enumerate(rows)})


def _unpaired(states: dict[str, object], metric: str, level: float) -> pa.Table:
    rows, frozen = {}, []
    for name, state in states.items():
        if not isinstance(state, Holder):
            raise InputError(f"{shown(name)} is not a state; with predictions, give y_true=")
        try:
            frozen.append(complete_part(state)[0].snapshot())
            rows[name] = frozen[-1].n, float(frozen[-1].metric(metric))
            Whole.of(frozen[-1]).check_known(metric, f"a comparison by {metric}")
        except InputError as error:
            raise InputError(f"{shown(name)}: {error}") from None
    positives = {str(p) for p in map(positive_class, frozen) if p is not None}
    if len(positives) > 1 and metric in METRICS and METRICS[metric].scope == "class":
        raise InputError(f"{metric} would be of different classes: {shown(sorted(positives))}")
    values = [value for _, value in rows.values()]

    def interval(model: int, level: float) -> Interval:
        return frozen[model].interval(metric, level)  # type: ignore[no-any-return]

    def gap(model: int, best: int, level: float) -> Gap:
        return unpaired_gap(*((values[m], interval(m, level)) for m in (model, best)))

    table = _ranking(rows, metric, level, interval, gap, {"method": "Unpaired, by MOVER"})
    return _with_unanswered(table, {name: frozen[m].unanswered for m, name in enumerate(rows)})


def _with_unanswered(table: pa.Table, by_name: Mapping[str, int]) -> pa.Table:
    counts = np.array([by_name[name] for name in table["name"].to_pylist()])
    return table.append_column("unanswered", to_arrow(counts)) if counts.any() else table


def _ranking(
    rows: dict[str, tuple[int, float]],
    metric: str,
    level: float,
    interval: Callable[[int, float], Interval],
    gap: Callable[[int, int, float], Gap],
    notes: dict[str, str],
) -> pa.Table:
    """`rows` hold each model's events and value. Undefined values come last, ties as given."""
    sizes, values = (np.array(column) for column in zip(*rows.values(), strict=True))
    order = np.argsort(-values if higher_is_better(metric) else values, kind="stable").tolist()
    best, pairs, names = order[0], math.comb(len(rows), 2), list(rows)
    own = [interval(model, level) for model in order]
    nothing = Gap(math.nan, math.nan)
    gaps = [
        nothing if m == best or math.isnan(values[m]) else gap(m, best, 1 - (1 - level) / pairs)
        for m in order
    ]
    low, high, gap_sparse, p_values = (np.array(column) for column in zip(*gaps, strict=True))
    columns = {
        "n": sizes[order],
        metric: values[order],
        f"{metric}_low": np.array([each.low for each in own]),
        f"{metric}_high": np.array([each.high for each in own]),
        "difference": values[order] - values[best],
        "difference_low": low,
        "difference_high": high,
        "p_value": np.minimum(p_values * pairs, 1),
        "sparse": gap_sparse | [each.sparse for each in own],
        "paired": np.full(len(rows), "tally" in notes),
    }
    method = f"{notes['method']}, at {100 * level:g}%."
    if pairs > 1:
        method += f" Differences and p-values allow for all {pairs:,} pairs (Bonferroni)."
    notes = notes | {"method": method, "level": str(float(level))}
    arrays = [values_to_arrow([names[model] for model in order]), *map(to_arrow, columns.values())]
    return pa.Table.from_arrays(arrays, ["name", *columns], metadata=notes)
