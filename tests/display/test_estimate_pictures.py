import numpy as np
import pytest
from matplotlib.figure import Figure

from streamcm.display.timeline import results_timeline
from tests.estimating import DAY, day_of, hidden, monitor_of, scored


def late(days, shops=1):
    columns = scored(np.random.default_rng(0), 8, 1000)
    columns["shop"] = np.arange(8000) % shops
    return hidden(columns, day_of(columns) < 8 - days)


def drawn(monitor, **query):
    (panel,) = monitor.plot("f1", Figure().subplots(), estimate=True, **query)
    return panel


def heights(panel, style):
    return [line.get_ydata() for line in panel.lines if line.get_linestyle() == style]


def legend_of(panel):
    return [text.get_text() for text in panel.get_legend().get_texts()]


@pytest.mark.parametrize("days", [1, 3])
def test_estimates_are_dashed_in_a_band_and_only_where_labels_are_missing(days):
    monitor = monitor_of(late(days))
    panel, table = drawn(monitor), monitor.results("f1", estimate=True).to_pydict()
    np.testing.assert_array_equal(heights(panel, "-"), [table["f1"]])
    expected = [np.nan] * (8 - days) + table["f1_estimate"][-days:]
    np.testing.assert_array_equal(heights(panel, "--"), [expected])
    # A band has no width at a single window, which gets a bar.
    band = panel.collections[days == 1].get_paths()[0].vertices[:, 1]
    assert set(band) == {*table["f1_estimate_low"][-days:], *table["f1_estimate_high"][-days:]}
    assert legend_of(panel) == ["measured", "estimate", "estimate's interval"]


def test_with_every_label_nothing_is_drawn_as_an_estimate():
    table = monitor_of(late(0)).results("f1", estimate=True, interval=0.9)
    (panel,) = results_timeline(table, figure=Figure())
    assert (heights(panel, "--"), len(panel.collections), panel.get_legend()) == ([], 0, None)


def test_the_slice_that_is_estimated_to_collapse_is_named_first():
    columns = late(2, shops=12)
    columns["score"][(columns["shop"] == 7) & (day_of(columns) >= 6)] = 0.49
    panel = drawn(monitor_of(columns, by="shop"))
    assert legend_of(panel)[0] == "7"
    assert legend_of(panel)[5:] == ["7 others", "measured", "estimate", "estimate's interval"]


def test_a_stream_without_labels_is_drawn_or_says_why_not():
    columns = late(8)
    columns["ts"][0] -= 3000 * DAY
    monitor = monitor_of(columns)
    assert "no labels to learn from" in drawn(monitor).get_title("left")
    panel = drawn(monitor, reference=monitor_of(late(0)))
    assert (np.isfinite(heights(panel, "--")).sum(), list(panel.texts)) == (8, [])
    assert "Not shown: 1 event far from the rest" in panel.get_title("left")


def test_bars_keep_their_measured_length_and_mark_the_estimate():
    monitor = monitor_of(late(3, shops=2), by="shop")
    panel, table = drawn(monitor, window=None), monitor.results("f1", window=None, estimate=True)
    assert {bar.get_width() for bar in panel.patches} == set(table["f1"].to_pylist())
    assert list(panel.lines[0].get_xdata()) == sorted(table["f1_estimate"].to_pylist())
    assert legend_of(panel) == ["measured", "estimate and interval"]


def test_windows_whose_only_missing_labels_are_unobserved_are_estimated():
    columns = late(0)
    is_blocked = (day_of(columns) == 7) & (columns["score"] > 0.9)
    monitor = monitor_of(hidden(columns, ~is_blocked) | {"b": is_blocked}, unobserved="b")
    assert np.isfinite(heights(drawn(monitor), "--")).tolist() == [[False] * 7 + [True]]
