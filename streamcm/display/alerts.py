"""Incidents for a terminal, and as JSON lines for a log or a router."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from streamcm.display.tables import spelled
from streamcm.display.text import counted, visible

if TYPE_CHECKING:
    from streamcm.analysis.alerts.notices import Notices


def alerts_text(incidents: pa.Table) -> str:
    """A count, and then each incident with its reason."""
    idle = unjudged_text(incidents)
    if not len(incidents):
        return idle or "No alerts."
    records = alert_records(incidents)
    firing = sum(record["resolved_at"] is None for record in records)
    lines = [f"{counted(len(records), 'alert')}, {firing:,} still firing"]
    for record in records:
        start, end = record["window_start"], record["resolved_at"]
        state = f"FIRING since {start}" if end is None else f"resolved, {start} to {end}"
        lines += ["", f"{record['alert']}: {state}", f"  {record['message']}"]
        if record["why"]:
            lines.append(f"  why: {record['why']}")
    return "\n".join(map(visible, [*lines, "", idle] if idle else lines))


def unjudged_text(incidents: pa.Table) -> str | None:
    """A rule that has had no window to judge is silent, which must not pass for good news."""
    metadata, causes = incidents.schema.metadata or {}, unestimated(incidents)
    sentences = [f"{cause}." for cause in causes.values()]
    if titles := [t for t in json.loads(metadata.get(b"unjudged", "[]")) if t not in causes]:
        sentences.append(
            f"Nothing has fired for {', '.join(map(repr, titles))}, as no window has been judged "
            "yet: a window must be over and come after the baseline, and most rules need labels."
        )
    return visible(" ".join(sentences)) or None


def unestimated(incidents: pa.Table) -> dict[str, str]:
    """By a rule's title, why it has no estimate to judge the latest window by."""
    causes = json.loads((incidents.schema.metadata or {}).get(b"unestimated", "{}"))
    return {title: f"{title!r} cannot judge {cause}" for title, cause in causes.items()}


def alert_records(incidents: pa.Table) -> list[dict[str, Any]]:
    """Plain JSON data: times in ISO 8601, and the slice columns together under "slice"."""
    slices = slice_columns(incidents)
    columns = [map(json.loads, spelled(column, _json)) for column in incidents.columns]
    records = []
    for row in zip(*columns, strict=True):
        record = dict(zip(incidents.column_names, row, strict=True))
        record["slice"] = {name: record.pop(name) for name in slices}
        records.append(record)
    return records


def slice_columns(incidents: pa.Table) -> list[str]:
    names: list[str] = incidents.column_names
    return names[names.index("resolved_at") + 1 : names.index("metric")]


def notice_lines(news: Notices) -> list[str]:
    withdrawn = (
        {"status": "resolved", "incident": name, "withdrawn": True} for name in news.withdrawn
    )
    return list(map(json.dumps, [*alert_records(news.table), *withdrawn]))


def _json(value: object) -> str:
    return json.dumps(value, default=str)
