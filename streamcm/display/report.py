"""A confusion matrix as text: its `repr`, and the full report."""

from __future__ import annotations

from numbers import Integral
from typing import TYPE_CHECKING

from streamcm.display import summary
from streamcm.display.summary import LONGEST_NAME, Listing
from streamcm.display.text import aligned, amount_text, class_names, metric_text, width
from streamcm.errors import InputError, shown
from streamcm.metrics.question import AVERAGES, ask

if TYPE_CHECKING:
    from streamcm.accumulators.matrix_reads import MatrixReads

_MOST_IN_REPR, _MOST_IN_GRID, _MOST_LISTED = 10, 30, 50
_WIDEST_GRID = 100
_CLASS_METRICS = ("precision", "recall", "f1")
_MATRIX_METRICS = ("accuracy", "error_rate", "balanced_accuracy", "mcc", "kappa")
_BINARY_METRICS = (*_CLASS_METRICS, "specificity", "npv", "type_i_error", "type_ii_error")


def matrix_repr(matrix: MatrixReads) -> str:
    """A few lines at any number of classes."""
    frozen = matrix.snapshot()
    lines = [summary.headline(matrix, frozen)]
    if frozen.n:
        if len(frozen.labels) <= _MOST_IN_REPR:
            lines.append(_grid(frozen))
        else:
            lines.append(listing_text(summary.confused_pairs(frozen, 3)))
        lines.append(summary.metrics_line(frozen))
    return "\n".join(filter(None, [*lines, summary.left_out(frozen)]))


def matrix_report(matrix: MatrixReads, digits: int = 4) -> str:
    """Everything about a few classes; about many, the worst classes and pairs."""
    if isinstance(digits, bool) or not isinstance(digits, Integral) or not 0 <= digits <= 17:
        raise InputError(f"digits must be a whole number from 0 to 17, not {shown(digits)}")
    frozen = matrix.snapshot()
    sections = [summary.headline(matrix, frozen), summary.left_out(frozen)]
    if frozen.n:
        classes = len(frozen.labels)
        if classes <= _MOST_IN_GRID:
            sections.append(_grid(frozen))
        sections.append(listing_text(_classes(frozen, digits)))
        if frozen.positive is not None:
            sections.append(listing_text(_binary(frozen, digits)))
        whole = [[name, metric_text(frozen.metric(name), digits)] for name in _MATRIX_METRICS]
        sections.append(listing_text(Listing("Whole matrix", [], whole)))
        pairs = summary.confused_pairs(frozen, 5 if classes <= _MOST_IN_GRID else 10)
        sections.append(listing_text(pairs))
    return "\n\n".join(filter(None, sections))


def listing_text(listing: Listing) -> str:
    if not listing.rows:
        return ""
    rows = [listing.header, *listing.rows] if listing.header else listing.rows
    lines = aligned(list(zip(*rows, strict=True)), listing.names).split("\n")
    return "\n".join([listing.title, *(f"  {line}".rstrip() for line in lines)])


def _grid(frozen: MatrixReads) -> str:
    labels, matrix = frozen._grid()
    names = class_names(labels, LONGEST_NAME)
    columns = [list(map(amount_text, column)) for column in matrix.T.tolist()]

    def drawn(row_names: list[str], column_names: list[str]) -> str:
        headed = [[name, *cells] for name, cells in zip(column_names, columns, strict=True)]
        return aligned([["true \\ predicted", *row_names[: len(matrix)]], *headed])

    named = drawn(names, names)
    numbers = [f"[{place}]" for place in range(1, len(names) + 1)]
    numbered = drawn(
        [f"{n} {name}" for n, name in zip(numbers, names, strict=True)],
        numbers[: len(matrix)] + names[len(matrix) :],
    )
    fits = width(named.partition("\n")[0]) <= max(_WIDEST_GRID, numbered.index("\n"))
    return named if fits else numbered


def _classes(frozen: MatrixReads, digits: int) -> Listing:
    labels, margins = frozen._by_label()
    title, places = "Each class", list(range(len(labels)))
    if len(labels) > _MOST_LISTED:
        place_of = dict(zip(labels, places, strict=True))
        places = [place_of[worst.label] for worst in frozen.worst_classes(10)]
        title = f"The worst {len(places)} of {len(labels):,} classes, by f1"
    names = class_names([labels[place] for place in places], LONGEST_NAME)
    values = [margins.each_class(ask(metric))[places].tolist() for metric in _CLASS_METRICS]
    supports = (margins.tp + margins.fn)[places].tolist()
    rows = [
        [name, *(metric_text(value, digits) for value in own), amount_text(support)]
        for name, support, *own in zip(names, supports, *values, strict=True)
    ]
    rows.append([""] * 5)
    total = amount_text(frozen.total_weight if frozen.weighted else frozen.n)
    for average in AVERAGES:
        means = (metric_text(frozen.metric(f"{average}_{m}"), digits) for m in _CLASS_METRICS)
        rows.append([f"{average} average", *means, total])
    return Listing(title, ["class", *_CLASS_METRICS, "support"], rows)


def _binary(frozen: MatrixReads, digits: int) -> Listing:
    rows = [[name, amount_text(frozen.metric(name))] for name in ("tp", "fp", "fn", "tn")]
    rows += [[name, metric_text(frozen.metric(name), digits)] for name in _BINARY_METRICS]
    return Listing(f"Positive class: {summary.positive_name(frozen)}", [], rows)
