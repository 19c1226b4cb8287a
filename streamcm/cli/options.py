"""Flags that several commands share, and their meaning in the library's terms."""

from __future__ import annotations

import csv
from collections.abc import Callable, Iterable
from typing import Any

import click

from streamcm.counting.settings import MAX_SLICES
from streamcm.errors import InputError, shown
from streamcm.inputs.labels import Spelling
from streamcm.inputs.times.windows import Sliding, Tumbling, Window
from streamcm.sources.formats import FORMATS

Decorator = Callable[[Any], Any]


def flags(*options: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def option(*names: str, metavar: str, help: str, **more: Any) -> Decorator:
    return click.option(*names, metavar=metavar, help=help, **more)


def switch(name: str, help: str) -> Decorator:
    return click.option(name, is_flag=True, help=help)


window_flags = flags(
    option("--window", metavar="LENGTH", help="Windows of 5m, 1h, 1d, 1w, 1mo and so on."),
    option("--every", metavar="LENGTH", help="Let the windows slide by this step."),
    option("--tz", metavar="ZONE", help="The time zone of days, weeks and months."),
)

positive_flag = option(
    "--positive", metavar="LABEL", help="The class that binary metrics are about."
)

row_flags = flags(
    option("--weight", metavar="COL", help="Each event's weight."),
    positive_flag,
    option("--labels", metavar="A,B,...", help="The classes, in order. Others are tallied."),
    option("--ignore", metavar="LABEL", multiple=True, help="Drop events with this truth."),
    click.option(
        "--unanswered",
        type=click.Choice(["wrong", "skip"]),
        help="An event without a usable prediction is wrong, unless you skip it.",
    ),
    switch("--skip-bad-rows", help="Tally malformed rows instead of stopping."),
)

counting_flags = flags(
    option("--true", metavar="COL", help="The true class. Required, unless --reference names it."),
    option("--pred", metavar="COL", help="The predicted class."),
    option("--score", metavar="COL", help="The score of the positive class."),
    option(
        "--probabilities", metavar="COL,...", help="A column for each of --labels, or one of lists."
    ),
    option("--confidence", metavar="COL", help="The model's confidence in its --pred."),
    option("--threshold", metavar="X", type=float, help="Positive means score >= X."),
    click.option(
        "--scale",
        type=click.Choice(["probability", "logit"]),
        default="probability",
        help="Whether scores are probabilities or any real number.",
    ),
    switch("--no-curves", help="Keep only the matrix at --threshold: smaller, but without AUC."),
    switch("--multilabel", help="Truth and predictions are lists of labels."),
    option("--separator", metavar="TEXT", help="They are text, with this between the labels."),
    click.option(
        "--indicators/--no-indicators",
        default=None,
        help="Whether the lists hold a 0 or 1 for each label.",
    ),
    row_flags,
    option("--sampling-weight", metavar="COL", help="How many events each label stands for."),
    option("--unobserved", metavar="COL", help="True where no label can ever come."),
    option("--by", metavar="COL", multiple=True, help="Slice by this column. Repeatable."),
    option("--time", metavar="COL", help="When each event happened."),
    window_flags,
    option("--input-tz", metavar="ZONE", help="The zone of times that name none."),
    option("--time-format", metavar="F", help="A strptime pattern, or s, ms, us or ns."),
    option("--keep", metavar="LENGTH", help="Fold older windows into one row."),
    option("--max-slices", metavar="N", type=int, default=MAX_SLICES, help="The slice limit."),
)

reading_flags = flags(
    click.option("--input-format", type=click.Choice(FORMATS), help="If the name does not say."),
    option("--encoding", metavar="NAME", help="Of text that is not Unicode or Windows-1252."),
    click.option(
        "--multiline/--no-multiline",
        default=None,
        help="Whether a quote in a CSV file joins lines that look like rows.",
    ),
    switch("--row-names", help="CSV rows begin with a name that has no heading, as from R."),
)

estimate_flags = flags(
    switch("--estimate", help="Add what each metric would be if every prediction had its label."),
    option("--reference", metavar="STATE", help="A labelled state or store to calibrate that by."),
)

join_flags = flags(
    option("--id", metavar="COL", help="What a label and its prediction share."),
    option("--truth-time", metavar="COL", help="Of two labels, the later by this column wins."),
    option("--model", metavar="COL", help="Lets several models score one id."),
    option("--default-label", metavar="LABEL", help="The class of what gets no label in time."),
    option("--default-after", metavar="LENGTH", help="How long that time is."),
)

_AS_THEY_ARE = (
    *("true", "pred", "score", "threshold", "scale", "by", "time"),
    *("input_tz", "time_format", "keep", "max_slices", "indicators"),
    *("confidence", "sampling_weight", "unobserved"),
)


def take_settings(given: dict[str, Any], usual_truth: str | None = None) -> dict[str, Any]:
    """Remove the counting flags from `given`, and return them as a monitor's keywords."""
    settings = {name: given.pop(name) for name in _AS_THEY_ARE}
    if settings["true"] is None:
        if usual_truth is None:
            raise InputError(
                "name the true class with --true. Without labels, give --estimate and --reference"
            )
        settings["true"] = usual_truth
    columns = given.pop("probabilities")
    settings["probabilities"] = columns and [name.strip() for name in next(csv.reader([columns]))]
    if [settings[name] for name in ("pred", "score", "probabilities")].count(None) != 2:
        raise InputError(
            "name the predictions with --pred, or their scores with --score or "
            "--probabilities: just one"
        )
    if settings["score"] is None and settings["threshold"] is not None:
        raise InputError("--threshold belongs to --score; --pred takes classes as they are")
    multilabel = given.pop("multilabel")
    window = take_window(given, "UTC")
    if (window is None) != (settings["time"] is None):
        raise InputError("--time and --window go together: a column of times, and a length")
    settings |= take_row_settings(given)
    return settings | {
        "window": window,
        "curves": not given.pop("no_curves"),
        "multilabel": given.pop("separator") or multilabel,
    }


def take_row_settings(given: dict[str, Any]) -> dict[str, Any]:
    """The same for `row_flags` alone."""
    positive, unanswered = given.pop("positive"), given.pop("unanswered")
    return {
        **({"unanswered": unanswered} if unanswered else {}),  # or else a store keeps its own
        "weight": given.pop("weight"),
        "positive": None if positive is None else label_of(positive),
        "labels": labels_of(given.pop("labels")),
        "ignore": [label_of(value) for value in given.pop("ignore")],
        "bad_rows": "skip" if given.pop("skip_bad_rows") else "raise",
    }


def take_reading(given: dict[str, Any]) -> dict[str, Any]:
    """The same for `reading_flags`, as keywords of `evaluate`."""
    reading = {name: given.pop(name) for name in ("encoding", "multiline", "row_names")}
    return reading | {"format": given.pop("input_format")}


def take_join(given: dict[str, Any]) -> dict[str, Any]:
    """Remove the join's flags from `given`, and return those that were set."""
    join = {name: given.pop(name) for name in ("id", "truth_time", "model", "default_after")}
    default = given.pop("default_label")
    join["default_label"] = None if default is None else label_of(default)
    return {name: value for name, value in join.items() if value is not None}


def either(given: dict[str, Any], flag: str, *rivals: str) -> None:
    """Of flags that exclude each other, one that was typed overrules one from --config."""
    source = click.get_current_context().get_parameter_source
    for rival in rivals:
        if given[flag] and given[rival]:
            filed = [
                n for n in (flag, rival) if source(n) is click.core.ParameterSource.DEFAULT_MAP
            ]
            if len(filed) != 1:
                raise InputError(f"--{flag} contradicts --{rival}".replace("_", "-"))
            given[filed[0]] = None


def slice_filter(conditions: Iterable[str]) -> dict[str, list[Spelling]]:
    where: dict[str, list[Spelling]] = {}
    for name, value in (pair(text, "--where", "COL=VALUE") for text in conditions):
        where.setdefault(name, []).append(Spelling(value.strip()))
    return where


def take_window(given: dict[str, Any], usual_tz: str) -> Window | None:
    length, every, tz = given.pop("window"), given.pop("every"), given.pop("tz")
    if length is None:
        if every or tz:
            raise InputError("--every and --tz belong to a --window")
        return None
    return Sliding(length, every, tz or usual_tz) if every else Tumbling(length, tz or usual_tz)


def pair(text: str, flag: str, shape: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"{flag} takes {shape}, not {shown(text)}")
    return name, value


def labels_of(text: str | None) -> list[Spelling] | None:
    return None if text is None else [label_of(value) for value in next(csv.reader([text]))]


def label_of(text: str) -> Spelling:
    if not text.strip():
        raise InputError("an empty label is a missing value, which is never a class")
    return Spelling(text.strip())
