"""A multilabel matrix as text: its `repr`, and the full report."""

from __future__ import annotations

from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np

from streamcm.display.report import listing_text
from streamcm.display.summary import LONGEST_NAME, Listing, tally_line
from streamcm.display.text import amount_text, counted, metric_text, short_names
from streamcm.errors import InputError, shown
from streamcm.metrics.margins import one_against_rest
from streamcm.metrics.multilabel import SET_METRICS
from streamcm.metrics.question import AVERAGES, ask

if TYPE_CHECKING:
    from streamcm.accumulators.multilabel import MultilabelReads

_MOST_LISTED, _WORST = 50, 10
_LABEL_METRICS = ("precision", "recall", "f1")


def multilabel_repr(matrix: MultilabelReads) -> str:
    frozen = matrix.snapshot()
    names = (*SET_METRICS, "micro_f1", "macro_f1", "samples_f1") if frozen.n else ()
    metrics = ", ".join(f"{name} {metric_text(frozen.metric(name))}" for name in names)
    return "\n".join(filter(None, [_headline(matrix, frozen), metrics, _left_out(frozen)]))


def multilabel_report(matrix: MultilabelReads, digits: int = 4) -> str:
    """Every label of a few; of many, the worst."""
    if isinstance(digits, bool) or not isinstance(digits, Integral) or not 0 <= digits <= 17:
        raise InputError(f"digits must be a whole number from 0 to 17, not {shown(digits)}")
    frozen = matrix.snapshot()

    def row(title: str, *names: str) -> list[str]:
        return [title, *(metric_text(frozen.metric(name), digits) for name in names)]

    sections = [_headline(matrix, frozen), _left_out(frozen)]
    if frozen.n:
        means = [row(a, *(f"{a}_{m}" for m in _LABEL_METRICS)) for a in (*AVERAGES, "samples")]
        sections += [
            listing_text(_labels(frozen, digits)),
            listing_text(Listing("Averages", ["", *_LABEL_METRICS], means)),
            listing_text(Listing("Whole sets", [], [row(name, name) for name in SET_METRICS])),
        ]
    return "\n\n".join(filter(None, sections))


def _headline(matrix: MultilabelReads, frozen: MultilabelReads) -> str:
    facts = [counted(frozen.n, "event"), counted(len(frozen.labels), "label")]
    if frozen.weighted:
        facts.insert(1, f"total weight {amount_text(frozen.total_weight)}")
    return f"{type(matrix).__name__}: {', '.join(facts)}"


def _left_out(frozen: MultilabelReads) -> str:
    return tally_line(frozen.tally) if frozen.tally["received"] != frozen.n else ""


def _labels(frozen: MultilabelReads, digits: int) -> Listing:
    labels, outcomes = frozen._by_label()
    values = np.array([one_against_rest(ask(name), *outcomes) for name in _LABEL_METRICS])
    title, places = "Each label", np.arange(len(labels))
    if len(labels) > _MOST_LISTED:
        # A label that never occurred has no F1, and NaN sorts last.
        places = np.lexsort([-(outcomes[0] + outcomes[2]), values[-1]])[:_WORST]
        title = f"The worst {_WORST} of {len(labels):,} labels, by f1"
    names = short_names([labels[place] for place in places], LONGEST_NAME)
    rows = [
        [name, *(metric_text(value, digits) for value in own), *map(amount_text, amounts)]
        for name, own, amounts in zip(
            names, values.T[places].tolist(), outcomes.T[places].tolist(), strict=True
        )
    ]
    return Listing(title, ["label", *_LABEL_METRICS, "tp", "fp", "fn", "tn"], rows)
