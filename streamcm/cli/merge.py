"""`streamcm merge`: saved states in, their sum out."""

from __future__ import annotations

import os

import click

from streamcm.accumulators.state import LiveState
from streamcm.cli.options import option
from streamcm.cli.output import check_folder
from streamcm.display.text import tally_line
from streamcm.errors import InputError, shown
from streamcm.storage.states import load


@click.command("merge")
@click.argument("states", nargs=-1, required=True)
@option("--output", "-o", metavar="STATE", required=True, help="Where to save the sum.")
def command(states: tuple[str, ...], output: str) -> None:
    """Add saved states together, exactly."""
    check_folder(output)
    total = load(states[0])
    for path in states[1:]:
        part = load(path)
        try:
            total = total.merge(part) if isinstance(total, LiveState) else total + part
        except InputError as error:
            raise InputError(f"{shown(states[0], 300)} and {shown(path, 300)}: {error}") from None
    total.save(output)
    if len(set(map(os.path.realpath, states))) < len(states):
        click.echo("A state was named more than once, and was added each time.", err=True)
    click.echo(tally_line(total.tally), err=True)
