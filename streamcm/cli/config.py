"""`--config FILE.toml`: any flag, and the sections that are too rich for flags."""

from __future__ import annotations

import tomllib
from datetime import date
from pathlib import Path
from typing import Any

import click

from streamcm.errors import InputError, shown

_SECTIONS = {"kafka": dict, "registry": dict, "alerts": list}
_PLACE, _FOLDER = "streamcm.config", "streamcm.config_folder"


def section(name: str) -> Any:
    """`[kafka]`, `[registry]` or `[[alerts]]` of the running command's file; empty if absent."""
    return click.get_current_context().meta.get(_PLACE, {}).get(name, _SECTIONS[name]())


def beside_config(path: str) -> Path:
    """A path that the running command's file names, which is relative to that file."""
    return Path(click.get_current_context().meta[_FOLDER], path)


def _load(ctx: click.Context, _: click.Parameter, path: str | None) -> None:
    """Keys at the top serve every command that has such a flag, and `[consume]` serves one."""
    if path is None:
        return
    try:
        document = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    ctx.meta[_FOLDER] = Path(path).parent
    sections = ctx.meta[_PLACE] = {}
    for name, kind in _SECTIONS.items():
        value = document.get(name)
        if isinstance(value, kind):
            sections[name] = document.pop(name)
        elif value is not None and name not in _flags(ctx.command):
            shape = f"[{name}]" if kind is dict else f"[[{name}]]"
            raise InputError(f"{path}: {name} must be written as {shape}")
    commands = _commands(ctx)
    tables = {name: document.pop(name) for name in commands if isinstance(document.get(name), dict)}
    own = tables.get(ctx.command.name or "", {})
    flags, defaults = _flags(ctx.command), {}
    for key, value in [*document.items(), *own.items()]:
        if flag := flags.get(key.replace("_", "-")):
            defaults[flag.name or ""] = _as_typed(value, flag, f"{path}: {key}")
        elif key in own or not any(key.replace("_", "-") in _flags(c) for c in commands.values()):
            raise InputError(f"{path}: there is no flag or section {shown(key)}")
    ctx.default_map = defaults


def _commands(ctx: click.Context) -> dict[str, click.Command]:
    group = ctx.find_root().command
    if not isinstance(group, click.Group):
        return {group.name or "": group}
    found = {name: group.get_command(ctx, name) for name in group.list_commands(ctx)}
    return {name: command for name, command in found.items() if command}


def _flags(command: click.Command) -> dict[str, click.Parameter]:
    parameters = [parameter for parameter in command.params if parameter.expose_value]
    return {name.lstrip("-"): parameter for parameter in parameters for name in parameter.opts}


def _as_typed(value: object, flag: click.Parameter, place: str) -> str | list[str]:
    """The value as it would be written on the command line."""
    values = value if isinstance(value, list) else [value]
    if not all(isinstance(each, str | int | float | date) for each in values):
        raise InputError(f"{place} takes text, a number, true or false")
    if any(isinstance(each, int) and each.bit_length() > 64 for each in values):
        raise InputError(f"{place} takes no whole number beyond 64 bits")
    texts = [str(each).lower() if isinstance(each, bool) else str(each) for each in values]
    if any("\0" in text for text in texts):
        raise InputError(f"{place} cannot hold a NUL character")
    if flag.multiple or flag.nargs == -1:
        return texts
    if not isinstance(value, list):
        return texts[0]
    if not (flag.metavar or "").endswith(",..."):
        raise InputError(f"{place} takes one value, not a list")
    quoted = ['"' + t.replace('"', '""') + '"' if {*t} & {",", '"'} else t for t in texts]
    return ",".join(quoted)


config_option = click.option(
    "--config",
    metavar="FILE",
    is_eager=True,
    expose_value=False,
    callback=_load,
    help="A TOML file of flags and settings. The command line comes first.",
)
