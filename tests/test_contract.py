"""What every accumulator promises, whatever it counts."""

import copy
import errno
import multiprocessing
import os
import pickle
import signal
import sys
import threading
from typing import NamedTuple

import numpy as np
import pytest

from streamcm import (
    ClassProbabilities,
    ConfusionMatrix,
    InputError,
    Monitor,
    MultilabelMatrix,
    ScoreHistogram,
    load,
)


def classes(rng, n):
    return rng.choice(["cat", "dog", "emu"], n).tolist()


def flags(rng, n):
    return rng.integers(2, size=n)


def scores(rng, n):
    return rng.random(n)


def sets(rng, n):
    return [set(pair) for pair in zip(classes(rng, n), classes(rng, n), strict=True)]


def probabilities(rng, n):
    return rng.dirichlet([1, 1, 1], n).tolist()


class Kind(NamedTuple):
    new: object
    truths: object
    outputs: object
    metric: str

    def events(self, n, seed=0):
        rng = np.random.default_rng(seed)
        return self.truths(rng, n), self.outputs(rng, n)

    def add(self, state, true, output):
        if isinstance(state, Monitor):
            times = np.arange(len(true)) % 7 * 60
            state.update_many({"t": true, "p": output, "ts": times, "shop": times % 120})
        else:
            state.update_many(true, output)
        return state

    def add_one(self, state, true, output):
        if isinstance(state, Monitor):
            state.update({"t": true, "p": output, "ts": 0, "shop": 0})
        else:
            state.update(true, output)

    def filled(self, n=200, seed=0):
        return self.add(self.new(), *self.events(n, seed))

    def reading(self, state):
        frozen = state.snapshot()
        return frozen.n, state.tally, round(frozen.metric(self.metric), 12)


def monitor(**keywords):
    return lambda: Monitor(true="t", time="ts", window="1m", by="shop", **keywords)


KINDS = {
    "text": Kind(ConfusionMatrix, classes, classes, "macro_f1"),
    "integers": Kind(ConfusionMatrix, flags, flags, "mcc"),
    "scores": Kind(ScoreHistogram, flags, scores, "log_loss"),
    "sets": Kind(MultilabelMatrix, sets, sets, "samples_f1"),
    "probabilities": Kind(
        lambda: ClassProbabilities(["cat", "dog", "emu"]), classes, probabilities, "macro_roc_auc"
    ),
    "monitor": Kind(monitor(pred="p"), classes, classes, "macro_f1"),
    "monitor of scores": Kind(monitor(score="p"), flags, scores, "roc_auc"),
    "monitor of sets": Kind(monitor(pred="p", multilabel=True), sets, sets, "micro_f1"),
    "monitor of probabilities": Kind(
        monitor(probabilities="p", labels=["cat", "dog", "emu"]), classes, probabilities, "log_loss"
    ),
}


@pytest.fixture(params=KINDS)
def kind(request):
    return KINDS[request.param]


def test_single_events_count_as_a_batch_does(kind):
    state = kind.new()
    for event in zip(*kind.events(200), strict=True):
        kind.add_one(state, *event)
    assert kind.reading(state) == kind.reading(state) == kind.reading(kind.filled())


def test_shards_merge_to_the_whole_in_any_order_and_stay_as_they_were(kind):
    true, output = kind.events(200)
    shards = [kind.add(kind.new(), true[i::3], output[i::3]) for i in range(3)]
    before = list(map(kind.reading, shards))
    a, b, c = shards
    for total in (sum(shards), c + (a + b), kind.new().merge(b).merge(c).merge(a)):
        assert kind.reading(total) == kind.reading(kind.filled())
    assert list(map(kind.reading, shards)) == before


def test_a_snapshot_does_not_follow_later_events(kind):
    state = kind.filled()
    frozen, before = state.snapshot(), kind.reading(state)
    kind.add(state, *kind.events(50, seed=1))
    assert (frozen.n, round(frozen.metric(kind.metric), 12)) == (before[0], before[2])
    assert (frozen + frozen).n == 400


@pytest.mark.parametrize(
    "twin_of",
    [
        copy.copy,
        copy.deepcopy,
        lambda s: load(s.to_bytes()),
        lambda s: pickle.loads(pickle.dumps(s)),
    ],
)
def test_a_copy_goes_on_like_the_original_and_apart_from_it(kind, twin_of):
    state, more = kind.filled(), kind.events(50, seed=1)
    twin = kind.add(twin_of(state), *more)
    assert state.snapshot().n == 200
    assert kind.reading(twin) == kind.reading(kind.add(state, *more))


def test_a_refused_batch_changes_nothing(kind):
    state, (true, output) = kind.filled(), kind.events(50, seed=1)
    before = kind.reading(state)
    with pytest.raises(InputError, match="position 49"):
        kind.add(state, [*true[:-1], 0.5], output)
    assert kind.reading(state) == before


def test_other_kinds_of_state_do_not_merge(kind):
    other = ConfusionMatrix() if type(kind.new()) is not ConfusionMatrix else ScoreHistogram()
    with pytest.raises(InputError, match="cannot merge"):
        kind.filled().merge(other)


def test_threads_lose_no_event(kind):
    state, (true, output) = kind.new(), kind.events(100)

    def write():
        for _ in range(3):
            kind.add(state, true, output)
            for event in zip(true, output, strict=True):
                kind.add_one(state, *event)
            state.snapshot()

    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        threads = [threading.Thread(target=write) for _ in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(usual)
    assert state.snapshot().n == state.tally["counted"] == 1800


@pytest.fixture
def listening():
    """A job in the background inherits deafness to Ctrl-C."""
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, usual)


@pytest.mark.usefixtures("listening")
@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_ctrl_c_leaves_whole_batches(kind):
    state, batch, once = kind.new(), kind.events(3000), kind.filled(3000)
    kind.add(state, *batch)
    for delay in np.random.default_rng(0).uniform(0.001, 0.01, 15):
        timer = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):  # noqa: PT012
            timer.start()
            while True:
                kind.add(state, *batch)
        timer.join()
        n, tally, value = kind.reading(load(state.to_bytes()))
        assert (n % 3000, tally["counted"], state.tally["counted"]) == (0, n, n)
        assert value == pytest.approx(kind.reading(once)[2])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_goes_on_counting(kind, tmp_path):
    state, more = kind.filled(), kind.events(50, seed=1)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: kind.add(state, *more).save(tmp_path / "child.scm")
    )
    child.start()
    child.join(60)
    assert kind.reading(load(tmp_path / "child.scm")) == kind.reading(kind.add(state, *more))


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_is_an_error_and_the_state_lives_on(kind):
    state = kind.filled()
    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
        state.save("/dev/full")
    assert kind.reading(state) == kind.reading(kind.filled())
