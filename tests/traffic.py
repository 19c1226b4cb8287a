"""Simulated predictions with chosen error rates, for the alerts and their benchmark."""

from datetime import UTC, datetime, timedelta

import numpy as np

from streamcm import Monitor

START = datetime(2026, 1, 5, tzinfo=UTC)
_FIRST_DAY = np.datetime64("2026-01-05", "us")


def day(number):
    return START + timedelta(days=number)


def daily(**more):
    settings = {"true": "t", "pred": "p", "time": "ts", "window": "1d", "by": "shop"}
    return Monitor(**settings | more)


def events(rng, errors, sizes=1000, first=0, classes=2):
    """Columns for `errors`, shaped (slices, days). A wrong prediction names the next class."""
    sizes = np.broadcast_to(sizes, np.shape(errors)).astype(int).T
    wrong = np.clip(errors, 0, 1).T[..., None, None]
    chances = np.broadcast_to(np.concatenate([1 - wrong, wrong], -1), (*sizes.shape, classes, 2))
    counts = rng.multinomial(sizes, chances.reshape(*sizes.shape, -1) / classes)
    days, shops, cell = np.indices(counts.shape).reshape(3, -1)
    columns = {
        "ts": _FIRST_DAY + (days + first) * np.timedelta64(1, "D"),
        "shop": shops.astype(np.int16),
        "t": (cell // 2).astype(np.int8),
        "p": ((cell // 2 + cell % 2) % classes).astype(np.int8),
    }
    return {name: values.repeat(counts.ravel()) for name, values in columns.items()}


def monitored(rng, errors, sizes=1000, classes=2, **settings):
    monitor = daily(**settings)
    monitor.update_many(events(rng, errors, sizes, classes=classes))
    return monitor


def errors_with(slices, days, *changes):
    """10% everywhere, but for each (slice, first day, day after the last, error rate)."""
    errors = np.full((slices, days), 0.1)
    for shop, first, stop, rate in changes:
        errors[shop, first:stop] = rate
    return errors
