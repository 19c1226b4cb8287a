"""`streamcm report`: a saved state in, metrics out."""

from __future__ import annotations

from typing import Any

import click

from streamcm.cli.config import config_option
from streamcm.cli.options import (
    either,
    option,
    positive_flag,
    slice_filter,
    switch,
    take_window,
    window_flags,
)
from streamcm.cli.output import Output, check_not_an_input, output_flags
from streamcm.cli.states import Estimating, load_with_positive


@click.command("report")
@click.argument("state")
@option("--by", metavar="COL", multiple=True, help="Keep only these slice columns.")
@switch("--no-slices", help="Roll every slice up.")
@window_flags
@switch("--no-windows", help="Take all time together.")
@option("--start", metavar="TIME", help="From this time on.")
@option("--end", metavar="TIME", help="Up to just before this time.")
@option("--where", metavar="COL=VALUE", multiple=True, help="Only these slices. Repeatable.")
@positive_flag
@output_flags
@config_option
def command(state: str, **given: Any) -> None:
    """Show a saved state's metrics, rolled up or cut into coarser windows."""
    loaded = load_with_positive(state, given.pop("positive"))
    own = loaded.settings.window
    query = _take_query(given, own.tz if own else "UTC")
    estimating = Estimating.taken_from(given)
    output = Output(estimating, **given)
    check_not_an_input((state,), output.output)
    output.show(loaded, output.results(loaded, **query), **query)


def _take_query(given: dict[str, Any], usual_tz: str) -> dict[str, Any]:
    either(given, "no_slices", "by")
    either(given, "no_windows", "window", "every", "tz")
    where = slice_filter(given.pop("where"))
    asked = {name: given.pop(name) for name in ("by", "start", "end")}
    asked |= {"where": where, "window": take_window(given, usual_tz)}
    query = {name: value for name, value in asked.items() if value}
    for flag, name, nothing in (("no_slices", "by", ()), ("no_windows", "window", None)):
        if given.pop(flag):
            query[name] = nothing
    return query
