"""A small confusion matrix as a heatmap of shaded characters, which needs no colour."""

from __future__ import annotations

from bisect import bisect_left
from typing import TYPE_CHECKING

from streamcm.display.text import aligned, amount_text, short_names

if TYPE_CHECKING:
    from streamcm.accumulators.matrix_reads import MatrixReads

BLOCKS, ASCII_BLOCKS = " ░▒▓█", " .:+#"
_STEPS = (0, 0.05, 0.25, 0.6)


def shaded(matrix: MatrixReads, blocks: str = BLOCKS) -> str:
    """Each cell's amount beside a shade for its share of the true class, and a key."""
    frozen = matrix.snapshot()
    names = short_names(frozen.labels, 20)
    amounts, shares = frozen.to_numpy().T.tolist(), frozen.to_numpy("true", 0.0).T.tolist()
    columns = [["true \\ predicted", *names]]
    for name, column, parts in zip(names, amounts, shares, strict=True):
        shades = (blocks[bisect_left(_STEPS, part)] * 2 for part in parts)
        cells = (f"{amount_text(a)} {shade}" for a, shade in zip(column, shades, strict=True))
        columns.append([name, *cells])
    tops = (*_STEPS[1:], 1)
    key = "  ".join(f"{b * 2} to {top:.0%}" for b, top in zip(blocks[1:], tops, strict=True))
    return f"{aligned(columns)}\n\nShare of the true class:  {key}"
