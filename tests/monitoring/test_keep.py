import pytest

from streamcm import InputError, load
from streamcm.analysis.history import History
from streamcm.counting.retention.baseline_panes import BASELINE_WINDOWS

FAR = 10**6  # hours


def windows(monitor):
    """Events by hour, with those that expired under None."""
    return {
        row["window_start"] and int(row["window_start"].timestamp() // 3600) - 473_352: row["n"]
        for row in monitor.results(by=[]).to_pylist()
    }


@pytest.mark.parametrize("route", ["update", "update_many", "merge"])
def test_an_endless_stream_that_nobody_reads_holds_few_panes(hourly, event, small_limits, route):
    monitor, most = hourly(keep="6h"), 0
    for hour in range(250):
        events = [event(hour)] * 4
        if route == "update":
            for each in events:
                monitor.update(each)
        elif route == "update_many":
            monitor.update_many(events)
        else:
            (part := hourly(keep="6h")).update_many(events)
            monitor.merge(part)
        most = max(most, len(monitor._table.panes))
    assert most < BASELINE_WINDOWS + 20
    assert windows(monitor) == {None: 4 * 243} | dict.fromkeys(range(243, 250), 4)
    assert monitor.snapshot().n == monitor.tally["counted"] == 1000


@pytest.mark.parametrize("position", [0, 1, 12, 24])
def test_a_far_future_time_expires_nothing(hourly, event, position):
    events = [event(hour) for hour in range(6) for _ in range(4)]
    events.insert(position, event(FAR))
    monitor = hourly(keep="6h")
    for each in events:
        monitor.update(each)
        assert None not in windows(monitor)
    assert windows(monitor) == dict.fromkeys(range(6), 4) | {FAR: 1}


@pytest.mark.parametrize("moves", [False, True], ids=["a placeholder date", "a wrong clock"])
def test_strays_that_pile_up_never_expire_the_stream(hourly, event, moves):
    monitor = hourly(keep="2h")
    for hour in range(100):
        monitor.update_many([event(hour)] * 20 + [event(FAR + moves * hour)])
        assert windows(monitor)[hour] == 20


def test_a_stream_that_resumes_after_a_pause_expires_the_old_windows(hourly, event):
    monitor = hourly(keep="2h")
    for hour in [*range(30), *range(500, 505)]:
        monitor.update_many([event(hour)] * 5)
    assert windows(monitor) == {None: 160, 502: 5, 503: 5, 504: 5}


def test_late_events_merges_and_saves_keep_the_totals_whole(hourly, event):
    ahead, behind = hourly(keep="2h"), hourly(keep="2h")
    ahead.update_many([event(hour) for hour in range(10)] * 3)
    behind.update_many([event(hour) for hour in (0, 1, 2)] * 3)
    cursor = ahead.changes()
    cursor.results()
    ahead.update(event(1))
    assert cursor.results()["window_start"].to_pylist() == [None]
    expected = {None: 31, 7: 3, 8: 3, 9: 3}
    assert windows(ahead + behind) == windows(behind + load(ahead.to_bytes())) == expected
    assert ahead.results(window="4h")["n"].to_pylist() == [25, 6]
    assert ahead.results(cumulative=True)["n"].to_pylist() == [22, 25, 28, 31]
    with pytest.raises(InputError, match=r"nearest valid time is 2024-01-01T07"):
        ahead.snapshot(start="2024-01-01 03:00")


def test_each_slices_first_windows_stay_for_alerts_and_are_folded_for_all_else(hourly, event):
    events = [event(hour, shop=shop) for hour in range(200) for shop in (0, 1) if hour >= 30 * shop]
    shards = [hourly(keep="5h", by="shop") for _ in range(2)]
    for parity, shard in enumerate(shards):
        shard.update_many([each for each in events if each["ts"].hour % 2 == parity] * 3)
    merged = load((load(shards[0].to_bytes()) + shards[1]).to_bytes())

    history = History(merged, merged.settings.window, ["shop"])
    hours = history.starts[history.windows] // 3_600_000_000 - 473_352
    for shop in (0, 1):
        first = range(30 * shop, 30 * shop + BASELINE_WINDOWS)
        assert hours[history.slices == shop][1:].tolist() == [*first, *range(194, 200)]

    folded = 3 * len(events) - 36
    assert windows(merged) == {None: folded} | dict.fromkeys(range(194, 200), 6)
    assert merged.results(by=[], window="1d")["n"].to_pylist() == [folded + 36]
    assert merged.results(by=[], cumulative=True)["n"].to_pylist()[:2] == [folded, folded + 6]
    assert merged.changes().results() == merged.results()
    assert (merged.latest().n, merged.snapshot().n) == (6, folded + 36)
    with pytest.raises(InputError, match="folded together"):
        merged.snapshot(end="2024-01-01 03:00")
