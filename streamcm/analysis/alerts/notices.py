"""What is new in a table of incidents, so that each one is announced once and closed once."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamcm.inputs.arrow import as_one_array, nulls_of, numbers_of, to_arrow, values_to_arrow


class Notices(NamedTuple):
    """table:     rows of incidents, in order, after a `status` of "firing" or "resolved".
    withdrawn: open incidents that the counts no longer bear out, as after a corrected label.
    announced: plain JSON data, to save once all this is delivered and to give the next time.
    """

    table: pa.Table
    withdrawn: list[str]
    announced: dict[str, Any]


def notices(incidents: pa.Table, announced: Mapping[str, Any] | None = None) -> Notices:
    """An open incident keeps its identity though late events or `keep=` move its first window."""
    last = {subject: dict(entry) for subject, entry in (announced or {}).items()}
    resolved_at = as_one_array(incidents["resolved_at"]).cast(pa.timestamp("us"))
    starts = numbers_of(as_one_array(incidents["window_start"]), np.int64).tolist()
    ends, is_open = numbers_of(resolved_at, np.int64).tolist(), nulls_of(resolved_at)
    news: list[tuple[int, int, str, str]] = []
    borne_out = set()
    for row, name in enumerate(incidents["incident"].to_pylist()):
        subject = name.partition("@")[0]
        start, end = starts[row], None if is_open is not None and is_open[row] else ends[row]
        entry = last.get(subject)
        if entry is None or not entry["open"]:
            # One that reopens, because a late event undid its recovery, is news again.
            if entry is not None and end is not None and start <= entry["since"]:
                continue
            if entry is not None and start <= entry["since"]:
                start = entry["since"] + 1000
                name = f"{subject}@{start // 1000}"
            entry = last[subject] = {"incident": name, "open": True, "since": start}
            news.append((start, row, "firing", name))
        if end is not None and end < entry["since"] - 1000:
            continue
        borne_out.add(subject)
        if end is not None:
            entry.update(open=False, since=max(end, entry["since"]))
            news.append((end, row, "resolved", entry["incident"]))
    gone = [entry for subject, entry in last.items() if entry["open"] and subject not in borne_out]
    for entry in gone:
        entry["open"] = False
    news.sort(key=lambda item: item[0])
    table = incidents.take(to_arrow(np.array([item[1] for item in news], np.int64)))
    names, statuses = (values_to_arrow([item[place] for item in news]) for place in (3, 2))
    table = table.set_column(table.num_columns - 1, "incident", names)
    return Notices(table.add_column(0, "status", statuses), [e["incident"] for e in gone], last)


def notices_of_judged(
    incidents: pa.Table, unjudged: Collection[str], before: dict[str, Any]
) -> Notices:
    """The incidents of a rule that cannot be judged stay as they were, and are not withdrawn."""
    rows = incidents.select(["incident", "alert"]).to_pylist()
    rules = {subject: entry.get("alert") for subject, entry in before.items()}
    rules |= {row["incident"].partition("@")[0]: row["alert"] for row in rows}
    kept = {s: entry for s, entry in before.items() if unjudged and rules[s] in (None, *unjudged)}
    news = notices(incidents, {s: entry for s, entry in before.items() if s not in kept})
    named = {s: entry | {"alert": rules[s]} for s, entry in news.announced.items()}
    return Notices(news.table, news.withdrawn, kept | named)
