"""`streamcm rejected`: the messages that a consumer could not count."""

from __future__ import annotations

import base64
import json

import click

from streamcm.cli.config import config_option
from streamcm.cli.options import option
from streamcm.display.text import aligned, clipped, visible

_FORMATS = click.Choice(("table", "json"), case_sensitive=False)
_PAYLOAD_IN_TABLE = 60


@click.command("rejected")
@click.argument("state")
@option("--limit", metavar="N", type=click.IntRange(1), default=100, help="The newest N; 100.")
@click.option("--format", type=_FORMATS, default="table", help="JSON has the kept bytes too.")
@config_option
def command(state: str, limit: int, format: str) -> None:
    """List the messages that could not be counted, with their places and the reasons."""
    from streamcm.storage.sql.store import Store

    with Store(state) as store:
        rows = store.rejected(limit + 1).to_pylist()
        if has_more := len(rows) > limit:
            rows = store.rejected(limit).to_pylist()
    for row in rows:
        payload, partition = row["payload"], row["partition"]
        row["partition"] = int(partition) if partition.isdecimal() else partition
        row["payload"] = None if payload is None else payload.decode(errors="backslashreplace")
        row["payload_base64"] = None if payload is None else base64.b64encode(payload).decode()
    if format == "json":
        click.echo(json.dumps({"rows": rows}, indent=1))
    elif rows:
        for row in rows:
            row["payload"] = clipped(visible(row["payload"] or ""), _PAYLOAD_IN_TABLE)
        names = "source", "partition", "offset", "reason", "payload"
        columns = [[name, *(visible(str(row[name])) for row in rows)] for name in names]
        click.echo(aligned(columns, names=len(names)))
    else:
        click.echo("No message has been rejected.", err=True)
    if has_more:
        click.echo(f"These are the newest {limit:,}; --limit shows more.", err=True)
