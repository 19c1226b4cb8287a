"""Flags that compare, tune and explain share."""

from __future__ import annotations

import csv
import sys
from collections.abc import Iterable
from typing import Any

import click

from streamcm.cli.options import (
    flags,
    option,
    reading_flags,
    row_flags,
    take_reading,
    take_row_settings,
)
from streamcm.errors import InputError, shown
from streamcm.inputs.labels import Spelling

COST = "TRUE,PREDICTED=COST"

file_flags = flags(
    option("--true", metavar="COL", help="The true class. Without it, the files are saved states."),
    click.option("--scale", type=click.Choice(["probability", "logit"]), help="Of the scores."),
    row_flags,
    reading_flags,
)
level_flag = option("--interval", metavar="LEVEL", type=float, default=0.95, help="0.95 if unset.")

_OF_FILES = (
    *("pred", "score", "threshold", "scale", "weight", "positive", "labels", "ignore"),
    "unobserved",
    *("unanswered", "skip_bad_rows", "input_format", "encoding", "multiline", "row_names"),
)


def file_settings(files: tuple[str, ...], given: dict[str, Any]) -> dict[str, Any] | None:
    """The keywords for reading predictions, or None where the files are saved states."""
    if not files and (given["true"] is None or sys.stdin.isatty()):
        raise InputError("name saved states, or files of predictions with --true")
    if given["true"] is None:
        for name in _OF_FILES:
            if given.get(name) is not False and given.get(name) not in (None, ()):
                raise InputError(f"--{name.replace('_', '-')} is for predictions, with --true COL")
        return None
    own = {"true": given["true"], "scale": given["scale"] or "probability"}
    return own | take_row_settings(given.copy()) | take_reading(given.copy())


def costs_from(texts: Iterable[str]) -> dict[tuple[Spelling, Spelling], float]:
    costs = {}
    for text in texts:
        classes, _, price = text.rpartition("=")
        try:
            true, predicted = next(csv.reader([classes]))
            costs[Spelling(true.strip()), Spelling(predicted.strip())] = float(price)
        except (ValueError, csv.Error):
            raise InputError(f"--cost takes {COST}, not {shown(text)}") from None
    return costs
