"""The `streamcm` command, and the one place where errors become messages."""

from __future__ import annotations

import importlib
import sys
from collections import Counter
from typing import Any

import click

from streamcm.cli.standard_streams import drop_unwritable_output, stand_in_for_closed
from streamcm.counting.live import IS_COMPILED
from streamcm.errors import InputError, MissingExtraError

# Each is the `command` of the module with its name.
_COMMANDS = (
    "demo",
    "evaluate",
    "merge",
    "report",
    "explain",
    "compare",
    "tune",
    "consume",
    "serve",
    "rejected",
)

_CORE = "compiled core" if IS_COMPILED else "uncompiled core"


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"streamcm.cli.{cmd_name}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if command is not None:
            _refuse_repeats(command, click.Context(command, ctx, resilient_parsing=True), rest)
        return name, command, rest

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # click would exit with 1, which means a failed gate
            click.echo("\nAborted!", err=True)
            raise click.exceptions.Exit(130) from None

    def main(self, *arguments: Any, **keywords: Any) -> Any:
        stand_in_for_closed()
        try:
            return super().main(*arguments, **keywords)
        except (InputError, MissingExtraError) as error:
            message = str(error)
        except MemoryError:
            message = "this needs more memory than there is; ask for fewer windows or slices"
        except OSError as error:
            message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        from streamcm.display.text import visible

        drop_unwritable_output()
        click.echo(f"Error: {visible(message)}", err=True)
        sys.exit(2)


def _refuse_repeats(command: click.Command, ctx: click.Context, arguments: list[str]) -> None:
    """click would keep the last value, and silently drop the others."""
    given = command.make_parser(ctx).parse_args(list(arguments))[2]
    for flag, times in Counter(given).items():
        if times > 1 and isinstance(flag, click.Option) and not (flag.multiple or flag.is_flag):
            raise InputError(f"{flag.opts[0]} takes one value, but is given {times} times")


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="streamcm", message=f"%(prog)s, version %(version)s ({_CORE})")
def main() -> None:
    """Exact, mergeable classification metrics for streams."""
