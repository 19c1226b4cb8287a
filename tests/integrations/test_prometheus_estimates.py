import numpy as np
import pytest

from streamcm import ConfusionMatrix, InputError, Monitor, Sliding, Store
from streamcm.integrations.prometheus import Collector
from tests.estimating import DAILY, DAY, START, day_of, hidden, monitor_of, rows, scored
from tests.prometheus import Scrape, exposed, promtool

FAMILIES = (
    "estimate",
    "estimate_low",
    "estimate_high",
    "estimate_past_error",
    "carried_past_error",
)


def late(shops=("a", "b"), each=1000):
    columns = scored(np.random.default_rng(0), 8, each)
    columns["shop"] = np.resize(np.array(shops, object), 8 * each)
    return hidden(columns, day_of(columns) < 7)


def notes(scrape):
    return [s.labels["estimate_note"] for s in scrape.samples if s.name == "streamcm_estimate_note"]


@pytest.mark.parametrize("kind", ["monitor", "store", "function"])
def test_the_series_are_the_newest_windows_results(kind, tmp_path):
    monitor = monitor_of(late(), by="shop")
    with Store(tmp_path / "s.db", by="shop", **DAILY) as store:
        (part := store.claim("0")).add(late())
        part.save()
        state = {"monitor": monitor, "store": store, "function": lambda: monitor}[kind]
        scrape = Scrape(Collector(state, estimate=["f1", "roc_auc"]))
    for stem, by, labels in ("", [], {}), ("slice_", ["shop"], {"shop": "b"}):
        row = monitor.results(["f1", "roc_auc"], by=by, estimate=True).to_pylist()[-1]
        for name in FAMILIES:
            for metric in "f1", "roc_auc":
                found = scrape.sum(stem + name, labels, metric=metric)
                assert found == pytest.approx(row[f"{metric}_{name}"])
    assert scrape.sum("estimate_window_start_seconds") == START + 7 * DAY


def test_counts_are_the_same_with_and_without_estimates():
    monitor = monitor_of(late(), by="shop")
    plain, both = Scrape(Collector(monitor)), Scrape(Collector(monitor, estimate=True))
    assert plain.values.items() < both.values.items()
    assert not [name for name in plain.types if "estimate" in name]


def test_the_newest_window_is_neither_a_stray_nor_a_partly_slid_one():
    monitor = monitor_of(late(), window=Sliding("3d", "1d"))
    monitor.update({"y": 1, "score": 0.1, "ts": START + 300 * DAY})
    assert Scrape(Collector(monitor, estimate="f1")).sum("estimate_window_start_seconds") == (
        START + 5 * DAY
    )


def test_without_labels_a_note_says_why_and_a_reference_serves():
    columns = late()
    monitor = monitor_of(rows(columns, day_of(columns) == 7))
    scrape = Scrape(Collector(monitor, estimate="f1"))
    assert np.isnan(scrape.sum("estimate"))
    assert notes(scrape)[0].startswith("no labels to learn from")
    scrape = Scrape(Collector(monitor, estimate="f1", reference=monitor_of(columns)))
    assert (0.6 < scrape.sum("estimate") < 0.9, notes(scrape)) == (True, [])


@pytest.mark.parametrize("most", [100, 333, 2000])
def test_the_budget_holds_and_what_is_left_out_is_counted(most):
    monitor = monitor_of(late([f"s{n}" for n in range(300)], 3000), by="shop")
    scrape = Scrape(Collector(monitor, estimate=True, max_series=most))
    own = {s.labels["shop"] for s in scrape.samples if s.name == "streamcm_slice_estimate"}
    assert len(scrape.samples) <= most
    assert len([s for s in scrape.samples if "estimate" in s.name or "past" in s.name]) <= most / 4
    assert scrape.sum("estimate_slices_left_out") == 300 - len(own)
    assert scrape.sum("estimate", metric="accuracy") > 0.5
    assert (bool(own), "no room for macro_f1" in str(notes(scrape))) == (most > 100, most == 100)


def test_users_text_stays_text():
    odd = 'a"} 1\nstreamcm_up{b="\\'
    columns = late([odd, "", None])
    monitor = monitor_of(columns | {"metric": columns["shop"]}, by="metric")
    scrape = Scrape(collector := Collector(monitor, estimate="f1"))
    found = [s.labels for s in scrape.samples if s.name == "streamcm_slice_estimate"]
    assert found == [{"slice_metric": odd, "metric": "f1"}]
    assert scrape.sum("estimate_slices_left_out") == 2  # a null and "" would be one series
    promtool("check", "metrics", given=exposed(collector))


def test_a_metric_that_stops_suiting_the_classes_spares_the_rest():
    monitor = Monitor(true="t", pred="p")
    collector = Collector(monitor, estimate=["recall", "accuracy"])
    monitor.update_many({"t": list("abc") * 20, "p": list("abb") * 20})
    scrape = Scrape(collector)
    assert scrape.sum("estimate") == scrape.sum("estimate", metric="accuracy") == 2 / 3
    assert ("positive" in notes(scrape)[0], scrape.sum("readable")) == (True, 1)


def test_mistakes_are_refused_at_once():
    monitor = Monitor(**DAILY)
    for state, keywords, message in [
        (monitor, {"estimate": "acuracy"}, "acuracy"),
        (monitor, {"reference": monitor}, "needs estimate=True"),
        (monitor, {"estimate": True, "reference": monitor}, "the reference needs"),
        (ConfusionMatrix(), {"estimate": True}, "keeps no unlabelled predictions"),
    ]:
        with pytest.raises(InputError, match=message):
            Collector(state, **keywords)
