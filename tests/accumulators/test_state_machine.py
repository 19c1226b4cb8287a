"""Any sequence of operations agrees with a plain list of events, and with scikit-learn."""

import pickle
import warnings
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)
from sklearn import metrics

from streamcm import ConfusionMatrix, InputError, Last, load

CONTAINERS = [
    list,
    np.array,
    np.array,
    lambda values: np.array(values, object),
    pa.array,
    lambda values: pa.array(values).dictionary_encode(),
    lambda values: pa.chunked_array([pa.array(values)[:1], pa.array(values)[1:]]),
    pd.Series,
    pl.Series,
]
NAMES = [[0, 1, 2, 3, 9], [5, -3, 2**40, 7, 0], ["b", "a", "", "é" * 20, "void"]]
classes = st.sampled_from([0, 0, 1, 1, 1, 2, 3, 4])
weights = st.sampled_from([0, 0.1, 0.7, 1, 3])
pairs = st.lists(st.tuples(classes, classes), min_size=1, max_size=8)
repeats = st.sampled_from([1, 1, 9])


class Machine(RuleBasedStateMachine):
    @initialize(
        names=st.sampled_from(NAMES),
        last=st.sampled_from([None, None, None, 1, 4, 15]),
        flags=st.tuples(*[st.booleans()] * 4),
    )
    def start(self, names, last, flags):
        declared, ignores, self.skips, self.weighs = flags
        self.names, self.last, self.ignore = names, last, names[4] if ignores else None
        self.settings = {
            "labels": names[: 4 if ignores else 5] if declared else None,
            "ignore": self.ignore,
            "missing": "skip" if self.skips else "raise",
        }
        self.cm = ConfusionMatrix(window=last and Last(last), **self.settings)
        self.events, self.reasons = [], Counter()

    def note(self, true, predicted, weight=1):
        if true is not None and true == self.ignore:
            self.reasons["ignored"] += 1
        elif None in (true, predicted):
            self.reasons["missing"] += 1
        else:
            self.events.append((true, predicted, weight))
            if self.last and len(self.events) > self.last:
                del self.events[0]
                self.reasons["expired"] += 1

    def named(self, pairs):
        return [(self.names[true], self.names[predicted]) for true, predicted in pairs]

    @rule(pairs=pairs, times=repeats, weight=weights, watch=st.booleans())
    def update(self, pairs, times, weight, watch):
        for pair in self.named(pairs) * times:
            self.cm.update(*pair, weight if self.weighs else 1)
            self.note(*pair, weight if self.weighs else 1)
            if watch:
                self.quick_reads()

    @rule(pairs=pairs, times=repeats, wrap=st.sampled_from(CONTAINERS), w=st.lists(weights))
    def batch(self, pairs, times, wrap, w):
        true, predicted = map(list, zip(*self.named(pairs) * times, strict=True))
        w = np.resize(w, len(true)).astype(float).tolist() if w and self.weighs else None
        self.cm.update_many(wrap(true), wrap(predicted), w and wrap(w))
        for event in zip(true, predicted, w or [1] * len(true), strict=True):
            self.note(*event)

    @precondition(lambda self: self.skips)
    @rule(wrap=st.sampled_from(CONTAINERS))
    def skip_missing(self, wrap):
        a, b = self.names[:2]
        self.cm.update(None, a)
        self.cm.update_many(wrap([a, None, b]), wrap([a, b, None]))
        for pair in [(None, a), (a, a), (None, b), (b, None)]:
            self.note(*pair)

    @precondition(lambda self: self.events and not self.last)
    @rule(place=st.integers(0, 99), then_batch=st.booleans())
    def revert(self, place, then_batch):
        self.cm.revert(*self.events.pop(place % len(self.events)))
        if then_batch:
            self.batch([(0, 1)], 1, list, None)
        self.quick_reads()

    @rule(true=classes, predicted=st.sampled_from(range(5)))
    def revert_what_is_not_there(self, true, predicted):
        (pair,) = self.named([(true, predicted)])
        if self.last or (pair[0] != self.ignore and pair not in [e[:2] for e in self.events]):
            with pytest.raises(InputError, match="cannot revert"):
                self.cm.revert(*pair)

    @precondition(lambda self: not self.last)
    @rule(pairs=pairs, how=st.sampled_from(["merge", "add", "sum", "snapshot"]))
    def merge(self, pairs, how):
        other = ConfusionMatrix(**self.settings)
        for pair in self.named(pairs):
            other.update(*pair)
            self.note(*pair)
        if how in ("add", "sum"):
            self.cm = other + self.cm if how == "add" else sum([self.cm, other])
        else:
            self.cm.merge(other if how == "merge" else other.snapshot())

    @rule(pickled=st.booleans())
    def save_and_load(self, pickled):
        self.cm = pickle.loads(pickle.dumps(self.cm)) if pickled else load(self.cm.to_bytes())

    @rule(fault=st.integers(0, 5), times=repeats)
    def refuse(self, fault, times):
        good = self.names[:4] * times
        new = "new" if isinstance(good[0], str) else 6
        other_kind = 1 if new == "new" else "1"
        call = [
            lambda: self.cm.update(new, 0.5),
            lambda: self.cm.update(good[0], good[1], -1),
            lambda: self.cm.update_many([*good, new], [*good, other_kind]),
            lambda: self.cm.update_many(np.array([new, *good]), np.array(good)),
            lambda: self.cm.update_many(good, good, [*[1] * (len(good) - 1), np.nan]),
            lambda: self.cm.merge(ConfusionMatrix(positive=new)),
        ][fault]
        with pytest.raises(InputError):
            call()

    @rule()
    def quick_reads(self):
        assert self.cm.n == len(self.events)
        hits, sizes = Counter(), Counter()
        for true, predicted, weight in self.events:
            hits[true] += weight * (true == predicted)
            sizes[true] += weight
            sizes[predicted] += weight
        f1 = [2 * hits[c] / (sizes[c] or 1) for c in sizes if c != self.ignore]
        expected = 2 * hits.total() / (sizes.total() or np.nan), sum(f1) / (len(f1) or np.nan)
        found = self.cm.accuracy(), self.cm.f1(average="macro")
        assert found == pytest.approx(expected, nan_ok=True)

    @rule()
    def full_reads(self):
        labels, seen = self.cm.labels, {label for event in self.events for label in event[:2]}
        if self.settings["labels"] is None:
            binary = seen and seen <= {0, 1, self.ignore} and self.names[0] != "b"
            assert labels == sorted(seen | ({0, 1} - {self.ignore} if binary else set()))
        expected = np.zeros((len(labels), len(labels)))
        for true, predicted, weight in self.events:
            expected[labels.index(true), labels.index(predicted)] += weight
        np.testing.assert_allclose(self.cm.to_numpy(), expected, atol=1e-12)
        received = len(self.events) + self.reasons.total()
        assert self.cm.tally == {"received": received, "counted": len(self.events), **self.reasons}

    def teardown(self):
        if not hasattr(self, "cm"):
            return
        self.quick_reads()
        self.full_reads()
        if any(weight for *_, weight in self.events):
            true, predicted, w = zip(*self.events, strict=True)
            labels = sorted({*true, *predicted} - {self.ignore})
            with warnings.catch_warnings(action="ignore"):
                expected = metrics.precision_recall_fscore_support(
                    true, predicted, labels=labels, sample_weight=w, average="weighted"
                )
            found = [self.cm.metric(f"weighted_{name}") for name in ("precision", "recall", "f1")]
            assert found == pytest.approx(expected[:3], abs=1e-9)


def test_any_history_agrees_with_a_list_of_events(kernels, store, short_log):
    run_state_machine_as_test(Machine, settings=settings(max_examples=25, stateful_step_count=25))
