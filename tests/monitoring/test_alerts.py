"""Rules on real monitors."""

import json

import numpy as np
import pyarrow as pa
import pytest

from streamcm import InputError, Sliding, Tumbling, load
from streamcm.analysis.alerts.incidents import alerts
from streamcm.analysis.alerts.notices import notices
from streamcm.analysis.alerts.rules import (
    Ceiling,
    Coverage,
    Drop,
    Floor,
    MixShift,
    Silence,
    rules_from_config,
)
from streamcm.counting.label_status import LabelStatus
from streamcm.display.alerts import alerts_text, notice_lines
from tests.traffic import START, daily, day, errors_with, events, monitored

DROP = Drop("accuracy", baseline=14)
EVERY_RULE = [DROP, Drop("macro_f1"), Floor("recall", 0.8), Coverage(0.9), Silence(), MixShift()]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def found(monitor, rules, **options):
    """(shop, day fired, day resolved), with a budget that leaves chance no part."""
    rows = alerts(monitor, rules, **{"false_alarm_every": 1e5} | options).to_pylist()
    return [
        (row.get("shop"), (row["window_start"] - START).days, end and (end - START).days)
        for row in rows
        for end in [row["resolved_at"]]
    ]


def unlabelled(columns, rows):
    return pa.table(columns | {"t": pa.array(columns["t"], mask=rows)})


def days_of(columns):
    return (columns["ts"] - np.datetime64("2026-01-05")).astype("m8[D]").astype(int)


def test_an_incident_says_when_where_how_much_and_why(rng):
    monitor = monitored(rng, errors_with(4, 30, (2, 20, 25, 0.3)))
    table = alerts(monitor, [DROP], false_alarm_every=1e5)
    [row] = table.to_pylist()
    assert (row["window_start"], row["resolved_at"], row["shop"]) == (day(20), day(25), 2)
    assert table.schema.field("shop").type == pa.int64()
    assert row["value"] == monitor.snapshot(day(20), day(21), {"shop": 2}).accuracy()
    assert row["baseline"] == pytest.approx(monitor.snapshot(None, day(14), {"shop": 2}).accuracy())
    assert row["message"].startswith(f"shop=2: accuracy was {row['value']:.4g}, against")
    assert row["why"].startswith("errors went from 9.84% to 32.7% of events")
    assert row["why"] in alerts_text(table)


def test_fifty_slices_keep_the_budget_and_a_drop_is_caught(rng):
    false, caught = 0, 0
    for _ in range(30):
        rows = found(
            monitored(rng, errors_with(50, 44, (7, 41, 44, 0.15))), DROP, false_alarm_every=30
        )
        caught += any(shop == 7 and fired >= 41 for shop, fired, _ in rows)
        false += sum(shop != 7 or fired < 41 for shop, fired, _ in rows)
    assert false <= 30
    assert caught >= 27


def test_all_rules_share_one_budget_on_restless_unequal_slices(rng):
    alarms = 0
    for _ in range(12):
        sizes = rng.poisson(np.exp(rng.normal(4, 1.5, (20, 1))), (20, 74))
        monitor = monitored(rng, rng.normal(0.1, 0.015, sizes.shape), sizes)
        alarms += len(alerts(monitor, EVERY_RULE))
    assert alarms <= 12 * 2


@pytest.mark.parametrize(
    "metric", ["error_rate", "recall", "fpr", "f1", "macro_f1", "mcc", "kappa", "macro_fnr"]
)
def test_each_metric_knows_which_way_is_worse(rng, metric):
    monitor = monitored(rng, errors_with(3, 24, (0, 20, 24, 0.3), (1, 20, 24, 0.0)))
    assert found(monitor, Drop(metric)) == [(0, 20, None)]


def test_small_windows_of_many_classes_are_not_worse_than_a_large_baseline(rng):
    baseline = monitored(rng, errors_with(1, 1), 100_000, classes=30).snapshot()
    monitor = monitored(rng, errors_with(3, 40, (1, 30, 40, 0.6)), 60, classes=30)
    [(shop, fired, _)] = found(monitor, Drop("macro_f1", baseline), false_alarm_every=300)
    assert shop == 1
    assert 30 <= fired <= 32


def test_a_perfect_baseline_forgives_one_error_but_not_many(rng):
    monitor = monitored(rng, np.zeros((2, 20)))
    monitor.update({"t": 1, "p": 0, "ts": day(16), "shop": 0})
    monitor.update_many([{"t": 1, "p": 0, "ts": day(17), "shop": 1}] * 60)
    for rule in (DROP, Drop("f1")):
        assert found(monitor, rule, false_alarm_every=30) == [(1, 17, 18)]


def test_a_few_heavy_events_are_little_evidence(rng):
    columns = events(rng, errors_with(10, 60, (3, 50, 60, 0.6)))
    monitor = daily(weight="w")
    monitor.update_many(columns | {"w": rng.lognormal(0, 1.5, len(columns["t"]))})
    assert {shop for shop, *_ in found(monitor, [DROP, Drop("f1")], false_alarm_every=300)} == {3}


def test_a_change_too_small_to_matter_is_not_reported(rng):
    monitor = monitored(rng, errors_with(2, 24, (0, 16, 24, 0.12), (1, 16, 24, 0.17)), 20_000)
    assert len(found(monitor, DROP)) == 2
    assert found(monitor, Drop("accuracy", min_change=0.05)) == [(1, 16, None)]


def test_a_saved_monitor_is_matched_by_slice_and_a_new_slice_learns_its_own(rng):
    saved = load(monitored(rng, errors_with(2, 10, (1, 0, 10, 0.3))).to_bytes())
    errors = errors_with(3, 20, (0, 0, 20, 0.3), (1, 0, 20, 0.3), (2, 0, 20, 0.4), (2, 17, 20, 0.7))
    assert found(monitored(rng, errors), Drop("accuracy", saved)) == [(0, 0, None), (2, 17, None)]


def test_a_baseline_survives_keep(rng):
    errors, monitor = errors_with(2, 140, (1, 80, 140, 0.3)), daily(keep="20d")
    for first in range(0, 140, 10):
        monitor.update_many(events(rng, errors[:, first : first + 10], 300, first))
    saved = load(monitor.to_bytes())
    [(shop, _, resolved)] = found(saved, [DROP, Silence()], false_alarm_every=1000)
    assert (shop, resolved) == (1, None)
    assert alerts(saved, DROP)["baseline"].to_pylist() == pytest.approx([0.9], abs=0.015)


def test_a_late_slice_is_compared_with_its_own_first_windows(rng):
    sizes = np.full((2, 50), 1000)
    sizes[1, :25] = 0
    errors = errors_with(2, 50, (1, 0, 50, 0.3), (1, 45, 50, 0.6))
    assert found(monitored(rng, errors, sizes), DROP) == [(1, 45, None)]


@pytest.mark.parametrize(
    "rule", [Floor("accuracy", 0.8), Ceiling("error_rate", 0.2), Floor("macro_f1", 0.8)]
)
def test_limits_need_no_baseline_and_ignore_a_tiny_unlucky_window(rng, rule):
    sizes = np.full((2, 12), 1000)
    sizes[1, 6] = 2
    monitor = monitored(rng, errors_with(2, 12, (0, 3, 6, 0.5), (1, 6, 7, 1.0)), sizes)
    assert found(monitor, rule, false_alarm_every=100) == [(0, 3, 6)]


def test_asking_later_only_adds_incidents_and_resolutions(rng):
    errors = rng.normal(errors_with(8, 60, (1, 20, 30, 0.16), (2, 35, 60, 0.14)), 0.005)
    sizes = rng.poisson(300, errors.shape)
    sizes[5:, :12], sizes[3, 40:44] = 0, 0
    monitor, tables = daily(), []
    for first in range(0, 60, 3):
        part = slice(first, first + 3)
        monitor.update_many(events(rng, errors[:, part], sizes[:, part], first))
        monitor = load(monitor.to_bytes())
        tables.append(alerts(monitor, EVERY_RULE, false_alarm_every=2).to_pylist())
    assert len(tables[-1]) >= 5
    for number, table in enumerate(tables):
        today = day(3 * number + 3)
        assert table == [
            row | {"resolved_at": end if end and end < today else None}
            for row in tables[-1]
            for end in [row["resolved_at"]]
            if row["window_start"] < today
        ]


def test_the_newest_window_waits_until_it_is_over(rng):
    sizes = np.full((2, 21), 1000)
    sizes[:, 20] = 400, 0
    monitor, rules = monitored(rng, errors_with(2, 21, (0, 20, 21, 0.6)), sizes), [DROP, Silence()]
    assert found(monitor, rules) == found(monitor, rules, complete=False) == []
    over = [(0, 20, None), (1, 20, None)]
    assert found(monitor, rules, complete=True) == found(monitor, rules, now=day(21)) == over
    assert found(monitor, Silence(), now=day(23)) == [(1, 20, None), (0, 21, None)]


@pytest.mark.parametrize("complete", [None, True, False])
@pytest.mark.parametrize(("when", "count"), [(25, 2), (4000, 500), (-20000, 5)])
def test_stray_times_make_nothing_silent(rng, complete, when, count):
    monitor = monitored(rng, errors_with(3, 20))
    monitor.update_many([{"t": 1, "p": 0, "ts": day(when), "shop": 0}] * count)
    assert found(monitor, EVERY_RULE, complete=complete) == []


def test_silence_is_judged_by_the_habits_of_each_slice(rng):
    sizes = np.full((3, 200), 50)
    sizes[0, 100:104], sizes[1], sizes[2, np.arange(200) % 7 < 2] = 0, rng.poisson(0.5, 200), 0
    monitor = monitored(rng, errors_with(3, 200), sizes)
    # The third shop closes for two days a week, which twice is news.
    assert found(monitor, Silence(), false_alarm_every=300) == [
        (2, 7, 9),
        (2, 14, 16),
        (0, 100, 104),
    ]
    assert found(monitor, Silence(windows=3), false_alarm_every=300) == [(0, 102, 104)]


def test_silence_counts_calendar_windows():
    monitor = daily(window=Tumbling("1mo", "Europe/Berlin"), input_tz="UTC")
    for month in (1, 2, 3, 4, 5, 8, 9):
        monitor.update_many([{"t": 1, "p": 1, "ts": f"2026-0{month}-09", "shop": 0}] * 50)
    [row] = alerts(monitor, Silence()).to_pylist()
    assert str(row["window_start"]) == "2026-06-01 00:00:00+02:00"
    assert str(row["resolved_at"]) == "2026-08-01 00:00:00+02:00"


def test_windows_short_of_labels_page_for_coverage_and_not_for_accuracy(rng):
    columns, monitor = events(rng, errors_with(2, 24)), daily()
    # Complaints come first, so the labels at hand are mostly for errors.
    late = (days_of(columns) >= 21) & (columns["t"] == columns["p"]) & (columns["shop"] == 1)
    monitor.update_many(unlabelled(columns, late & (rng.random(len(late)) < 0.8)))
    assert found(monitor, DROP) == []
    assert found(monitor, Coverage(0.9)) == [(1, 21, None)]
    assert found(monitor, Coverage(0.9, wait="3d")) == []


def test_a_sample_of_labels_is_judged_once_it_is_final(rng):
    columns, monitor = events(rng, errors_with(2, 24, (1, 20, 24, 0.5))), daily()
    monitor.update_many(unlabelled(columns, rng.random(len(columns["t"])) < 0.7))
    assert found(monitor, DROP) == [(1, 20, None)]
    for final, expected in ((20, []), (21, [(1, 20, None)])):
        monitor._table.label_status = LabelStatus(final_before=int(day(final).timestamp()) * 10**6)
        assert found(monitor, DROP) == expected


@pytest.mark.parametrize(("classes", "target"), [(2, 1), (20, 19), (3, 50)])
def test_a_shift_in_predictions_is_one_incident_and_needs_no_labels(rng, classes, target):
    columns, monitor = events(rng, errors_with(3, 30), classes=classes), daily()
    moved = (columns["shop"] == 1) & (abs(days_of(columns) - 22) <= 2)
    columns["p"][moved & (rng.random(len(moved)) < 0.4)] = target
    monitor.update_many(unlabelled(columns, np.ones(len(moved), bool)))
    [(shop, fired, resolved)] = found(monitor, [MixShift(), DROP])
    assert (shop, fired) == (1, 20)
    assert 25 <= resolved <= 28


def test_classes_that_led_the_baseline_by_luck_do_not_seem_to_fall(rng):
    assert (
        found(monitored(rng, errors_with(10, 40), 3000, 500), MixShift(), false_alarm_every=300)
        == []
    )


def test_sliding_windows_count_each_event_once(rng):
    columns = events(rng, errors_with(2, 40, (1, 32, 40, 0.3)))
    sliding, tumbling = daily(window=Sliding("2d", every="1d")), daily(window="2d")
    for monitor in (sliding, tumbling):
        monitor.update_many(columns)
    assert alerts(sliding, DROP) == alerts(tumbling, DROP)
    assert len(found(sliding, DROP)) == 1


def test_an_alert_on_the_whole_names_the_slice_behind_it(rng):
    monitor = monitored(rng, errors_with(5, 22, (3, 20, 22, 0.5)))
    [row] = alerts(monitor, DROP, by=[], false_alarm_every=1e4).to_pylist()
    assert row["why"].startswith("in shop=3, ")


def test_each_incident_is_announced_and_closed_once_across_restarts(rng):
    errors, monitor = errors_with(3, 50, (1, 20, 30, 0.3), (1, 40, 43, 0.3)), daily()
    announced, told = None, []
    for first in range(0, 50, 5):
        monitor.update_many(events(rng, errors[:, first : first + 5], first=first))
        for _ in range(2):
            news = notices(alerts(monitor, DROP, false_alarm_every=1e5), announced)
            announced = json.loads(json.dumps(news.announced))
            told += map(json.loads, notice_lines(news))
    assert [line["status"] for line in told] == ["firing", "resolved"] * 2
    assert [line["slice"] for line in told] == [{"shop": 1}] * 4
    names = [line["incident"] for line in told]
    assert names[0] == names[1] != names[2] == names[3]


def test_late_events_move_or_withdraw_an_incident_without_a_second_page(rng):
    monitor = monitored(rng, errors_with(1, 24, (0, 20, 24, 0.3)))

    def ask(announced):
        return notices(alerts(monitor, DROP, false_alarm_every=1e5, complete=True), announced)

    first = ask(None)
    monitor.update_many(events(rng, np.ones((1, 1)), 500, first=19))
    second = ask(first.announced)
    assert (len(second.table), second.withdrawn) == (0, [])
    monitor.update_many(events(rng, np.zeros((1, 5)), 10_000, first=19))
    assert ask(second.announced).withdrawn == first.table["incident"].to_pylist()


def test_a_monitor_with_little_or_nothing_has_no_incidents(rng):
    full = alerts(monitored(rng, errors_with(1, 2), 3), EVERY_RULE)
    empty = alerts(daily(), EVERY_RULE)
    assert (len(full), len(empty), full.column_names) == (0, 0, empty.column_names)
    assert "no window has been judged yet" in alerts_text(empty)
    assert not len(notices(empty).table)


def test_users_text_cannot_reach_the_terminal_raw():
    monitor = daily()
    monitor.update_many([{"t": "a", "p": "b", "ts": START, "shop": "\x1b[2J\n"}] * 100)
    text = alerts_text(alerts(monitor, Floor("accuracy", 0.9, name="\x1b]0;")))
    assert "FIRING" in text
    assert "\x1b" not in text


def test_rules_come_from_tables():
    baseline = daily()
    tables = [
        {"rule": "Drop", "metric": "f1", "baseline": "old.scm", "min-change": 0.1},
        {"rule": "floor", "metric": "recall", "limit": 0.8, "name": "contract"},
        {"rule": "mix-shift"},
    ]
    assert rules_from_config(tables, {"old.scm": baseline}.get) == [
        Drop("f1", baseline, min_change=0.1),
        Floor("recall", 0.8, name="contract"),
        MixShift(),
    ]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"metric": "f1"}, "number 1: rule must be one of drop"),
        ({"rule": "drop"}, "drop needs metric"),
        ({"rule": "drop", "metric": "f1", "basline": 3}, "no key 'basline'"),
        ({"rule": "drop", "metric": "f1", "baseline": 0}, "a number of windows"),
        ({"rule": "floor", "metric": "f1", "limit": "high"}, "limit must be a number"),
        ({"rule": "coverage", "limit": 90}, "a share"),
        ({"rule": "coverage", "limit": 0.9, "wait": "soon"}, "wait"),
        ("drop", "a table"),
    ],
)
def test_a_bad_table_is_refused(table, message):
    with pytest.raises(InputError, match=message):
        rules_from_config([table])


@pytest.mark.parametrize(
    ("settings", "rules", "message"),
    [
        ({"window": None, "time": None}, DROP, "need windows"),
        ({}, Drop("acuracy"), "Did you mean"),
        ({}, Drop("fp"), "grows with the traffic"),
        ({}, Floor("accuracy", 90), "from 0 to 1"),
        ({}, ["accuracy"], "a rule is"),
        ({}, [DROP, Drop("accuracy", 7)], "give one a name"),
        ({}, Drop("accuracy", daily()), "baseline has no events"),
        ({"keep": "7d"}, Drop("accuracy", 65), "first 64 windows"),
    ],
)
def test_a_rule_that_cannot_work_is_refused(settings, rules, message):
    with pytest.raises(InputError, match=message):
        alerts(daily(**settings), rules)
