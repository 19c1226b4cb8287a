"""A confusion matrix as HTML for a notebook. It inherits the theme's colours."""

from __future__ import annotations

from html import escape
from typing import TYPE_CHECKING

from streamcm.display import report
from streamcm.display.text import LONGEST_NAME, amount_text, class_names
from streamcm.query.whole import Whole

if TYPE_CHECKING:
    from streamcm.accumulators.matrix_reads import MatrixReads

_MOST_IN_GRID = 25
_CELL = "padding:0.25em 0.6em;text-align:right"


def matrix_html(matrix: MatrixReads) -> str:
    frozen = matrix.snapshot()
    parts = [f"<p><b>{_text(report.matrix_headline(matrix, frozen))}</b></p>"]
    if frozen.n:
        parts.append(_grid(frozen) if len(frozen.labels) <= _MOST_IN_GRID else _pairs(frozen))
        parts.append(f"<p>{_text(report.metrics_line(frozen))}</p>")
    if left_out := report.left_out(frozen):
        parts.append(f"<p>{_text(left_out)}</p>")
    # These classes keep MathJax from typesetting a label such as $x$.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _text(text: str) -> str:
    # JupyterLab looks for mathematics whatever the class, but not across elements.
    return escape(text).replace("$", "<span>$</span>").replace("\\", "<span>\\</span>")


def _cell(tag: str, text: str, style: str = "") -> str:
    return f'<{tag} style="{_CELL}{style}">{_text(text)}</{tag}>'


def _table(rows: list[str]) -> str:
    body = "".join(f'<tr style="background:none">{row}</tr>' for row in rows)
    return f'<table style="border-collapse:collapse">{body}</table>'


def _grid(frozen: MatrixReads) -> str:
    whole = Whole.of(frozen).matrix
    labels, matrix = whole.columns, whole.grid()
    names = class_names(labels, LONGEST_NAME)
    top, size = matrix.max() or 1, len(names)
    rows = [
        f'<td colspan="2" rowspan="2"></td><th colspan="{size}" style="text-align:center">'
        "Predicted class</th>",
        "".join(_cell("th", name) for name in names),
    ]
    for name, amounts in zip(names, matrix.tolist(), strict=False):
        cells = (_cell("td", amount_text(amount), _shade(amount / top)) for amount in amounts)
        rows.append(_cell("th", name) + "".join(cells))
    rows[2] = f'<th rowspan="{len(matrix)}" style="{_CELL}">True class</th>{rows[2]}'
    return _table(rows)


def _shade(share: float) -> str:
    # Translucent, so that both black and white text keep their contrast.
    return f";background:rgba(40,120,220,{0.6 * share**0.5:.2f})" if share else ";opacity:0.5"


def _pairs(frozen: MatrixReads) -> str:
    pairs = report.confused_pairs(frozen, 10)
    if not pairs.rows:
        return ""
    rows = ["".join(_cell("th", name) for name in pairs.header)]
    rows += ["".join(_cell("td", text) for text in row) for row in pairs.rows]
    return f"<p>{pairs.title}</p>{_table(rows)}"
