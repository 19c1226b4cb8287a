"""The page: its template, filled with the styles, the scripts and the data that they draw.

Every metric is worked out here, and none in the scripts.
"""

from __future__ import annotations

import base64
import hashlib
import json
import math
import time
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from numbers import Real
from string import Template
from typing import Any

import numpy as np
import pyarrow as pa

from streamcm.counting.holder import Holder
from streamcm.display.alerts import slice_columns, unjudged_text
from streamcm.display.html_report.grids import LEVEL, curves_or_labels, matrices_of, plain
from streamcm.display.html_report.monitors import monitor_contents
from streamcm.display.html_report.periods import wall_time
from streamcm.display.notes import cautions, is_join
from streamcm.display.report import matrix_of, positive_class
from streamcm.display.series import goodness, numbers
from streamcm.display.text import class_names, clipped, label_text, value_text, visible
from streamcm.errors import InputError, import_extra, shown
from streamcm.query.whole import Whole

_SCRIPTS = ("common.js", "charts.js", "matrix.js", "panels.js", "live.js", "main.js")

MOST_ALERTS = 200
_LONGEST_NAME, _LONGEST_SENTENCE = 80, 600


def html_report(
    state: Holder,
    *,
    metrics: str | Sequence[str] | None = None,
    incidents: pa.Table | None = None,
    refresh: float | None = None,
    notices: Sequence[str] = (),
    **query: Any,
) -> str:
    """A page that opens offline and makes no request.

    incidents: the table from `Monitor.alerts`.
    refresh:   for a page that is being served, the seconds between its fetches of itself.
    notices:   sentences to show at the top.
    query:     by, window, start, end, where and average_over, as for `Monitor.results`.
    """
    if refresh is not None and not (isinstance(refresh, Real) and 0 < refresh < math.inf):
        raise InputError(f"refresh must be a number of seconds above 0, not {shown(refresh)}")
    parts = _fixed_parts()
    names = [metrics] if isinstance(metrics, str) else list(dict.fromkeys(metrics or ()))
    data = _contents(state, names or None, incidents, query)
    data["refresh"] = None if refresh is None else float(refresh)
    data["notices"] = [visible(notice) for notice in (*notices, *data["notices"])]
    # With no "<" in it, no text can end the element that holds the data.
    text = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    # Styles may be inline because Plotly writes its own. Scripts run only by their hashes.
    connect = "'none'" if refresh is None else "'self'"
    return Template(_own("page.html")).substitute(parts, data=text, connect=connect)


@cache
def _fixed_parts() -> dict[str, str]:
    scripts = {
        "library": import_extra("plotly.offline", "html").get_plotlyjs(),
        "script": "\n".join(map(_own, _SCRIPTS)),
    }
    digests = (hashlib.sha256(script.encode()).digest() for script in scripts.values())
    hashes = " ".join(f"'sha256-{base64.b64encode(digest).decode()}'" for digest in digests)
    return {**scripts, "hashes": hashes, "styles": _own("page.css")}


def _own(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _contents(
    state: Holder,
    metrics: Sequence[str] | None,
    incidents: pa.Table | None,
    query: Mapping[str, Any],
) -> dict[str, Any]:
    if not isinstance(state, Holder):
        raise InputError(f"a report is of a monitor, accumulator or snapshot, not {shown(state)}")
    alerts = [] if incidents is None else _alerts(incidents)
    firing = [alert["slice"] for alert in alerts if alert["to"] is None]
    if not state.settings.is_alone:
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


def _single_state_contents(state: Holder, metrics: Sequence[str] | None) -> dict[str, Any]:
    frozen = state.snapshot()
    whole = Whole.of(frozen)
    names, values = list(metrics or whole.reading.check(None, False)), {}
    for name in names:
        values[name] = frozen.metric(name)
        values[f"{name}_low"], values[f"{name}_high"] = frozen.interval(name, LEVEL)
    grid = {
        "n": [[frozen.n]],
        "values": {name: plain(np.array([[value]])) for name, value in values.items()},
    }
    predicted = matrix_of(frozen)
    matrix = None if predicted is None else Whole.of(predicted).matrix
    if matrix is not None and frozen.n:
        grid["matrices"] = [matrices_of(matrix.cells.as_one_group(), len(matrix.columns))]
    if extras := curves_or_labels(whole.reading, whole.cells):
        grid["extras"] = [[extras]]
    facts, settings = [type(state).__name__], state.settings
    if (positive := positive_class(frozen)) is not None:
        facts.append(f"positive: {label_text(positive)}")
    # The matrix that `at` gave knows its threshold, but its settings are those of any matrix.
    if (threshold := getattr(frozen, "threshold", None)) is not None:
        facts.append(f"threshold {threshold:g}")
    if settings.retention is not None:
        facts.append(repr(settings.retention))
    classes = frozen.labels if matrix is None else matrix.columns
    found = {"metrics": names, "labels": classes, "grids": {"total": grid}, "facts": facts}
    return found | {
        "by": [],
        "slices": [],
        "window": None,
        "weighted": frozen.weighted,
        "notes": [],
    }


def _alerts(incidents: pa.Table) -> list[dict[str, Any]]:
    """Those firing first, and the newest first."""
    slices, zone = slice_columns(incidents), incidents["window_start"].type.tz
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
    if not is_join(state):
        return [("Events", state.tally)]
    tallies = {"Predictions": state.tally, "Labels": state.label_tally, "Join": state.join_tally}
    return [(title, tally) for title, tally in tallies.items() if tally]
