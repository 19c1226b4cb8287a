"""`streamcm explain`: two states or two periods in, the reasons for the change out."""

from __future__ import annotations

from typing import Any

import click

from streamcm.cli.options import option, slice_filter, switch
from streamcm.cli.tuning_flags import COST, costs_from
from streamcm.display.explanation import explanation_json, explanation_text
from streamcm.errors import InputError, shown
from streamcm.monitoring.explanation import explain
from streamcm.storage.states import load

_PERIOD = "START..END"


@click.command("explain")
@click.argument("state")
@click.argument("other", required=False)
@option("--at", metavar="TIME", help="Compare all before this time with all from it on.")
@option("--before", metavar=_PERIOD, help="The first period. Either end may be left out.")
@option("--after", metavar=_PERIOD, help="The second period.")
@option("--metric", metavar="NAME", help="By default accuracy, or else roc_auc or subset_accuracy.")
@option("--cost", metavar=COST, multiple=True, help="Explain the cost instead. Repeatable.")
@option("--by", metavar="COL", multiple=True, help="Keep only these slice columns.")
@switch("--no-slices", help="Roll every slice up.")
@option("--where", metavar="COL=VALUE", multiple=True, help="Only these slices. Repeatable.")
@option("--top", metavar="N", type=click.IntRange(1, 2**31), help="Rows of each table.")
@click.option("--format", type=click.Choice(["table", "json"], case_sensitive=False))
def command(state: str, other: str | None, **given: Any) -> None:
    """Say which slices and confused pairs account for a change, from STATE to OTHER or in time."""
    periods = {name: _period(given[name], f"--{name}") for name in ("before", "after")}
    if given["at"] is not None:
        if any(periods.values()):
            raise InputError("--at takes the place of --before and --after")
        periods = {"before": (None, given["at"]), "after": (given["at"], None)}
    if other is None and not all(periods.values()):
        raise InputError("give two states, or one with --at, or with --before and --after")
    if given["no_slices"] and given["by"]:
        raise InputError("--no-slices contradicts --by")
    states: list[Any] = [load(path) for path in (state, other) if path is not None]
    found = explain(
        *states,
        before=periods["before"],
        after=periods["after"],
        metric=given["metric"],
        costs=costs_from(given["cost"]) or None,
        by=() if given["no_slices"] else given["by"] or None,
        where=slice_filter(given["where"]),
    )
    if given["format"] == "json":
        click.echo(explanation_json(found, given["top"]))
    else:
        click.echo(explanation_text(found, given["top"] or 5))


def _period(text: str | None, flag: str) -> tuple[str | None, str | None] | None:
    if text is None:
        return None
    start, dots, end = text.partition("..")
    if not dots:
        raise InputError(f"{flag} takes {_PERIOD}, not {shown(text)}")
    return start.strip() or None, end.strip() or None
