import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from streamcm import ConfusionMatrix, Last


@pytest.fixture(autouse=True)
def _switch_often(short_log):
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(before)


def beside(writers, read):
    with ThreadPoolExecutor(len(writers) + 2) as pool:
        writing = [pool.submit(writer) for writer in writers]

        def reader():
            while not all(job.done() for job in writing):
                read()

        for job in [*writing, pool.submit(reader), pool.submit(reader)]:
            job.result()


@pytest.mark.parametrize("window", [None, Last(10**6)], ids=str)
def test_concurrent_updates_lose_nothing(window):
    cm = ConfusionMatrix(window=window)

    def events(weight=1):
        for i in range(4000):
            cm.update(i % 2, 1, weight)

    def batches():
        for _ in range(100):
            cm.update_many(np.zeros(5, int), np.zeros(5, int))

    beside([events, events, lambda: events(2), batches], lambda: (cm.accuracy(), cm.snapshot()))
    assert cm.to_numpy().tolist() == [[500, 8000], [0, 8000]]


def test_a_read_never_sees_half_a_batch():
    cm = ConfusionMatrix()

    def write():
        for i in range(300):
            wrap = np.array if i % 2 else list
            cm.update_many(wrap([i, i]), wrap([i, i + 1]))

    def read():
        assert cm.accuracy(zero_division=0.5) == 0.5
        assert cm.n % 2 == 0

    beside([write], read)


def test_dropping_expired_classes_does_not_mix_up_other_threads_events():
    cm = ConfusionMatrix(window=Last(2))

    def write(first):
        for i in range(3000):
            cm.update(first + i // 4, first + i // 4, 2)

    def read():
        assert cm.accuracy(zero_division=1) == 1

    beside([lambda: write(0), lambda: write(10_000)], read)
    assert cm.tally["received"] == 6000
