"""What a person should be told about a finished count: what was left out, and likely slips."""

from __future__ import annotations

from typing import Any

from streamcm.counting.labels import Spelling, listed
from streamcm.display.summary import join_lines, tally_line
from streamcm.errors import InputError, shown
from streamcm.monitoring.monitor import Monitor


def notes_on(state: Any, rows: int) -> list[str]:
    tally = state.tally
    if getattr(state, "label_tally", None):
        notes = join_lines(state)
    else:
        is_whole = tally["counted"] == tally["received"] > 0
        notes = [] if is_whole else [tally_line(tally)]
    if tally["counted"] and not rows:
        notes.append("No window or slice matches.")
    true, predicted = _classes(state)
    if len(true) > 1 and len(predicted) > 1 and not true & predicted:
        notes.append(
            f"No class is both true ({listed(sorted(true), 3)}) and predicted "
            f"({listed(sorted(predicted), 3)}). Are they spelled differently?"
        )
    words = [c for c in sorted(true & predicted) if isinstance(c, str) and Spelling(c).says_missing]
    if words and state.settings.rules.labels is None:
        notes.append(
            f"{listed(words)} is counted as a class, since both columns hold it. If it means "
            "missing, name the classes with --labels."
        )
    return notes


def check_positive_occurs(monitor: Monitor) -> None:
    """In a finished count, two other classes and none of the positive one mean a misspelling."""
    settings, classes = monitor.settings, set.union(*_classes(monitor))
    if settings.rules.positive is not None and settings.rules.labels is None and len(classes) > 1:
        positive = monitor.snapshot().positive
        if positive not in classes:
            raise InputError(
                f"--positive {shown(positive)} never occurs; the classes are "
                f"{listed(sorted(classes))}. If that is right, name them all with --labels"
            )


def _classes(state: Any) -> tuple[set[Any], set[Any]]:
    """The true and the predicted classes of a monitor, where each event has one of each."""
    return state._classes() if isinstance(state, Monitor) else (set(), set())
