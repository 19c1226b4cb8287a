"""An explanation as text or JSON."""

from __future__ import annotations

import json
import math
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from streamcm.display.text import (
    NO_ANSWER,
    UNDEFINED,
    aligned,
    label_text,
    metric_text,
    visible,
)

if TYPE_CHECKING:
    from streamcm.analysis.explanation import Explanation

_TOTALS = ("before", "after", "change", "mix", "within", "unexplained")
_TABLES = ("slices", "pairs", "slice_pairs")
_EFFECTS = ("mix", "within", "effect")


def explanation_text(explanation: Explanation, top: int = 5) -> str:
    """The change, its parts, and the first rows of each table."""
    found, has_slices = explanation, explanation.slices.column_names[0] != "n_before"
    name = "cost per event" if found.metric == "cost" else found.metric
    values = f"from {metric_text(found.before)} to {metric_text(found.after)}"
    lines = [f"{name} went {values} ({_signed(found.change)})"]
    parts = {"within slices": found.within, "traffic mix": found.mix} if has_slices else {}
    if parts and abs(found.unexplained) >= 5e-5:
        parts["unexplained"] = found.unexplained
    if parts:
        lines.append(aligned([[f"  {part}" for part in parts], list(map(_signed, parts.values()))]))
    lines.append(visible(f"Largest effect: {found.summary}"))
    lines += filter(None, [found.incomplete])
    sections = {"Confused pairs": found.pairs}
    if has_slices:
        sections = {"Slices": found.slices, **sections, "Pairs within slices": found.slice_pairs}
    for title, table in sections.items():
        if len(table):
            shown = f" (the first {top:,} of {len(table):,})" if len(table) > top else ""
            lines += ["", f"{title}{shown}", _table_text(table.slice(0, top))]
    return "\n".join(lines)


def explanation_json(explanation: Explanation, top: int | None) -> str:
    document: dict[str, Any] = {"metric": explanation.metric, "summary": explanation.summary}
    document |= {name: _defined(getattr(explanation, name)) for name in _TOTALS}
    if explanation.incomplete:
        document["incomplete"] = explanation.incomplete
    for name in _TABLES:
        rows = getattr(explanation, name).slice(0, top).to_pylist()
        document[name] = [{key: _defined(value) for key, value in row.items()} for row in rows]
    return json.dumps(document, default=str)


def _table_text(table: pa.Table) -> str:
    names = table.column_names
    keys = names.index("n_before" if "n_before" in names else "share_before")
    columns = []
    for place, (name, values) in enumerate(table.to_pydict().items()):
        if place < keys:
            blank = NO_ANSWER if name == "predicted" else None
            cells = [label_text(blank if v is None else v) for v in (name, *values)]
        else:
            spell = (
                _signed if name in _EFFECTS else "{:,}".format if name[0] == "n" else metric_text
            )
            cells = [name, *map(spell, values)]
        columns.append(cells)
    return aligned(columns, names=keys)


def _signed(value: float) -> str:
    return UNDEFINED if math.isnan(value) else f"{value:+z.4f}"


def _defined(value: object) -> object:
    return None if isinstance(value, float) and not math.isfinite(value) else value
