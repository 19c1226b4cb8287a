"""`streamcm compare`: states or columns of predictions in, a ranking out."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import partial
from typing import Any

import click
import pyarrow as pa

from streamcm.analysis.compare.ranking import check_names, compare
from streamcm.cli import checks
from streamcm.cli.config import config_option
from streamcm.cli.options import option
from streamcm.cli.output import write
from streamcm.cli.tuning_flags import file_flags, file_settings, level_flag
from streamcm.display import tables
from streamcm.display.notes import skipped_answers
from streamcm.display.text import tally_line, visible
from streamcm.errors import InputError, shown
from streamcm.metrics.catalog import SCORE_METRICS
from streamcm.query.view import complete_part
from streamcm.sources.compare_files import compare_files
from streamcm.storage.states import load


@click.command("compare")
@click.argument("files", nargs=-1)
@file_flags
@option("--pred", metavar="COL", multiple=True, help="One model's predictions. Repeatable.")
@option("--score", metavar="COL", multiple=True, help="One model's scores. Repeatable.")
@option("--threshold", metavar="X", type=float, help="Positive means score >= X.")
@option("--metric", metavar="NAME", help="Accuracy by default; roc_auc without a threshold.")
@level_flag
@click.option("--format", type=click.Choice(["table", "json", "csv"], case_sensitive=False))
@checks.limit_flags
@config_option
def command(files: tuple[str, ...], metric: str | None, **given: Any) -> None:
    """Rank saved states, or models that scored the same events, with intervals on the differences.

    --fail-under and --fail-over judge the winner.
    """
    limits = checks.limits_from(given["fail_under"], given["fail_over"])
    rank = _ranker(files, given)
    table = rank(metric)
    if {*files} <= {"-"} and any(limit.metric not in table.column_names for limit in limits):
        raise InputError("a limit on another metric reads the data again, so name a file")
    failures: list[str] = []
    for limit in limits:
        judged = table if limit.metric in table.column_names else rank(limit.metric)
        winner = judged["name"].to_pylist().index(table["name"][0].as_py())
        failures += checks.breaches(judged.slice(winner, 1), [limit])
    _show(table, given["format"])
    checks.fail_if_any(failures)


def _ranker(files: tuple[str, ...], given: dict[str, Any]) -> Callable[[str | None], pa.Table]:
    """Ranks the models by a metric. States are loaded once; predictions are read each time."""
    if (settings := file_settings(files, dict(given))) is not None:
        return partial(_ranked_predictions, files, given, settings)
    check_names(files)
    states = {path: _snapshot(path) for path in files}
    unset = all(s.settings.score and s.settings.threshold is None for s in states.values())
    return lambda metric: compare(states, metric or _usual(unset), level=given["interval"])


def _ranked_predictions(
    files: tuple[str, ...], given: dict[str, Any], settings: dict[str, Any], metric: str | None
) -> pa.Table:
    scores, threshold = bool(given["score"]), given["threshold"]
    if bool(given["pred"]) == scores:
        raise InputError("name each model's column with --pred, or else each with --score")
    if not scores and (threshold is not None or metric in SCORE_METRICS):
        raise InputError(f"{'--threshold' if threshold is not None else metric} needs --score")
    return compare_files(
        files or "-",
        given["pred"] or given["score"],
        metric or _usual(scores and threshold is None),
        level=given["interval"],
        scores=scores,
        threshold=threshold,
        **settings,
    )


def _snapshot(path: str) -> Any:
    whole, passed_over = complete_part(state := load(path))
    for note in filter(None, (skipped_answers(state), passed_over)):
        click.echo(visible(f"{path}: {note}"), err=True)
    return whole.snapshot()


def _usual(only_scores: bool) -> str:
    return "roc_auc" if only_scores else "accuracy"


def _show(table: pa.Table, format: str | None) -> None:
    notes = table.schema.metadata
    method, tally = notes[b"method"].decode(), json.loads(notes.get(b"tally", "{}"))
    if format == "json":
        write(tables.as_json(table, tally, method=method), None)
    elif format == "csv":
        write(tables.as_csv(table), None)
    else:
        unused = ["paired", *(["p_value"] if "McNemar" not in method else [])]
        lines = [tables.as_text(table.drop_columns(unused)), "", _verdict(table), method]
        if any(table["sparse"].to_pylist()):
            lines.append(
                "Sparse rows rest on few events, disagreements or score bins; trust them less."
            )
        write("\n".join(lines), None)
    if tally.get("counted") != tally.get("received"):
        click.echo(tally_line(tally), err=True)


def _verdict(table: pa.Table) -> str:
    best, *rest = table.to_pylist()
    close = sum(
        not (row["difference_low"] > 0 or row["difference_high"] < 0)
        or row["p_value"] > 1 - float(table.schema.metadata[b"level"])
        for row in rest
    )
    name = visible(shown(best["name"]))
    if not close:
        return f"{name} is best, by more than chance explains."
    others = "the other" if len(rest) == 1 else f"{close:,} of the others"
    return f"{name} comes first, but has not been shown to be better than {others}."
