"""The per-event core, which must behave as plain Python does whether or not it is compiled."""

import copy
import gc
import os
import pickle
import pydoc
import shutil
import signal
import subprocess
import sys
import threading
import tracemalloc
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamcm
from streamcm import (
    ClassProbabilities,
    ConfusionMatrix,
    Decay,
    InputError,
    Last,
    Monitor,
    MultilabelMatrix,
    ScoreHistogram,
)
from streamcm.counting.live import IS_COMPILED
from streamcm.counting.live.iso import UNREAD, plain_iso
from streamcm.inputs.times.reader import TimeReader
from streamcm.integrations.river import Metric
from tests.command import run

READS = """
import random
from streamcm import ConfusionMatrix, Decay, Last
from streamcm.counting.live import IS_COMPILED

print(IS_COMPILED)
for window in None, Last(9), Decay(5):
    cm, events, draw = ConfusionMatrix(window=window), [], random.Random(0).randrange
    for step in range(300):
        events.append((draw(7), draw(7), 1 + draw(3) / 4))
        cm.update(*events[-1])
        if window is None and step % 3 == 2:
            cm.revert(*events.pop(0))
        print(f"{cm.accuracy():.12f} {cm.f1(average='macro'):.12f} {cm.mcc():.12f}")
"""


def printed(folder=None, **environment):
    command = [sys.executable, "-B", "-c", READS]
    env = os.environ | {"STREAMCM_CORE": ""} | environment
    return subprocess.check_output(command, cwd=folder, env=env, text=True).splitlines()


def test_the_source_gives_the_same_answers_and_runs_after_an_edit(tmp_path):
    shutil.copytree(Path(streamcm.__file__).parent, tmp_path / "streamcm")
    with open(tmp_path / "streamcm/counting/live/margins.py", "a") as source:
        source.write("print('edited')\n")
    usual, edited = printed(), printed(tmp_path)
    assert printed(STREAMCM_CORE="source") == ["False", *usual[1:]]
    assert edited == ["edited", "False", *usual[1:]]


def test_the_version_says_which_form_runs():
    assert f"({'' if IS_COMPILED else 'un'}compiled core)" in run("--version").output


@pytest.mark.parametrize(
    ("method", "text"),
    [
        (ConfusionMatrix.update, "Count one event of weight"),
        (ConfusionMatrix().update_many, "If it is refused, none counts"),
        (ConfusionMatrix.revert, "Take back one event"),
        (ConfusionMatrix.f1, "2 TP / (2 TP + FP + FN)"),
        (ScoreHistogram.update, "y_score"),
        (ClassProbabilities.update, "its probabilities"),
        (Monitor.update, "a mapping of column names"),
        (Monitor, "max_slices"),
    ],
)
def test_help_shows_docstrings_and_signatures(method, text):
    assert text in pydoc.render_doc(method, renderer=pydoc.plaintext)


def test_a_subclass_may_replace_any_method_and_have_its_own_state():
    class Lowered(ConfusionMatrix):
        def __init__(self, name):
            super().__init__(positive="a")
            self.name, self.calls = name, 0

        def update(self, y_true, y_pred, w=1):
            self.calls += 1
            super().update(y_true.lower(), y_pred=y_pred.lower(), w=w)

        def accuracy(self):
            return 100 * super().accuracy()

    cm = Lowered("mine")
    for pair in ("A", "a"), ("a", "B"), ("B", "b"), ("A", "A"):
        cm.update(*pair)
    assert (cm.name, cm.calls, cm.accuracy(), cm.precision()) == ("mine", 4, 75, 1)
    assert pickle.loads(pickle.dumps(cm)).accuracy() == 0.75


@pytest.mark.parametrize(
    "twin_of", [copy.deepcopy, lambda metric: pickle.loads(pickle.dumps(metric))]
)
def test_a_copy_of_a_river_metric_counts_for_itself(twin_of):
    metric = Metric("accuracy")
    metric.update(1, 1)
    twin = twin_of(metric)
    twin.update(1, 0)
    assert (metric.get(), twin.get(), twin.cm.n) == (1, 0.5, 2)


@pytest.mark.parametrize("window", [None, Last(500)])
def test_what_python_hands_to_the_core_is_freed(window):
    column = np.arange(1000) % 30

    def used_after(rounds):
        for _ in range(rounds):
            cm, tags = ConfusionMatrix(window=window), MultilabelMatrix()
            for _ in range(2):
                cm.update_many(column, column[::-1])
                cm.f1(average="macro")
            window or cm.revert(0, 9)
            tags.update(range(100), range(50))
        gc.collect()
        ours = tracemalloc.Filter(True, str(Path(streamcm.__file__).parent / "accumulators" / "*"))
        return sum(trace.size for trace in tracemalloc.take_snapshot().filter_traces([ours]).traces)

    tracemalloc.start()
    try:
        before = used_after(1)
        assert used_after(20) - before < 10_000
    finally:
        tracemalloc.stop()


@given(st.lists(st.tuples(*[st.sets(st.integers(0, 3))] * 2, st.sampled_from([1, 0.5]))))
def test_sets_of_known_labels_count_as_any_others(events):
    quick, checked = MultilabelMatrix(), MultilabelMatrix()
    for true, predicted, w in events * 3:
        quick.update(true, predicted, w)
        checked.update(frozenset(true), frozenset(predicted), w)
    assert quick.report() == checked.report()


def test_known_classes_still_need_their_time():
    cm = ConfusionMatrix(window=Decay("1m"))
    for step in range(5):
        cm.update("a", "b", t=1_700_000_000 + step)
    for add, values in (cm.update, ("a", "b")), (cm.update_many, (["a"], ["b"])):
        with pytest.raises(InputError, match="needs each event's time"):
            add(*values)
    assert cm.n == 5


def test_a_refused_event_brings_no_class():
    cm = ConfusionMatrix()
    cm.update(0, 1)
    assert cm.recall(label=0) == 0
    for refused in (2, None), (3, 1, -1), (4, "x"):
        with pytest.raises(InputError):
            cm.update(*refused)
    with pytest.raises(InputError):
        cm.update_many([5, 6], [5, None])
    assert (cm.labels, cm.precision(), cm.f1(average="macro"), cm.snapshot().labels) == (
        [0, 1],
        0,
        0,
        [0, 1],
    )


def test_threads_that_count_revert_and_read_lose_nothing():
    cm, wrong = ConfusionMatrix(), []

    def work(own):
        for step in range(400):
            cm.update(own, own)
            cm.update(own, step % 9)
            cm.update_many(np.array([own, own]), np.array([own, own]))
            cm.revert(own, step % 9)
            if not 0.4 < cm.accuracy() <= 1 or (step % 50 == 0 and cm.snapshot().n < 3 * step):
                wrong.append(step)

    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        threads = [threading.Thread(target=work, args=(own,)) for own in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(usual)
    assert (wrong, cm.n, cm.accuracy(), cm.f1(average="macro")) == ([], 3600, 1, 1)
    assert cm.to_numpy().tolist() == (1200 * np.eye(3)).tolist()


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
@pytest.mark.parametrize("window", [None, Last(50)], ids=str)
def test_ctrl_c_leaves_the_running_reads_with_the_cells(window):
    cm, step, seen = ConfusionMatrix(window=window), 0, Counter()
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        for delay in np.random.default_rng(0).uniform(0.001, 0.004, 40):
            timer = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT))
            with pytest.raises(KeyboardInterrupt):  # noqa: PT012
                timer.start()
                while True:
                    step += 1
                    cm.update(step % 5, step % 7)
                    cm.f1(average="macro")
                    if window is None and step % 3 == 0:
                        cm.revert(step % 5, step % 7)
            timer.join()
            seen[cm.n] += 1
            read = cm.n, cm.f1(average="macro")
            assert read == pytest.approx(
                (cm.snapshot().n, cm.snapshot().f1(average="macro")), nan_ok=True
            )
    finally:
        signal.signal(signal.SIGINT, usual)
    assert max(seen) >= 50


@given(
    st.datetimes(timezones=st.sampled_from([None, UTC])).map(datetime.isoformat),
    st.sampled_from(["", "Z", "+02:00", "-11:30", "+24:00", "+02:75"]),
    st.integers(0, 40),
    st.sampled_from("0123456789-:T .x"),
)
def test_iso_times_are_read_as_the_reader_does_or_left_to_it(text, zone, place, letter):
    for written in text + zone, (text[:place] + letter + text[place + 1 :]) + zone:
        if (micros := plain_iso(written, True)) != UNREAD:
            assert micros == TimeReader().one(written)
    assert plain_iso("2026-02-28T09:30:00.5+01:00", False) == 1_772_267_400_500_000
