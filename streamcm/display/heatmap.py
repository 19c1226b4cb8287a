"""A confusion matrix as a heatmap: a picture, or shaded characters that need no colour."""

from __future__ import annotations

import math
from bisect import bisect_left
from typing import TYPE_CHECKING, Any

import numpy as np

from streamcm.arrays import Array, ratio
from streamcm.display.figures import LITERAL, plotting, sized_figure
from streamcm.display.report import left_out
from streamcm.display.text import (
    UNDEFINED,
    aligned,
    amount_text,
    class_names,
    counted,
    metric_text,
    short_names,
)
from streamcm.errors import InputError, shown
from streamcm.query.whole import Matrix, Normalize, Whole

if TYPE_CHECKING:
    from streamcm.accumulators.matrix_reads import MatrixReads

_MOST_ANNOTATED, _MOST_NAMED = 30, 60
_MOST_BLOCKS = 200
_MARKED_ERRORS = 5
_LONGEST_NAME = 26
_GREY, _MARK = "#b8b8b8", "#d1420a"
_SCALES = {
    "true": "Share of the true class",
    "pred": "Share of the predicted class",
    "all": "Share of all events",
}

BLOCKS, ASCII_BLOCKS = " ░▒▓█", " .:+#"
_SHADE_STEPS = (0, 0.05, 0.25, 0.6)


def heatmap(
    snapshot: MatrixReads,
    ax: Any = None,
    normalize: Normalize = None,
    cmap: Any = None,
    *,
    title: str | None = None,
    colorbar: bool = True,
    figure: Any = None,
) -> Any:
    """Draw on `ax`, or else on an empty `figure` or a new one, and return the axes."""
    if normalize is not None and normalize not in list(_SCALES):
        raise InputError(f"normalize must be 'true', 'pred' or 'all', not {shown(normalize)}")
    colours = plotting("cm").ScalarMappable(cmap="Blues" if cmap is None else cmap).get_cmap()
    matrix = Whole.of(snapshot).matrix
    labels = matrix.columns
    if ax is None:
        ax = _new_axes(figure, labels)

    image, scale = None, _SCALES.get(normalize or "", "Weight" if snapshot.weighted else "Events")
    if len(labels) > _MOST_NAMED:
        image = _draw_errors(ax, matrix, normalize, colours)
        scale += "\n(largest error in a square)"
    elif labels:
        image = _draw_cells(ax, matrix.grid(normalize), colours, shares=bool(normalize))
    _name_classes(ax, labels)
    ax.grid(False)
    ax.set(xlabel="Predicted class", ylabel="True class")
    ax.set_title(_title(snapshot) if title is None else title, fontsize=11, **LITERAL)
    if colorbar and image is not None:
        bar = ax.figure.colorbar(image, ax=ax, label=scale, fraction=0.046, pad=0.03, aspect=28)
        _tick_plainly(bar, whole=not normalize and not snapshot.weighted)
    return ax


def _new_axes(figure: Any, labels: list[Any]) -> Any:
    side = 7.0 if len(labels) > _MOST_NAMED else min(2.6 + 0.3 * len(labels), 11.0)
    names = 0.075 * max(map(len, class_names(labels[:_MOST_NAMED], _LONGEST_NAME)), default=0)
    return sized_figure(figure, side + names + 1.7, side + names + 0.8).add_subplot()


def _title(snapshot: MatrixReads) -> str:
    title = f"{counted(snapshot.n, 'event')}, accuracy {metric_text(snapshot.accuracy())}"
    if len(snapshot.labels) > _MOST_NAMED:
        title = f"Errors among {len(snapshot.labels):,} classes\n{title}"
    return f"{title}\n{left_out(snapshot)}".strip()


def _side_in_points(ax: Any) -> float:
    box, (width, height) = ax.get_position(), ax.figure.bbox.size * 72 / ax.figure.dpi
    return float(min(box.width * width, box.height * height))


def _draw_cells(ax: Any, matrix: Array, colours: Any, *, shares: bool) -> Any:
    top = np.nan_to_num(matrix).max() or 1
    colours = colours.with_extremes(bad=_GREY)
    few = len(matrix) <= 10
    # Among many numbers, or with none, the colours must bring out the small cells.
    norm = plotting("colors").PowerNorm(1 if few else 0.45, 0, top)
    image = ax.imshow(matrix, cmap=colours, norm=norm, interpolation="nearest")
    if len(matrix) > _MOST_ANNOTATED:
        return image
    texts = {
        cell: _cell_text(value.item(), shares=shares, roomy=len(matrix) <= 4)
        for cell, value in np.ndenumerate(matrix)
        if few or value != 0
    }
    longest = max(map(len, texts.values()), default=1)
    size = min(12.0, 0.85 * _side_in_points(ax) / len(matrix) / max(0.62 * longest, 1.6))
    dark = image.to_rgba(np.ma.masked_invalid(matrix))[..., :3] @ [0.299, 0.587, 0.114] < 0.5
    for (row, column), text in texts.items():
        style = {"color": "white" if dark[row, column] else "black", "in_layout": False}
        alpha = 0.35 if matrix[row, column] == 0 else 1
        ax.text(column, row, text, ha="center", va="center", size=size, alpha=alpha, **style)
    return image


def _cell_text(value: float, *, shares: bool, roomy: bool) -> str:
    if math.isnan(value):
        return UNDEFINED if roomy else "n/a"
    if not shares or value in (0, 1):
        return amount_text(value)
    return "<.01" if value < 0.005 else ">.99" if value >= 0.995 else f"{value:.2f}"


def _draw_errors(ax: Any, matrix: Matrix, normalize: Normalize, colours: Any) -> Any:
    """The cells off the diagonal, pooled into squares that are large enough to see."""
    labels, cells = matrix.columns, matrix.cells
    codes, values = cells.codes, cells.amounts
    if normalize is not None:
        group = {"true": codes[0], "pred": codes[1], "all": np.zeros_like(codes[0])}[normalize]
        values = ratio(values, np.bincount(group, values)[group])
    errors = (codes[0] != codes[1]) & (values > 0)
    codes, values = codes[:, errors], values[errors]

    span = math.ceil(len(labels) / np.clip(_side_in_points(ax) // 2, 1, _MOST_BLOCKS))
    blocks = np.zeros((math.ceil(len(labels) / span),) * 2)
    np.maximum.at(blocks, tuple(codes // span), values.astype(float))
    edge, last = len(blocks) * span - 0.5, len(labels) - 0.5
    low, high = (values.min(), values.max()) if len(values) else (1, 1)
    # The palest colours would lose a lone error against the background.
    strong = plotting("colors").ListedColormap(colours(np.linspace(0.3, 1, 256)))
    image = ax.imshow(
        np.ma.masked_equal(blocks, 0),
        cmap=strong,
        norm=plotting("colors").LogNorm(low, max(high, 2 * low)),
        extent=(-0.5, edge, edge, -0.5),
        interpolation="nearest",
    )
    ax.plot([-0.5, last], [-0.5, last], color=_GREY, linewidth=0.6, zorder=-1)
    ax.set(xlim=(-0.5, last), ylim=(last, -0.5))
    largest = np.argsort(-values, kind="stable")[:_MARKED_ERRORS]
    _mark_errors(ax, labels, codes[:, largest], values[largest])
    return image if len(values) else None


def _mark_errors(ax: Any, labels: list[Any], codes: Array, values: Array) -> None:
    lines = ["Largest errors (true → predicted)" if len(values) else "No errors"]
    for rank, (row, column, value) in enumerate(zip(*codes, values.tolist(), strict=True), 1):
        ax.plot(column, row, "o", markersize=10, fillstyle="none", color=_MARK, clip_on=False)
        offset = (7, 2) if column > row else (-13, -9)  # away from the diagonal
        ax.annotate(str(rank), (column, row), offset, textcoords="offset points", color=_MARK)
        true, predicted = class_names([labels[row], labels[column]], _LONGEST_NAME)
        lines.append(f"{rank}.  {true} → {predicted}: {amount_text(value)}")
    below = {"xycoords": ("axes fraction", ax.xaxis.label), "textcoords": "offset points"}
    ax.annotate("\n".join(lines), (0, 0), (0, -6), va="top", size=9, **below, **LITERAL)


def _name_classes(ax: Any, labels: list[Any]) -> None:
    places = list(range(len(labels)))
    if len(labels) > _MOST_NAMED:
        locator = plotting("ticker").MaxNLocator(
            int(_side_in_points(ax) // 45) + 1, steps=(1, 2, 5)
        )
        places = [int(tick) for tick in locator.tick_values(0, len(labels)) if tick < len(labels)]
    names = class_names([labels[place] for place in places], _LONGEST_NAME)
    room = 0.85 * _side_in_points(ax) / max(len(places), 1)
    style: dict[str, Any] = {"size": min(10.0, 0.85 * room), **LITERAL}
    rows = [at for at, place in enumerate(places) if labels[place] is not None]
    ax.set_yticks([places[at] for at in rows], [names[at] for at in rows], **style)
    if max(map(len, names), default=0) * 0.62 * style["size"] > 1.1 * room:
        style |= {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(places, names, **style)


def _tick_plainly(bar: Any, *, whole: bool) -> None:
    ticker = plotting("ticker")
    if bar.ax.get_yscale() == "log":
        narrow = bar.norm.vmax < 1000 * bar.norm.vmin
        bar.locator = ticker.LogLocator(subs=(1, 2, 5) if narrow else (1,))
        bar.minorticks_off()
    else:
        bar.locator = ticker.MaxNLocator(8, integer=whole, steps=(1, 2, 5, 10))
    bar.formatter = ticker.FuncFormatter(lambda value, _: amount_text(float(value)))
    bar.outline.set_visible(False)


def shaded(matrix: MatrixReads, blocks: str = BLOCKS) -> str:
    """Each cell's amount beside a shade for its share of the true class, and a key."""
    frozen = matrix.snapshot()
    names = short_names(frozen.labels, 20)
    amounts, shares = frozen.to_numpy().T.tolist(), frozen.to_numpy("true", 0.0).T.tolist()
    columns = [["true \\ predicted", *names]]
    for name, column, parts in zip(names, amounts, shares, strict=True):
        shades = (blocks[bisect_left(_SHADE_STEPS, part)] * 2 for part in parts)
        cells = (f"{amount_text(a)} {shade}" for a, shade in zip(column, shades, strict=True))
        columns.append([name, *cells])
    tops = (*_SHADE_STEPS[1:], 1)
    key = "  ".join(f"{b * 2} to {top:.0%}" for b, top in zip(blocks[1:], tops, strict=True))
    return f"{aligned(columns)}\n\nShare of the true class:  {key}"
