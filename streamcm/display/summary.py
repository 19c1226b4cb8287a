"""What text and notebook views say about a matrix, whatever its size."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from streamcm.accumulators.matrix_reads import MatrixReads
from streamcm.display.text import (
    amount_text,
    class_names,
    clipped,
    counted,
    metric_text,
    value_text,
    visible,
)
from streamcm.errors import InputError

LONGEST_NAME = 40
_JOIN_TALLY = {
    "defaulted": "The default label stands in for the truth of {}.",
    "expired": "The ids of {} passed the horizon.",
    "expired_unlabelled": "Of those, {} never had a label.",
}


class Listing(NamedTuple):
    """A small table of text, whose first `names` columns are not numbers."""

    title: str
    header: list[str]
    rows: list[list[str]]
    names: int = 1


def matrix_of(frozen: Any) -> MatrixReads | None:
    """A snapshot's matrix, if it has one predicted class an event."""
    if isinstance(frozen, MatrixReads):
        return frozen
    if getattr(frozen, "threshold", None) is not None:
        return frozen.at(frozen.threshold)  # type: ignore[no-any-return]
    return frozen.predictions() if hasattr(frozen, "predictions") else None


def headline(matrix: MatrixReads, frozen: MatrixReads) -> str:
    """`frozen` is a snapshot of `matrix`, which alone knows its kind and window."""
    facts = [counted(frozen.n, "event"), counted(len(frozen.labels), "class", "classes")]
    if frozen.weighted:
        facts.insert(1, f"total weight {amount_text(frozen.total_weight)}")
    if frozen.unanswered:
        facts.insert(1, f"{frozen.unanswered:,} unanswered")
    if matrix.window is not None:
        facts.append(f"window {matrix.window!r}")
    return f"{type(matrix).__name__.replace('Threshold', '')}: {', '.join(facts)}"


def metrics_line(frozen: MatrixReads) -> str:
    binary = frozen.positive is not None
    names = ("accuracy", "precision", "recall", "f1") if binary else ("accuracy", "macro_f1")
    try:
        line = ", ".join(f"{name} {metric_text(frozen.metric(name))}" for name in names)
    except InputError as error:  # a repr must not fail
        return visible(str(error))
    return f"{line} (positive: {positive_name(frozen)})" if binary else line


def positive_name(frozen: MatrixReads) -> str:
    return clipped(value_text(frozen.positive), LONGEST_NAME)


def confused_pairs(frozen: MatrixReads, most: int) -> Listing:
    pairs = frozen.most_confused(most)
    labels = list(dict.fromkeys(label for pair in pairs for label in pair[:2]))
    names = dict(zip(labels, class_names(labels, LONGEST_NAME), strict=True))
    header = ["true", "predicted", "weight" if frozen.weighted else "count"]
    rows = [[names[true], names[pred], amount_text(amount)] for true, pred, amount in pairs]
    return Listing("Most confused", header, rows, names=2)


def tally_line(tally: Mapping[str, int], noun: str = "event") -> str:
    """One sentence that accounts for every event received."""
    reasons = [
        f"{number:,} {visible(reason).replace('_', ' ')}"
        for reason, number in tally.items()
        if number and reason not in ("received", "counted")
    ]
    received = counted(tally["received"], noun)
    if not reasons:
        return f"Counted {received}, with none left out."
    return f"Counted {tally['counted']:,} of {received}; left out: {', '.join(reasons)}."


def join_lines(monitor: Any) -> list[str]:
    """What became of the predictions and labels of a join."""
    lines = [tally_line(monitor.tally, "prediction"), tally_line(monitor.label_tally, "label")]
    for row in monitor.results([], by=[], window=None).to_pylist():
        if pairs := row.get("unlabelled_by_class"):
            largest = sorted(pairs, key=lambda pair: -pair[1])[:10]
            classes = (f"{clipped(value_text(c), LONGEST_NAME)}: {n:,}" for c, n in largest)
            lines.append(f"Still unlabelled, by predicted class: {', '.join(classes)}.")
    told = (
        _JOIN_TALLY[name].format(counted(n, "prediction")) for name, n in monitor.join_tally.items()
    )
    return [*lines, *told]


def left_out(frozen: MatrixReads) -> str:
    """The tally's sentence, or nothing if every event counts."""
    tally = frozen.tally
    return tally_line(tally) if tally["received"] != tally["counted"] else ""
