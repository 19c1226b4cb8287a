"""`streamcm explain`: two states or two periods in, the reasons for the change out."""

from __future__ import annotations

from typing import Any

import click

from streamcm.analysis.explanation import explain
from streamcm.cli.config import config_option
from streamcm.cli.options import either, option, positive_flag, slice_filter, switch
from streamcm.cli.states import load_with_positive
from streamcm.cli.tuning_flags import COST, costs_from
from streamcm.display.explanation import explanation_json, explanation_text
from streamcm.display.notes import skipped_answers
from streamcm.display.text import visible
from streamcm.errors import InputError, shown

_PERIOD = "START..END"


@click.command("explain")
@click.argument("state")
@click.argument("other", required=False)
@option("--at", metavar="TIME", help="Compare all before this time with all from it on.")
@option("--before", metavar=_PERIOD, help="The first period. Either end may be left out.")
@option("--after", metavar=_PERIOD, help="The second period.")
@option("--metric", metavar="NAME", multiple=True, help="Such as recall. Of several, the first.")
@positive_flag
@option("--cost", metavar=COST, multiple=True, help="Explain the cost instead. Repeatable.")
@option("--by", metavar="COL", multiple=True, help="Keep only these slice columns.")
@switch("--no-slices", help="Roll every slice up.")
@option("--where", metavar="COL=VALUE", multiple=True, help="Only these slices. Repeatable.")
@option("--top", metavar="N", type=click.IntRange(1, 2**31), help="Rows of each table.")
@click.option("--format", type=click.Choice(["table", "json"], case_sensitive=False))
@config_option
def command(state: str, other: str | None, **given: Any) -> None:
    """Say which slices and confused pairs account for a change, from STATE to OTHER or in time."""
    either(given, "at", "before", "after")
    either(given, "cost", "metric")
    either(given, "no_slices", "by")
    periods = {name: _period(given[name], f"--{name}") for name in ("before", "after")}
    if given["at"] is not None:
        periods = {"before": (None, given["at"]), "after": (given["at"], None)}
    if other is None and not all(periods.values()):
        raise InputError("give two states, or one with --at, or with --before and --after")
    states = [
        load_with_positive(path, given["positive"]) for path in (state, other) if path is not None
    ]
    found = explain(
        *states,
        before=periods["before"],
        after=periods["after"],
        metric=given["metric"][0] if given["metric"] else None,
        costs=costs_from(given["cost"] or ()) or None,
        by=() if given["no_slices"] else given["by"] or None,
        where=slice_filter(given["where"]),
    )
    for path, each in zip((state, other), states, strict=True) if other else ():
        if note := skipped_answers(each):
            click.echo(visible(f"{path}: {note}"), err=True)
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
