"""Every kind of count has every ability, checked against a plain list of its events."""

import pickle
from typing import NamedTuple

import numpy as np
import pytest
from sklearn import metrics

from streamcm import (
    ClassProbabilities,
    ConfusionMatrix,
    Decay,
    InputError,
    Last,
    Monitor,
    MultilabelMatrix,
    ScoreHistogram,
    explain,
)
from streamcm.accumulators import state as states

PETS = ["cat", "dog", "emu"]


def indicators(sets):
    return [[pet in each for pet in PETS] for each in sets]


def pets(rng, n):
    return rng.choice(PETS, n).tolist()


def sets(rng, n):
    return [set(pair) for pair in zip(pets(rng, n), pets(rng, n), strict=True)]


class Kind(NamedTuple):
    new: object
    keywords: dict  # of a monitor
    truths: object
    outputs: object
    references: dict

    def events(self, n, weighted, seed=0):
        rng = np.random.default_rng(seed)
        weights = rng.choice([0.5, 1, 3.7], n) if weighted else np.ones(n)
        return list(zip(self.truths(rng, n), self.outputs(rng, n), weights.tolist(), strict=True))

    def check(self, state, events, factors=1):
        true, output, weights = zip(*events, strict=True)
        for name, reference in self.references.items():
            expected = reference(true, output, sample_weight=np.array(weights) * factors)
            assert state.metric(name) == pytest.approx(expected, rel=1e-9), name
        assert state.n == len(events)
        assert state.total_weight == pytest.approx((np.array(weights) * factors).sum())


def with_options(reference, prepare=list, **options):
    return lambda t, p, **more: reference(prepare(t), prepare(p), **options, **more)


KINDS = {
    "labels": Kind(
        ConfusionMatrix,
        {"pred": "p"},
        pets,
        pets,
        {
            "macro_f1": with_options(metrics.f1_score, average="macro"),
            "mcc": metrics.matthews_corrcoef,
        },
    ),
    "scores": Kind(
        ScoreHistogram,
        {"score": "p"},
        lambda rng, n: rng.integers(2, size=n).tolist(),
        lambda rng, n: (rng.integers(1, 1000, n) / 1000).tolist(),
        {"roc_auc": metrics.roc_auc_score, "log_loss": metrics.log_loss},
    ),
    "sets": Kind(
        MultilabelMatrix,
        {"pred": "p", "multilabel": True},
        sets,
        sets,
        {
            "samples_f1": with_options(metrics.f1_score, indicators, average="samples"),
            "macro_f1": with_options(metrics.f1_score, indicators, average="macro"),
        },
    ),
    "probabilities": Kind(
        lambda **settings: ClassProbabilities(PETS, **settings),
        {"probabilities": "p", "labels": PETS},
        pets,
        lambda rng, n: ((rng.multinomial(13, [1 / 3] * 3, n) + 1) / 16).tolist(),
        {
            "macro_roc_auc": with_options(metrics.roc_auc_score, multi_class="ovr"),
            "top_2_accuracy": with_options(metrics.top_k_accuracy_score, k=2),
            "log_loss": metrics.log_loss,
        },
    ),
}
RETENTIONS = [None, Last(40), Decay(25), Decay("25s")]
START = 1_700_000_000

pytestmark = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
weighted_or_not = pytest.mark.parametrize("weighted", [False, True])


@pytest.fixture(autouse=True)
def short_logs(monkeypatch):
    monkeypatch.setattr(states, "LONGEST", 16)


def feed(state, events, first=0, batch=1):
    """One event a second."""
    by_time = isinstance(state.window, Decay) and state.window.by_time
    for at in range(0, len(events), batch):
        part = events[at : at + batch]
        times = [START + first + at + n for n in range(len(part))] if by_time else None
        if batch == 1:
            state.update(*part[0], t=times and times[0])
        else:
            state.update_many(*map(list, zip(*part, strict=True)), t=times)
    return state


def check_retained(kind, state, events):
    if isinstance(state.window, Last):
        kind.check(state, events[-40:])
        assert state.tally["expired"] == len(events) - 40
    else:
        kind.check(state, events, 0.5 ** (np.arange(len(events))[::-1] / 25) if state.window else 1)


@weighted_or_not
@pytest.mark.parametrize("window", RETENTIONS, ids=str)
@pytest.mark.parametrize("batch", [1, 7, 100])
def test_each_retention_holds_what_it_says_through_a_save(kind, weighted, window, batch):
    events = kind.events(200, weighted)
    state = feed(kind.new(window=window), events[:120], batch=batch)
    check_retained(kind, state, events[:120])
    frozen, twin = state.snapshot(), pickle.loads(pickle.dumps(state))
    before = [frozen.metric(name) for name in kind.references]
    for each in state, twin:
        check_retained(kind, feed(each, events[120:], 120, batch), events)
    assert [frozen.metric(name) for name in kind.references] == before
    assert (frozen + state.snapshot()).n == frozen.n + state.n


@pytest.mark.parametrize("window", RETENTIONS, ids=str)
def test_each_retention_has_intervals_and_explanations(kind, window):
    old, new = (
        feed(kind.new(window=window), kind.events(90, False, seed), batch=30) for seed in (1, 2)
    )
    for name in kind.references:
        low, high = new.interval(name)
        assert low < new.metric(name) < high
        found = explain(old, new, metric=name)
        assert (found.before, found.after) == pytest.approx((old.metric(name), new.metric(name)))


@pytest.mark.parametrize("window", RETENTIONS, ids=str)
def test_states_merge_unless_their_order_matters(kind, window):
    events = kind.events(200, True)
    early, late = feed(kind.new(window=window), events[:80]), kind.new(window=window)
    feed(late, events[80:], 80, batch=50)
    if window in (Last(40), Decay(25)):
        with pytest.raises(InputError, match="merge their snapshots"):
            early + late
    else:
        check_retained(kind, late + early, events)


@weighted_or_not
def test_reverts_leave_the_other_events(kind, weighted):
    events = kind.events(120, weighted)
    state = feed(feed(kind.new(), events[:60], batch=60), events[60:])
    for event in events[::2]:
        state.revert(*event)
    kind.check(state, events[1::2])
    with pytest.raises(InputError, match="cannot revert a weight of 1000"):
        state.revert(*events[1][:2], 1000)
    for event in events[1::2]:
        state.revert(*event)
    with pytest.raises(InputError, match="that cell is empty"):
        state.revert(*events[0])
    assert (state.n, state.total_weight) == (0, 0)
    with pytest.raises(InputError, match="events leave it"):
        feed(kind.new(window=Last(3)), events[:1]).revert(*events[0])


@weighted_or_not
@pytest.mark.parametrize("singly", [False, True])
def test_a_monitor_gives_each_window_and_slice_its_own_events(kind, weighted, singly):
    events = kind.events(480, weighted)
    rows = [
        {"t": t, "p": p, "w": w, "ts": START - START % 120 + at, "shop": at % 2}
        for at, (t, p, w) in enumerate(events)
    ]
    monitor = Monitor(true="t", weight="w", time="ts", window="2m", by="shop", **kind.keywords)
    for row in rows if singly else ():
        monitor.update(row)
    monitor.update_many([] if singly else rows)
    monitor = pickle.loads(pickle.dumps(monitor))
    kind.check(monitor.snapshot(where={"shop": 1}), events[1::2])
    for cumulative in False, True:
        table = monitor.results(list(kind.references), cumulative=cumulative, interval=0.9)
        assert len(table) == 8
        for place, row in enumerate(table.to_pylist()):
            window, shop = divmod(place, 2)
            true, output, w = zip(
                *events[(not cumulative) * 120 * window + shop : 120 * window + 120 : 2],
                strict=True,
            )
            for name, reference in kind.references.items():
                assert row[name] == pytest.approx(reference(true, output, sample_weight=w))
                assert row[f"{name}_low"] < row[name] < row[f"{name}_high"]
