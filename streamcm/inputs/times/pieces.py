"""Tables for reading ISO 8601 times quickly, one at a time."""

from __future__ import annotations

from datetime import datetime, timedelta

from streamcm.inputs.times.durations import DAY, HOUR, SECOND
from streamcm.inputs.times.zones import EARLIEST

_ZONES = "Z", "+00", "-00", "+0000", "-0000", "+00:00", "-00:00", " +0000", " -0000"
# `fromisoformat` is quick but overlooks stray characters, so it gets only text of these shapes.
# Each says whether it ends in an offset's minutes, which that function does not check either.
DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
ISO_SHAPES = {b"0000-00-00": False} | {
    f"0000-00-00{mark}00:00{seconds}{zone}".encode(): len(zone) > 3
    for mark in "T "
    for seconds in ("", ":00", *(":00." + "0" * digits for digits in range(1, 10)))
    for zone in ("", *_ZONES)
}
# Quicker still is a sum of pieces that earlier times had too: "2021-06-01T15", ":04:05" and the
# ending. From this length on, the ending has its thousandths apart, so that there are few of them.
LONG, _MOST_PIECES = 26, 1 << 14
_SIXTY = [(f":{count:02}", count * SECOND) for count in range(60)]
CLOCKS = {minute + second: 60 * m + s for minute, m in _SIXTY for second, s in _SIXTY}
THOUSANDTHS = {f".{count:03}": 1000 * count for count in range(1000)}
_ZONED_IN_PIECES, _UTC_IN_PIECES = (
    {
        f"0000-00-00{mark}00:00:00{fraction}{zone}".encode()
        for mark in "T "
        for fraction in ("", ".000", ".000000")
        for zone in zones
    }
    for zones in (_ZONES, ("", *_ZONES))
)


class Pieces:
    """The microseconds that each piece of the times read so far stands for."""

    def __init__(self, *, is_utc: bool) -> None:
        self.shapes = _UTC_IN_PIECES if is_utc else _ZONED_IN_PIECES
        self.hours: dict[str, int] = {}
        self.endings: dict[str, int] = {}
        self.long_endings: dict[str, int] = {}
        self.are_likely = False  # to serve the next time, as a failed try is slow

    def learn(self, text: str, moment: datetime) -> None:
        # In the years 1 and 9999, another ending may push a time out of range. Later Pythons take
        # the hour 24, but only with zeros after it.
        if not 1 < moment.year < 9999 or text[11:13] == "24":
            return
        ending = moment.microsecond - (moment.utcoffset() or timedelta()) // timedelta.resolution
        if len(text) < LONG:
            self.endings[text[19:]] = ending
        else:
            self.long_endings[text[23:]] = ending - THOUSANDTHS[text[19:23]]
        self.hours[text[:13]] = (moment.toordinal() - 1) * DAY + moment.hour * HOUR + EARLIEST
        self.are_likely = True
        for pieces in (self.hours, self.endings, self.long_endings):
            if len(pieces) > _MOST_PIECES:
                pieces.clear()
