"""The page: its template filled with the styles, the scripts and the contents."""

from __future__ import annotations

import base64
import hashlib
import json
import math
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from numbers import Real
from string import Template
from typing import Any

import pyarrow as pa

from streamcm.display.html_report.contents import contents
from streamcm.display.text import visible
from streamcm.errors import InputError, import_extra, shown

_SCRIPTS = ("common.js", "charts.js", "matrix.js", "panels.js", "live.js", "main.js")


def html_report(
    state: Any,
    *,
    metrics: str | Sequence[str] | None = None,
    incidents: pa.Table | None = None,
    refresh: float | None = None,
    notices: Sequence[str] = (),
    **query: Any,
) -> str:
    """A page that opens offline and makes no request.

    incidents: the table from `Monitor.alerts`.
    refresh:   for a page that is being served, the seconds between its fetches of itself.
    notices:   sentences to show at the top.
    query:     by, window, start, end, where and average_over, as for `Monitor.results`.
    """
    if refresh is not None and not (isinstance(refresh, Real) and 0 < refresh < math.inf):
        raise InputError(f"refresh must be a number of seconds above 0, not {shown(refresh)}")
    parts = _fixed_parts()
    names = [metrics] if isinstance(metrics, str) else list(dict.fromkeys(metrics or ()))
    data = contents(state, names or None, incidents, query)
    data["refresh"] = None if refresh is None else float(refresh)
    data["notices"] = [visible(notice) for notice in (*notices, *data["notices"])]
    # With no "<" in it, no text can end the element that holds the data.
    text = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    # Styles may be inline because Plotly writes its own. Scripts run only by their hashes.
    connect = "'none'" if refresh is None else "'self'"
    return Template(_own("page.html")).substitute(parts, data=text, connect=connect)


@cache
def _fixed_parts() -> dict[str, str]:
    scripts = {
        "library": import_extra("plotly.offline", "html").get_plotlyjs(),
        "script": "\n".join(map(_own, _SCRIPTS)),
    }
    digests = (hashlib.sha256(script.encode()).digest() for script in scripts.values())
    hashes = " ".join(f"'sha256-{base64.b64encode(digest).decode()}'" for digest in digests)
    return {**scripts, "hashes": hashes, "styles": _own("page.css")}


def _own(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")
