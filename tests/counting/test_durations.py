import random
from datetime import timedelta

import pytest

from streamcm.errors import InputError
from streamcm.inputs.times.durations import describe, microseconds


@pytest.mark.parametrize(
    ("text", "length", "canonical"),
    [
        ("500ms", timedelta(milliseconds=500), "500ms"),
        ("30s", timedelta(seconds=30), "30s"),
        ("5m", timedelta(minutes=5), "5m"),
        ("60m", timedelta(hours=1), "1h"),
        ("1h30m", timedelta(minutes=90), "1h30m"),
        (" 1 hour 30 mins ", timedelta(minutes=90), "1h30m"),
        ("1.5H", timedelta(minutes=90), "1h30m"),
        ("48h", timedelta(days=2), "2d"),
        ("1w3d", timedelta(days=10), "10d"),
        ("14d", timedelta(weeks=2), "2w"),
    ],
)
def test_text_and_timedelta_give_the_same_length(text, length, canonical):
    expected = length // timedelta(microseconds=1)
    assert microseconds(text, "keep") == microseconds(length, "keep") == expected
    assert describe(expected) == canonical


def test_describing_any_length_reads_back():
    rng = random.Random(0)
    for _ in range(500):
        length = rng.randrange(1, 10**4) * 10 ** rng.randrange(13)
        assert microseconds(describe(length), "keep") == length


@pytest.mark.parametrize(
    "value",
    [
        *("", "0s", "-5m", "5", "m", "1h30", "1h1h", "5x", "1M", "1mo", "1y", "0.5us", "9999999d"),
        *(5, None, timedelta(0), timedelta(days=-1)),
    ],
)
def test_anything_but_a_positive_fixed_length_is_refused_by_name(value):
    with pytest.raises(InputError, match="half_life"):
        microseconds(value, "half_life")
