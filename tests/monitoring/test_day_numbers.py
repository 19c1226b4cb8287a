"""A spreadsheet's day numbers are not taken for seconds."""

import io
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from streamcm import InputError, evaluate, load

COLUMNS = {"true": "t", "pred": "p", "time": "ts"}


def written(path, times):
    if path.suffix == ".csv":
        path.write_text("t,p,ts\n" + "".join(f"a,a,{time or ''}\n" for time in times))
    else:
        path.write_text("\n".join(json.dumps({"t": "a", "p": "a", "ts": time}) for time in times))
    return path


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
@pytest.mark.parametrize(
    ("times", "window"),
    [([45306, 45307], "1d"), ([45306, 45307], "1h"), ([None, 45306, 45306.5], "1h")],
)
def test_day_numbers_are_refused_until_called_seconds(tmp_path, name, times, window):
    path = written(tmp_path / name, times)
    with pytest.raises(InputError, match=r"column 'ts'.*day numbers.*time_format.*\"s\""):
        evaluate(path, window=window, **COLUMNS)
    assert evaluate(path, window=window, time_format="s", **COLUMNS).snapshot().n == 2


@pytest.mark.parametrize(
    "times", [[10, 20, 30], [9e9, 45306], [45306.5, 70_000], ["1970-01-01 09:00"] * 2]
)
def test_other_times_are_read(tmp_path, times):
    assert evaluate(written(tmp_path / "a.csv", times), window="1d", **COLUMNS).snapshot().n > 1


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
@pytest.mark.parametrize("date", [45306, 202401, 2024010210, 20240102])
def test_one_stray_number_does_not_turn_dates_into_seconds(tmp_path, name, date):
    with pytest.raises(InputError, match="time_format"):
        evaluate(written(tmp_path / name, [1, *[date] * 30]), window="1d", **COLUMNS)


def test_all_the_files_are_judged_together(tmp_path):
    files = [written(tmp_path / f"{time}.csv", [time]) for time in (45306, 45307, 10)]
    with ThreadPoolExecutor(2) as pool:
        monitor = evaluate(files, window="1d", executor=pool, **COLUMNS)
        assert load(monitor.to_bytes()).snapshot().n == 3
        with pytest.raises(InputError, match="day numbers"):
            evaluate(files[:2], window="1d", executor=pool, **COLUMNS)


def test_a_pipe_is_judged_by_its_first_batch(monkeypatch):
    monkeypatch.setattr(
        "sys.stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(b"t,p,ts\na,a,45306\n")))
    )
    with pytest.raises(InputError, match="day numbers"):
        evaluate("-", window="1d", **COLUMNS)
