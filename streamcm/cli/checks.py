"""What makes a run fail although its input was good: limits on metrics, and firing alerts."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import click
import pyarrow as pa

from streamcm.cli.config import beside_config, section
from streamcm.cli.options import flags, option, pair
from streamcm.display.tables import key_count, spelled
from streamcm.display.text import counted, value_text, visible
from streamcm.errors import InputError, shown
from streamcm.metrics.names import higher_is_better

if TYPE_CHECKING:
    from streamcm.analysis.alerts.rules import Rule

_MOST_LISTED = 10

limit_flags = flags(
    option("--fail-under", metavar="NAME=VALUE", multiple=True, help="Exit with 1 below this."),
    option("--fail-over", metavar="NAME=VALUE", multiple=True, help="Exit with 1 above this."),
)
budget_flag = option(
    "--false-alarm-every",
    metavar="N",
    type=float,
    default=30,
    help="Windows for each false alarm, over all [[alerts]] of --config. 30 by default.",
)


class Limit(NamedTuple):
    metric: str
    value: float
    is_floor: bool


def limits_from(floors: Iterable[str], ceilings: Iterable[str]) -> list[Limit]:
    limits = []
    for texts, flag, other in ((floors, "under", "over"), (ceilings, "over", "under")):
        for name, value in (pair(text, f"--fail-{flag}", "NAME=VALUE") for text in texts):
            try:
                limit = Limit(name.strip(), float(value), flag == "under")
            except ValueError:
                limit = Limit(name, math.nan, True)
            if math.isnan(limit.value):
                raise InputError(f"--fail-{flag} takes NAME=VALUE, and {shown(value)} is no number")
            if higher_is_better(limit.metric) != limit.is_floor:
                raise InputError(f"that would fail a good {limit.metric}: use --fail-{other}")
            limits.append(limit)
    return limits


def breaches(table: pa.Table, limits: Iterable[Limit]) -> Iterator[str]:
    """A sentence for each row past a limit. What is undefined has not been shown to pass."""
    names = table.column_names[: key_count(table)]
    for metric, limit, is_floor in limits:
        if not len(table):
            yield f"{metric} is undefined: nothing was counted that could be judged"
        for row, value in enumerate(table[metric].to_pylist()):
            if not (value >= limit if is_floor else value <= limit):
                key = (
                    f"{name} {spelled(table[name][row : row + 1], value_text)[0]}" for name in names
                )
                place = ", ".join(part for part in key if not part.startswith("window_end "))
                side = f"{value:.6g}, {'under' if is_floor else 'over'} {limit:g}"
                verdict = f"{metric} is {'undefined' if math.isnan(value) else side}"
                verdict += _unseen(table.slice(row, 1).to_pylist()[0], math.isnan(value))
                yield f"{place}: {verdict}" if place else verdict


def _unseen(row: Mapping[str, Any], is_undefined: bool) -> str:
    if is_undefined and row.get("unobserved"):
        return f", with {counted(row['unobserved'], 'outcome')} unobserved"
    return ", and a flagged class has only default labels" * bool(row.get("only_defaults"))


def fail_if_any(reasons: Iterable[str]) -> None:
    listed = list(reasons)
    if len(listed) > _MOST_LISTED:
        listed[_MOST_LISTED:] = [f"and {len(listed) - _MOST_LISTED:,} more"]
    for reason in listed:
        click.echo(visible(f"Failed: {reason}"), err=True)
    if listed:
        raise click.exceptions.Exit(1)


def configured_rules() -> list[Rule]:
    """The `[[alerts]]` of the running command's file."""
    if not (tables := section("alerts")):
        return []
    from streamcm.analysis.alerts.rules import rules_from_config
    from streamcm.storage.states import load

    return rules_from_config(
        tables, lambda path: load(path if "://" in path else beside_config(path))
    )
