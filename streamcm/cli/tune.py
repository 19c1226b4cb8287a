"""`streamcm tune`: scores in, the best threshold and what it gives out."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import click

from streamcm.accumulators.score_reads import ScoreReads
from streamcm.accumulators.score_thresholds import ThresholdSnapshot
from streamcm.cli import checks
from streamcm.cli.config import config_option
from streamcm.cli.options import option, pair
from streamcm.cli.output import check_not_an_input, write
from streamcm.cli.states import check_positive_occurs, single_state_results
from streamcm.cli.tuning_flags import COST, costs_from, file_flags, file_settings, level_flag
from streamcm.display import tables
from streamcm.display.figures import check_plot_path, save_figure, sized_figure
from streamcm.display.notes import notes_on
from streamcm.display.text import (
    NO_ANSWER,
    aligned,
    amount_text,
    metric_text,
    tally_line,
    value_text,
    visible,
)
from streamcm.errors import InputError, shown
from streamcm.inputs.spellings import Named
from streamcm.metrics.catalog import SCORE_METRICS
from streamcm.metrics.intervals import normal_quantile
from streamcm.query.whole import Whole
from streamcm.sources.evaluate import evaluate
from streamcm.storage.states import load

_AT_THRESHOLD = ("precision", "recall", "fpr", "f1", "accuracy")
_LIMIT = "NAME=VALUE"


@click.command("tune")
@click.argument("files", nargs=-1)
@file_flags
@option("--score", metavar="COL", help="The score of the positive class.")
@option("--unobserved", metavar="COL", help="True where no label can ever come.")
@option("--metric", metavar="NAME", help="What to make best. F1 by default.")
@option("--cost", metavar=COST, multiple=True, help="Make the cost least instead. Repeatable.")
@option("--at-least", metavar=_LIMIT, multiple=True, help="Such as recall=0.9. Repeatable.")
@option("--at-most", metavar=_LIMIT, multiple=True, help="Such as fpr=0.01. Repeatable.")
@option("--budget", metavar="N", type=float, help="The most events to flag.")
@level_flag
@click.option("--format", type=click.Choice(["table", "json"], case_sensitive=False))
@option("--plot", metavar="FILE", help="Draw the curves, with the chosen point.")
@checks.limit_flags
@config_option
def command(files: tuple[str, ...], metric: str | None, plot: str | None, **given: Any) -> None:
    """Choose the threshold for files of scores, or for a saved state that has scores."""
    limits = checks.limits_from(given["fail_under"], given["fail_over"])
    bounds = {name: _bounds(given[name], name) for name in ("at_least", "at_most")}
    spelled_costs, level = costs_from(given["cost"]), given["interval"]
    normal_quantile(level)
    if metric is not None and spelled_costs:
        raise InputError("choose a threshold by --metric or by --cost, not by both")
    if plot:
        check_plot_path(plot)
        check_not_an_input(files, plot)
    state = _state(files, given)
    scores = state.snapshot()
    if not isinstance(scores, ScoreReads):
        raise InputError(
            "this state has no scores to tune: count with --score, without --no-curves"
        )
    Whole.of(scores).check_known("roc_auc", "a threshold")
    if math.isnan(scores.roc_auc()):
        raise InputError(f"tuning needs events of both classes. {tally_line(state.tally)}")
    costs = {_among(scores.labels, cell): cost for cell, cost in spelled_costs.items()}
    threshold = scores.best_threshold(metric, costs=costs or None, budget=given["budget"], **bounds)
    if math.isnan(threshold):
        raise InputError(f"{metric or 'f1'} is undefined at every threshold within the limits")

    matrix, judged = scores.at(threshold), [limit.metric for limit in limits]
    asked = [*filter(None, [metric]), *bounds["at_least"], *bounds["at_most"], *judged]
    names = list(dict.fromkeys([*asked, *_AT_THRESHOLD, "roc_auc", "average_precision"]))
    table = single_state_results(matrix, [n for n in names if n not in SCORE_METRICS], False, level)
    of_scores = single_state_results(scores, [n for n in names if n in SCORE_METRICS], False, level)
    for name in [name for name in of_scores.column_names if name not in table.column_names]:
        table = table.append_column(name, of_scores[name])
    if of_scores["sparse"][0].as_py():
        table = table.drop_columns("sparse").append_column("sparse", of_scores["sparse"])
    flagged = sum(matrix[label, matrix.positive] for label in matrix.labels)
    found = {"threshold": threshold, "flagged": flagged}
    if costs:
        found["cost"] = matrix.cost(costs)

    if plot:
        save_figure(lambda figure: _draw(scores, matrix, figure), plot)
    if given["format"] == "json":
        cells = {"labels": matrix.labels, "matrix": matrix.to_numpy().tolist()}
        write(tables.as_json(table, state.tally, **found, **cells), None)
    else:
        write(_text(found, matrix, table.to_pylist()[0], names, level), None)
    for note in notes_on(state, len(table)):
        click.echo(visible(note), err=True)
    checks.fail_if_any(checks.breaches(table, limits))


def _state(files: tuple[str, ...], given: dict[str, Any]) -> Any:
    if (settings := file_settings(files, given)) is None:
        if len(files) > 1:
            raise InputError("give one saved state (see merge), or files with --true and --score")
        return load(files[0])
    if given["score"] is None:
        raise InputError("name the column of scores with --score")
    monitor = evaluate(
        files or "-", score=given["score"], unobserved=given["unobserved"], **settings
    )
    check_positive_occurs(monitor)
    return monitor


def _bounds(texts: Iterable[str], name: str) -> dict[str, float]:
    bounds: dict[str, float] = {}
    flag, stricter = f"--{name.replace('_', '-')}", max if name == "at_least" else min
    for metric, text in (pair(text, flag, _LIMIT) for text in texts):
        try:
            value = float(text)
        except ValueError:
            raise InputError(f"{flag} takes {_LIMIT}, and {shown(text)} is no number") from None
        bounds[metric.strip()] = stricter(value, bounds.get(metric.strip(), value))
    return bounds


def _among(labels: list[Any], cell: tuple[Any, Any]) -> tuple[Any, Any]:
    true, predicted = map(Named(labels).place, cell)
    if true is None or predicted is None:
        stray = cell[true is not None].text
        raise InputError(f"--cost names {shown(stray)}, but the classes are {shown(labels)}")
    return labels[true], labels[predicted]


def _text(
    found: dict[str, Any],
    matrix: ThresholdSnapshot,
    row: dict[str, Any],
    names: list[str],
    level: float,
) -> str:
    head = f"Threshold {found['threshold']!r} flags {amount_text(found['flagged'])}"
    head += f" of {amount_text(matrix.total_weight)}"
    head += f", at a cost of {amount_text(found['cost'])}." if "cost" in found else "."
    labels = list(map(value_text, matrix.labels))
    columns = zip(labels, matrix.to_numpy().T.tolist(), strict=True)
    grid = [["true \\ predicted", *labels], *([n, *map(amount_text, c)] for n, c in columns)]
    if matrix.unanswered:
        grid.append([NO_ANSWER, *(amount_text(matrix[label, None]) for label in matrix.labels)])
    titles = {"": "value", "_low": f"{100 * level:g}% low", "_high": "high"}
    values = ([title, *(metric_text(row[n + end]) for n in names)] for end, title in titles.items())
    notes = ["The threshold was chosen on these events, so expect a little less on new ones."]
    if not found["flagged"]:
        notes.append("Nothing is flagged: the highest score's events are too many, or do not pay.")
    if row["sparse"]:
        notes.append("Some intervals are widened, because a class has few events or errors.")
    parts = head, aligned(grid), aligned([["metric", *names], *values]), "\n".join(notes)
    return "\n\n".join(parts)


def _draw(scores: ScoreReads, matrix: ThresholdSnapshot, figure: Any) -> None:
    roc, precision = sized_figure(figure, 10.4, 4.8).subplots(1, 2)
    for ax, kind, point in (
        (roc, "roc", (matrix.fpr(), matrix.recall())),
        (precision, "precision_recall", (matrix.recall(), matrix.precision())),
    ):
        ax.plot(*point, "o", color="C3", zorder=3, label=f" threshold {matrix.threshold:.6g}")
        scores.plot(kind, ax)
