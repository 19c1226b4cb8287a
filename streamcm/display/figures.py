"""Making and saving matplotlib figures."""

from __future__ import annotations

import os
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from streamcm.errors import InputError, import_extra, shown
from streamcm.runtime.atomic import replacing

FORMATS = ("png", "svg", "pdf", "jpg", "jpeg", "webp")
# For users' text, which matplotlib would otherwise read as mathematics or TeX.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}


def plotting(part: str) -> Any:
    return import_extra(f"matplotlib.{part}", "plot")


def sized_figure(figure: Any, width: float, height: float) -> Any:
    """The given empty figure, or else a new one from pyplot, at a size in inches."""
    if figure is None:
        figure = plotting("pyplot").figure()
    figure.set_size_inches(width, height)
    figure.set_layout_engine("compressed")
    return figure


def check_plot_path(path: str | os.PathLike[str]) -> str:
    """The picture format that `path` asks for, if a picture can be saved there."""
    target = Path(path)
    kind, refusal = (
        target.suffix[1:].lower(),
        f"cannot save a plot as {shown(os.fspath(path), 200)}",
    )
    if kind not in FORMATS:
        raise InputError(f"{refusal}: the name must end in one of .{', .'.join(FORMATS)}")
    if target.is_dir():
        raise InputError(f"{refusal}: it is a folder")
    if not target.parent.is_dir():
        raise InputError(f"{refusal}: its folder does not exist")
    if not os.access(target.resolve().parent, os.W_OK):
        raise InputError(f"{refusal}: its folder is not writable")
    if find_spec("matplotlib") is None:
        plotting("figure")  # raises, with the command that installs it
    return kind


def save_figure(draw: Callable[[Any], object], path: str | os.PathLike[str]) -> None:
    """Save what `draw` puts on the empty figure that it is given. This needs no screen."""
    kind = check_plot_path(path)
    figure = plotting("figure").Figure()
    draw(figure)
    with replacing(path) as file:
        figure.savefig(file, format=kind, dpi=130, bbox_inches="tight")
