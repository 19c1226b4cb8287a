import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from streamcm import (
    ClassProbabilities,
    ConfusionMatrix,
    Drop,
    LateLabels,
    Monitor,
    MultilabelMatrix,
    ScoreHistogram,
)
from streamcm.display.html_report import html_report
from tests.browser import chromium, visit

pytest.importorskip("plotly")
START = np.datetime64("2026-03-01")
MARKUP = ["</script><b>bold</b>", "<img src=logo.png>", "$x^2$ %{y} &amp;", "<!-- $data"]
SECTIONS = "[...document.querySelectorAll('section:not([hidden])')].map((each) => each.id)"


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a report from a file. It must have made no request and logged no error."""
    pages = []

    def open_report(state, **options):
        path = tmp_path / "report.html"
        path.write_text(html_report(state, **options), encoding="utf-8")
        pages.append(visit(browser, path.as_uri()))
        return pages[-1]

    yield open_report
    for page in pages:
        assert (page.requests, page.errors) == ([], [])
        page.close()


def failing_shop(shops=("a", "b", "c"), labels=("cat", "dog"), column="shop"):
    """One event in ten is wrong, until the second shop gets every first label wrong on day 16."""
    day, shop, event = np.indices((20, len(shops), 200)).reshape(3, -1)
    y = event % 2
    p = y ^ ((event < 20) | ((shop == 1) & (day >= 15) & (y == 0)))
    monitor = Monitor(true="y", pred="p", time="ts", window="1d", by=column)
    names = {"y": np.take(labels, y), "p": np.take(labels, p), column: np.take(shops, shop)}
    monitor.update_many(names | {"ts": START + day})
    return monitor


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def test_an_alert_leads_to_its_slice_window_and_confused_pair(opened):
    monitor = failing_shop()
    page = opened(monitor, incidents=monitor.alerts(Drop("accuracy")))
    assert texts(page, "#verdict") == ["1 alert firing"]
    assert texts(page, "#slices td.name") == ["▼ b", "a", "c"]
    assert texts(page, "#timeline .annotation-text") == ["▼"]
    assert "'cat' predicted as 'dog'" in texts(page, ".alert")[0]
    page.click(".alert")
    assert texts(page, "#matrix h2 small") == ["b, 2026-03-16"]
    assert texts(page, ".cell") == ["00.0%", "100100.0%", "1010.0%", "9090.0%"]
    assert texts(page, "#pairs td.name")[:2] == ["cat", "dog"]
    assert texts(page, ".tile b")[0] == "0.4500"

    page.select_option("#slice", "")
    box = page.locator("#timeline .nsewdrag").first.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 3, box["y"] + 20)
    page.wait_for_selector("#timeline .hoverlayer .legend")
    page.mouse.click(box["x"] + box["width"] / 3, box["y"] + 20)
    page.wait_for_selector("#matrix h2 :text('all slices, 2026-03-07')", timeout=5000)


def test_the_page_opens_on_a_firing_metric_and_names_idle_rules(opened):
    monitor = failing_shop()
    incidents = monitor.alerts([Drop("accuracy"), Drop("mcc", baseline=60)])
    page = opened(monitor, metrics=["mcc", "accuracy"], incidents=incidents)
    assert texts(page, "#time h2")[0].startswith("accuracy over time")
    assert "'drop mcc', as no window has been judged yet" in texts(page, "#alerts")[0]


def test_the_page_says_how_many_hold_the_default(opened, tmp_path):
    default = {"time": "ts", "default_label": 0, "default_after": "1d"}
    with LateLabels(tmp_path / "j.db", id="id", true="y", pred="p", **default) as joined:
        days = ["2026-01-01"] * 3 + ["2026-04-01"] * 3
        joined.add_predictions({"id": range(6), "p": [0] * 6, "ts": days})
        joined.caught_up()
        assert texts(opened(joined.monitor()), ".tile")[-1].startswith("hold the default3")


def test_markup_in_labels_and_slices_stays_text(opened):
    monitor = failing_shop(MARKUP, MARKUP[:2], "<i>shop")
    page = opened(monitor, incidents=monitor.alerts(Drop("accuracy")))
    assert texts(page, "#slice option")[1:] == sorted(MARKUP)
    for name in MARKUP:
        page.select_option("#slice", label=name)
        assert texts(page, "#time h2 small")[0].startswith(name)
    assert texts(page, ".heatmap .row") == MARKUP[:2]
    assert page.locator("img, i, main b").count() == 0
    assert not page.evaluate(
        "/bold|logo|x\\^2/.test(JSON.stringify([timeline.data, timeline.layout]))"
    )


def test_the_policy_stops_a_script_that_is_not_the_pages_own(opened):
    page = opened(ConfusionMatrix())
    with page.expect_console_message():
        page.evaluate("document.body.append(element('script', {}, 'window.ran = true'))")
    assert page.evaluate("window.ran") is None
    assert "Content Security Policy" in page.errors.pop()


def test_undefined_values_and_empty_windows_are_gaps(opened):
    monitor = Monitor(true="y", pred="p", time="ts", window="1d")
    days = START + np.array([0, 1, 2, 3, 6])
    monitor.update_many({"y": [1, 1, None, 1, 1], "p": [1, 0, 1, 1, 1], "ts": days})
    page = opened(monitor, metrics=["precision"])
    line = page.evaluate("timeline.data.find((trace) => trace.name === 'precision').y")
    assert line == [1, None, None, 1, None, 1]
    assert "80.0% coverage" in texts(page, ".tile")[-1]
    page.select_option("#period", label="2026-03-02")
    assert texts(page, ".tile b")[0] == "undefined"


def test_every_kind_of_state_shows_the_sections_that_it_has(opened, tmp_path):
    def filled(state, *columns):
        state.update_many(*columns)
        return state

    def monitor(columns, **settings):
        times = {"ts": START + np.array([0, 0, 1]), "shop": ["a", None, "a"]}
        return filled(
            Monitor(true="y", time="ts", window="1d", by="shop", **settings), columns | times
        )

    scores, sets = {"y": [0, 1, 1], "s": [0.2, 0.9, 0.4]}, {"y": ["a|b", "a", None], "p": ["a"] * 3}
    with LateLabels(tmp_path / "ids.db", id="id", true="y", pred="p") as joined:
        joined.add_predictions([{"id": 1, "p": 1}, {"id": 2, "p": 0}])
        joined.add_labels([{"id": 1, "y": 1}])
        late = joined.monitor()
    probabilities = filled(ClassProbabilities(labels=["a", "b"]), ["a", "b"], [[0.7, 0.3]] * 2)
    kinds = [
        (Monitor(true="y", pred="p", time="ts", window="1d", by="shop"), "", "0 received"),
        (Monitor(true="y", score="s"), "", "0 received"),
        (monitor(scores, score="s"), "time slices curves", "roc_auc"),
        (monitor(scores, score="s", threshold=0.5), "time slices matrix pairs curves", "0.6667"),
        (monitor(scores, score="s", threshold=0.5, curves=False), "time slices matrix pairs", "f1"),
        (monitor(sets, pred="p", multilabel="|"), "time slices labels", "more in the tally"),
        (late, "matrix pairs", "50.0% coverage"),
        (filled(ConfusionMatrix(), ["a", "b"], ["a", "a"]).snapshot(), "matrix pairs", "0.5000"),
        (filled(ScoreHistogram(), *scores.values()), "curves", "1.0000"),
        (filled(ScoreHistogram(), *scores.values()).at(0.5), "matrix pairs", "threshold 0.5"),
        (ScoreHistogram(), "", "undefined"),
        (filled(MultilabelMatrix(), [{"a", "b"}], [{"a"}]), "labels", "2 of 2"),
        (probabilities, "matrix pairs", "log_loss"),
    ]
    # Loading Plotly takes a second, so one page is handed each report, as a refresh would.
    page = opened(kinds[0][0])
    for state, sections, words in kinds:
        report = html_report(state)
        own_data = report[report.index('id="data"') : report.index("</script>")]
        page.evaluate("(text) => takeFrom(new Response(text))", own_data)
        assert page.evaluate(SECTIONS) == sections.split()
        assert words in page.inner_text("body")
        if "slices" in sections:
            page.select_option("#slice", label="(null)")
            page.select_option("#period", "latest")
        assert "NaN" not in page.inner_text("body")
        page.evaluate("choose({ slice: null, instant: null })")


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if served.state is not None:  # or else hang up
                self.send_response(200)
                self.send_header("Content-Type", "text/html")
                self.end_headers()
                self.wfile.write(html_report(served.state, refresh=0.3).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as served:
        served.url = f"http://127.0.0.1:{served.server_port}/"
        threading.Thread(target=served.serve_forever, args=[0.05], daemon=True).start()
        yield served
        served.shutdown()


def test_a_served_page_follows_its_server_and_keeps_the_readers_choices(browser, server):
    monitor = server.state = failing_shop()
    page = visit(browser, server.url)
    page.clock.install()
    page.select_option("#slice", label="b")
    page.select_option("#period", "latest")
    page.click("button.tile:has-text('macro_f1')")
    page.locator("#timeline .nsewdrag").first.hover()
    page.mouse.down()
    page.mouse.move(200, 300, steps=3)
    page.mouse.up()
    page.wait_for_function("() => !timeline.layout.xaxis.autorange")
    zoom = page.evaluate("timeline.layout.xaxis.range")
    page.evaluate("window.stayed = timeline.firstChild")
    monitor.update({"y": "cat", "p": "cat", "shop": "A new shop", "ts": "2026-03-21"})
    monitor.update({"y": "cat", "p": "cat", "shop": "b", "ts": "2026-03-21"})
    page.wait_for_selector("#tally :text('12,002 received')")
    assert texts(page, "#matrix h2 small") == ["b, 2026-03-21"]
    assert texts(page, "#time h2")[0].startswith("macro_f1")
    assert page.evaluate("stayed === timeline.firstChild")
    assert page.evaluate("timeline.layout.xaxis.range") == zoom
    assert "the newest window ended" in page.inner_text("#warning")
    assert (set(page.requests), page.errors) == ({server.url}, [])

    server.state = None
    page.wait_for_selector("#warning:has-text('not answering')")
    server.state = ConfusionMatrix()
    page.wait_for_selector("#status.live")
    assert page.is_hidden("#warning")
    page.clock.set_system_time(page.evaluate("Date.now()") / 1000 + 600)
    page.wait_for_selector("#warning:has-text('Stale: no new events for 10 minutes')")
    page.close()
