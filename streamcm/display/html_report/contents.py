"""The data that the page's script draws. Every metric is worked out here, and none there."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamcm.accumulators.base import State
from streamcm.accumulators.monitor import Monitor
from streamcm.display import summary
from streamcm.display.alerts import unjudged_text
from streamcm.display.cautions import cautions
from streamcm.display.html_report import details
from streamcm.display.html_report.grids import LEVEL
from streamcm.display.html_report.monitors import monitor_contents
from streamcm.display.html_report.periods import wall_time
from streamcm.display.series import goodness, numbers
from streamcm.display.text import class_names, clipped, value_text, visible
from streamcm.errors import InputError, shown
from streamcm.monitoring.single_state import usual_metrics

MOST_ALERTS = 200
_LONGEST_NAME, _LONGEST_SENTENCE = 80, 600


def contents(
    state: Any, metrics: Sequence[str] | None, incidents: pa.Table | None, query: Mapping[str, Any]
) -> dict[str, Any]:
    if not isinstance(state, State):
        raise InputError(f"a report is of a monitor, accumulator or snapshot, not {shown(state)}")
    alerts = [] if incidents is None else _alerts(incidents)
    firing = [alert["slice"] for alert in alerts if alert["to"] is None]
    if isinstance(state, Monitor):
        data = monitor_contents(state, metrics, firing, **query)
    elif query:
        raise InputError(f"this is a {type(state).__name__}, which has no windows or slices")
    else:
        data = _single_state_contents(state, metrics)

    places = {tuple(key): place for place, key in enumerate(data["slices"])}
    for alert in alerts[:MOST_ALERTS]:
        key = {value_text(name): value_text(value) for name, value in alert["slice"].items()}
        is_comparable = sorted(key) == sorted(data["by"])
        alert["slice"] = places.get(tuple(map(key.get, data["by"]))) if is_comparable else None
    if len(alerts) > MOST_ALERTS:
        data["notes"].append(
            f"Of {len(alerts):,} alerts, {MOST_ALERTS} are listed: those firing, then the newest."
        )
    counts = {"all": len(alerts), "firing": len(firing), "listed": alerts[:MOST_ALERTS]}
    return data | {
        "labels": class_names(data["labels"], _LONGEST_NAME),
        "hasNoAnswer": None in data["labels"],
        "notices": cautions(state),
        "slices": _slice_names(data["slices"]),
        "directions": {name: int(goodness(name, np.ones(1))[0]) for name in data["metrics"]},
        "alerts": None if incidents is None else counts | {"unjudged": unjudged_text(incidents)},
        "tallies": _tallies(state),
        "level": LEVEL,
        "built": round(time.time() * 1000),
    }


def _slice_names(keys: Sequence[Sequence[str]]) -> list[str]:
    """The reader chooses a slice by its name, so names that came out alike are numbered."""
    names = [clipped(" · ".join(key), _LONGEST_NAME) for key in keys]
    return [f"{name} #{n}" if names.count(name) > 1 else name for n, name in enumerate(names, 1)]


def _single_state_contents(state: Any, metrics: Sequence[str] | None) -> dict[str, Any]:
    frozen = state.snapshot()
    names, values = list(metrics or usual_metrics(frozen)), {}
    for name in names:
        values[name] = frozen.metric(name)
        if hasattr(frozen, "interval"):
            values[f"{name}_low"], values[f"{name}_high"] = frozen.interval(name, LEVEL)
    grid = {
        "n": [[frozen.n]],
        "values": {name: details.plain(np.array([[value]])) for name, value in values.items()},
    }
    matrix = summary.matrix_of(frozen)
    if matrix is not None and frozen.n:
        labels, cells = matrix._cells()
        grid["matrices"] = [details.matrices(cells.as_one_group(), len(labels))]
    if extras := details.curves_or_labels(frozen):
        grid["extras"] = [[extras]]
    facts = [type(state).__name__]
    if getattr(frozen, "positive", None) is not None:
        facts.append(f"positive: {summary.positive_name(frozen)}")
    if getattr(frozen, "threshold", None) is not None:
        facts.append(f"threshold {frozen.threshold:g}")
    if getattr(state, "window", None) is not None:
        facts.append(repr(state.window))
    classes = frozen.labels if matrix is None else matrix._cells()[0]
    whole = {"metrics": names, "labels": classes, "grids": {"total": grid}, "facts": facts}
    return whole | {
        "by": [],
        "slices": [],
        "window": None,
        "weighted": frozen.weighted,
        "notes": [],
    }


def _alerts(incidents: pa.Table) -> list[dict[str, Any]]:
    """Those firing first, and the newest first."""
    names, zone = incidents.column_names, incidents["window_start"].type.tz
    slices = names[names.index("resolved_at") + 1 : names.index("metric")]
    rows = incidents.drop_columns(["window_start", "resolved_at"]).to_pylist()
    starts, ends = (
        numbers(pa.table([incidents[name].cast(pa.int64())], [name]), name)
        for name in ("window_start", "resolved_at")
    )
    alerts = [
        {
            "start": int(start // 1000),
            "from": wall_time(start, zone),
            "to": None if np.isnan(end) else wall_time(end, zone),
            "slice": {name: row[name] for name in slices},
            **{
                name: clipped(visible(row[name] or ""), _LONGEST_SENTENCE)
                for name in ("alert", "metric", "message", "why")
            },
        }
        for row, start, end in zip(rows, starts, ends, strict=True)
    ]
    return sorted(alerts, key=lambda alert: (alert["to"] is not None, -alert["start"]))


def _tallies(state: Any) -> list[tuple[str, dict[str, int]]]:
    if getattr(state, "label_tally", None) is None:
        return [("Events", state.tally)]
    tallies = {"Predictions": state.tally, "Labels": state.label_tally, "Join": state.join_tally}
    return [(title, tally) for title, tally in tallies.items() if tally]
