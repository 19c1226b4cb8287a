"""What a reader must know to trust a state's numbers, on a terminal or a page."""

from __future__ import annotations

from typing import Any

from streamcm.accumulators.monitor import Monitor
from streamcm.counting.codes.vocabulary import MISSING
from streamcm.display.text import counted
from streamcm.inputs.labels import Spelling, listed
from streamcm.query.completeness import incomplete_text
from streamcm.query.view import View, unanswered


def cautions(state: Any) -> list[str]:
    if not isinstance(state, Monitor):
        return _misses(getattr(state, "unanswered", 0), hasattr(state, "roc_auc"))
    with state._lock:
        counts = state._settled()
        view, values = View(counts).freeze(counts), counts.outcomes.values()
    reading, found = view.reading, []
    if strays := list(dict.fromkeys(value for _, value in reading.strays(*values))):
        found.append(
            f"Rows with {listed(strays)} are bad rows, since the classes are whole numbers. To "
            "count such a value, name all the classes with --labels."
        )
    is_text = any(isinstance(label, str) for label in reading.labels)
    truths = zip(values[0], reading.rows.tolist(), strict=True)
    words = [value for value, row in truths if isinstance(value, Spelling) and row == MISSING]
    if words and is_text:
        found.append(
            f"The truth {listed(words)} was read as missing. If it is a class, name all the "
            "classes with --labels."
        )
    found += filter(
        None, [incomplete_text(view.starts[view.incomplete_panes], view.settings.window)]
    )
    return _misses(unanswered(view), view.settings.score is not None) + found


def _misses(events: int, are_scores: bool) -> list[str]:
    if not events:
        return []
    if are_scores:
        what = "score: misses at any threshold, and left out of the metrics of scores"
    else:
        what = "usable prediction, which counts as a miss"
    return [f"Unanswered: {counted(events, 'event')} had no {what}."]
