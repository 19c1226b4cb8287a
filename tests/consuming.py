"""Events, and ways to consume them inside the tests' own process."""

import random
import threading
from collections import Counter
from contextlib import contextmanager

from streamcm import InputError, consume
from tests.brokers import wait_until

COLUMNS = {"true": "label", "pred": "guess"}
JOIN = {**COLUMNS, "id": "id"}
HOUR = 1_700_000_000 // 3600 * 3600


def events(count, seed=0):
    chance = random.Random(seed)
    return [
        {"id": n, "label": chance.randrange(2), "guess": chance.randrange(2), "ts": HOUR + 20 * n}
        for n in range(count)
    ]


def matrix(rows):
    cells = Counter((row["label"], row["guess"]) for row in rows)
    return [[cells[true, guess] for guess in (0, 1)] for true in (0, 1)]


def matrix_of(store):
    return store.monitor().snapshot().to_numpy().tolist()


def backfill(broker, topic, state, **keywords):
    # A group of its own spares the wait for the mock to notice that the last member has left.
    usual = {
        "until_end": True,
        "client": broker.quick,
        "group": f"{topic}-{random.random()}",
        **COLUMNS,
    }
    return consume(broker.address, topic, state, **usual | keywords)


@contextmanager
def running(broker, topic, state, until=lambda status: status.partitions, **keywords):
    """Gives the statuses so far, and then the error that stopped the consumer, if one did."""
    stop, seen = threading.Event(), []

    def work():
        live = {"stop": stop, "save_every": 0.1, "on_save": lambda _, status: seen.append(status)}
        try:
            backfill(broker, topic, state, until_end=False, **live | keywords)
        except InputError as error:
            seen.append(error)

    thread = threading.Thread(target=work)
    thread.start()
    try:
        wait_until(lambda: seen and until(seen[-1]))
        yield seen
    finally:
        stop.set()
        thread.join()
