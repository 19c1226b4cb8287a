"""Metrics over time by slice, or as bars where there is no time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from streamcm.arrays import Array
from streamcm.display import series
from streamcm.display.figures import LITERAL, plotting, sized_figure
from streamcm.display.tables import (
    events_of,
    has_estimates,
    key_count,
    metric_columns,
    notes_by_row,
)
from streamcm.display.text import amount_text, clipped, counted, metric_text, visible
from streamcm.errors import InputError, shown
from streamcm.inputs.arrow import as_one_array, nulls_of, numbers_of
from streamcm.inputs.labels import listed
from streamcm.inputs.times.durations import DAY
from streamcm.inputs.times.zones import EARLIEST, EPOCH, LATEST, iso_time, zone_rules

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Colours that stay apart under colour blindness.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#882255", "#332288")
_GREY = "#cccccc"
_ESTIMATED: dict[str, Any] = {"linestyle": "--", "marker": "D", "markerfacecolor": "white"}
_BAND_OPACITY = 0.2
_HIGHLIGHTED, _MOST_BARS, _MOST_NOTES = 5, 30, 3
_LONGEST_PATH = 2000  # rendering one long, jagged path takes far more time and memory


def timeline(
    table: pa.Table,
    metrics: Sequence[str],
    slice_columns: Sequence[str] = (),
    axes: Any = None,
    *,
    figure: Any = None,
) -> list[Axes]:
    """A panel for each metric, on `axes`, or else on an empty `figure` or a new one."""
    metrics, columns = _names(metrics), _names(slice_columns)
    for name in ["n", *metrics, *columns]:
        if name not in table.column_names:
            raise InputError(f"no column {shown(name)} to plot among {listed(table.column_names)}")
    if not metrics:
        raise InputError("name at least one metric to plot")
    if "label" in table.column_names[: key_count(table)] and "label" not in columns:
        columns.append("label")
    panels = [] if axes is None else list(np.ravel(axes))
    if axes is not None and len(panels) != len(metrics):
        raise InputError(f"give one axes for each metric: {len(metrics)}, not {len(panels)}")

    timed = "window_start" in table.column_names and table["window_start"].null_count < len(table)
    if not panels and timed:
        figure = sized_figure(figure, 10, 1.2 + 2.3 * len(metrics))
        panels = list(figure.subplots(len(metrics), sharex=True, squeeze=False).flat)
    elif not panels:
        height = 1.3 + 0.28 * min(len(table), _MOST_BARS)
        figure = sized_figure(
            figure, (2 + 3.4 * len(metrics)) * (1.6 if has_estimates(table) else 1), height
        )
        panels = list(figure.subplots(1, len(metrics), sharey=True, squeeze=False).flat)
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
        panel.set_axisbelow(True)
        panel.grid(axis="y" if timed else "x", alpha=0.25)
    notes = (_draw_lines if timed else _draw_bars)(panels, table, metrics, columns)
    if has_estimates(table):
        doubts = list(dict.fromkeys(note for row in reversed(notes_by_row(table)) for note in row))
        notes += [f"In some results: {visible(note)}" for note in doubts[:_MOST_NOTES]]
        notes += [f"and {counted(len(doubts) - _MOST_NOTES, 'more note')}"] * (
            len(doubts) > _MOST_NOTES
        )
    panels[0].set_title("\n".join(notes), loc="left", size=10, **LITERAL)
    return panels


def _names(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _heading(columns: list[str]) -> str:
    return clipped(visible(", ".join(columns)), 40)


def _draw_bars(panels: list[Axes], table: pa.Table, metrics: list[str], by: list[str]) -> list[str]:
    if not len(table):
        return ["No events to plot"]
    names, slices = series.slices_of(table, by)
    events, first = series.numbers(table, "n"), series.best_known(table, metrics[0])
    rows = np.argsort(series.goodness(metrics[0], first), kind="stable")[:_MOST_BARS]
    ticks = [f"{names[slices[row]]}  (n = {events[row]:,.0f})" for row in rows]
    for panel, metric in zip(panels, metrics, strict=True):
        values = series.numbers(table, metric)[rows]
        bars = panel.barh(range(len(rows)), np.where(np.isfinite(values), values, 0), 0.7)
        whole = pa.types.is_integer(table[metric].type)
        texts = [amount_text(int(value)) if whole else metric_text(value, 3) for value in values]
        estimate, low, high = series.estimates(table, metric)[:, rows]
        if np.isfinite(estimate).any():
            places = np.arange(len(rows))
            panel.hlines(places, low, high, "black", linewidth=1)
            marks = panel.plot(estimate, places, "kD", markerfacecolor="white")
            # After the interval, which would otherwise run through the text.
            for place, text, end in zip(places, texts, np.fmax(values, high), strict=True):
                text += f", estimate {estimate[place]:.3f}" * bool(np.isfinite(estimate[place]))
                at = float(np.nan_to_num(end, posinf=0)), place
                panel.annotate(text, at, (6, 0), textcoords="offset points", size=9, va="center")
            _legend(panels[-1], [bars, *marks], ["measured", "estimate and interval"], "")
        else:
            panel.bar_label(bars, texts, padding=3, size=9)
        panel.set_yticks(range(len(rows)), ticks, size=9, **LITERAL)
        panel.set_ylim(len(rows) - 0.4, -0.6)
        panel.margins(x=0.9 if np.isfinite(estimate).any() else 0.22)
        panel.set_xlabel(visible(metric), **LITERAL)
    panels[0].set_ylabel(_heading(by), **LITERAL)
    if len(rows) == len(table):
        return []
    return [f"The worst {len(rows)} of {len(table):,} slices, by {metrics[0]}"]


def _draw_lines(
    panels: list[Axes], table: pa.Table, metrics: list[str], by: list[str]
) -> list[str]:
    zone = table["window_start"].type.tz or "UTC"
    names, slices = series.slices_of(table, by)
    starts, ends = (
        numbers_of(as_one_array(table[name]), np.int64) for name in ("window_start", "window_end")
    )
    events = events_of(table)
    rows, notes = _rows_on_axis(table, starts, ends, events)
    rows = rows[np.lexsort([starts[rows], slices[rows]])]
    starts, ends, events, slices = starts[rows], ends[rows], events[rows], slices[rows]

    named = np.unique(slices)
    others = len(named) - _HIGHLIGHTED if len(named) > len(_COLOURS) else 0
    if others:
        first = series.goodness(metrics[0], series.best_known(table, metrics[0])[rows])
        named = series.worst_first(first, events, slices, starts)[:_HIGHLIGHTED]
        notes.insert(
            0, f"In colour: the {len(named)} slices with the worst stretch of {metrics[0]}"
        )
    lifts = series.breaks(starts, ends, slices)
    owners, days = np.insert(slices, lifts, slices[lifts]), np.insert(_days(starts), lifts, np.nan)
    is_any_estimated = False
    for panel, metric in zip(panels, metrics, strict=True):
        values = np.insert(series.numbers(table, metric)[rows], lifts, np.nan)
        estimates = np.insert(series.estimates(table, metric)[:, rows], lifts, np.nan, axis=1)
        is_estimated = bool(np.isfinite(estimates[0]).any())
        is_any_estimated |= is_estimated
        for code, colour in zip(named, _COLOURS if is_estimated else (), strict=False):
            _estimate(panel, days[owners == code], estimates[:, owners == code], colour)
        handles = [
            _line(panel, days[owners == code], values[owners == code], colour)
            for code, colour in zip(named, _COLOURS, strict=False)
        ]
        if others:
            rest = np.flatnonzero(~np.isin(owners, named))
            for start in range(0, len(rest), _LONGEST_PATH):
                part = rest[start : start + _LONGEST_PATH + 1]
                grey = _line(panel, days[part], values[part], _GREY, faint=True)
                if is_estimated:
                    _line(panel, days[part], estimates[0, part], _GREY, faint=True).set(
                        **_ESTIMATED
                    )
            handles.append(grey)
        if not (is_estimated or np.isfinite(values).any()):
            panel.text(
                0.5, 0.5, "undefined in every window", ha="center", transform=panel.transAxes
            )
        panel.set_ylabel(visible(metric), **LITERAL)
        _time_axis(panel, starts, ends, zone)
    panels[-1].set_xlabel(f"Start of window ({zone})")
    entries = [names[code] for code in named] + [f"{others:,} others"] * bool(others)
    key = _key_to_estimates("#444444" if by else _COLOURS[0]) if is_any_estimated else {}
    if by or key:
        handles, entries = (handles, entries) if by else ([], [])
        _legend(panels[0], [*handles, *key.values()], [*entries, *key], _heading(by))
    return notes


def _rows_on_axis(
    table: pa.Table, starts: Array, ends: Array, events: Array
) -> tuple[Array, list[str]]:
    """The rows that a time axis can show, and notes about the others."""
    rows, notes = np.arange(len(table)), []
    if (expired := nulls_of(as_one_array(table["window_start"]))) is not None:
        rows = rows[~expired]
        notes.append(
            f"Not shown: {counted(int(events[expired].sum()), 'event')} in expired windows"
        )
    far = series.strays(starts[rows], ends[rows], events[rows])
    if far.any():
        times, zone = np.unique(starts[rows[far]]).tolist(), table["window_start"].type.tz
        dates = list(dict.fromkeys(iso_time(time, zone).partition("T")[0] for time in times))
        notes.append(
            f"Not shown: {counted(int(events[rows[far]].sum()), 'event')} far from the rest in "
            f"time ({', '.join(dates[:3])}{', …' * (len(dates) > 3)})"
        )
    return rows[~far], notes


def _days(micros: Array) -> Array:
    """Times as matplotlib counts them, within the years that it can name."""
    held = np.clip(micros, EARLIEST + 2 * DAY, LATEST - 2 * DAY)
    return np.asarray(held / DAY + plotting("dates").date2num(EPOCH))


def _alone(values: Array) -> Array:
    """The points with no neighbour, which a line or a band would not show."""
    drawn = np.pad(np.isfinite(values), 1)
    return np.asarray(drawn[1:-1] & ~drawn[:-2] & ~drawn[2:])


def _estimate(panel: Axes, days: Array, estimates: Array, colour: str) -> None:
    value, low, high = estimates
    _line(panel, days, value, colour).set(**_ESTIMATED, markersize=4)
    panel.fill_between(days, low, high, color=colour, alpha=_BAND_OPACITY, linewidth=0)
    alone = _alone(value)
    panel.vlines(days[alone], low[alone], high[alone], colour, alpha=_BAND_OPACITY, linewidth=8)


def _key_to_estimates(colour: str) -> dict[str, Any]:
    line = plotting("lines").Line2D
    return {
        "measured": line([], [], color=colour, marker="."),
        "estimate": line([], [], color=colour, markersize=4, **_ESTIMATED),
        "estimate's interval": plotting("patches").Patch(color=colour, alpha=_BAND_OPACITY),
    }


def _line(panel: Axes, days: Array, values: Array, colour: str, *, faint: bool = False) -> Any:
    style: dict[str, Any] = {"linewidth": 0.6, "markersize": 3, "zorder": 1} if faint else {}
    markers = _alone(values) if faint or len(days) > 60 else None
    style = {"linewidth": 1.5 if len(days) < 300 else 0.9, "markersize": 5, **style}
    return panel.plot(days, values, color=colour, marker=".", markevery=markers, **style)[0]


def _time_axis(panel: Axes, starts: Array, ends: Array, zone: str) -> None:
    dates, first, last = plotting("dates"), starts.min(), starts.max()
    margin = max((last - first) // 50, (ends - starts).min() // 2)
    low, high = _days(np.array([first - margin, last + margin]))
    panel.set_xlim((low, high) if low < high else (low - 0.5, high + 0.5))
    locator = dates.AutoDateLocator(zone_rules(zone), minticks=4, maxticks=10)
    panel.xaxis.set_major_locator(locator)
    panel.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, zone_rules(zone)))


def _legend(panel: Axes, handles: list[Any], entries: list[str], heading: str) -> None:
    # The text goes in afterwards, because matplotlib drops entries that start with "_".
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1.01, 1), "alignment": "left"}
    legend = panel.legend(handles, ["-"] * len(handles), frameon=False, fontsize=9, **place)
    legend.set_title(heading)
    legend.get_title().set(**LITERAL)
    for text, entry in zip(legend.get_texts(), entries, strict=True):
        text.set(text=entry, **LITERAL)


def results_timeline(table: pa.Table, axes: Any = None, figure: Any = None) -> list[Axes]:
    """Every metric of a table of results, by all its slices."""
    names, keys = table.column_names, key_count(table)
    slices = [name for name in names[:keys] if name not in ("window_start", "window_end", "label")]
    return timeline(table, metric_columns(table), slices, axes=axes, figure=figure)
