"""Tensors on a GPU count like the same values in NumPy."""

import numpy as np
import pytest

from streamcm import (
    ClassProbabilities,
    ConfusionMatrix,
    InputError,
    Last,
    Monitor,
    MultilabelMatrix,
    ScoreHistogram,
)

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def both(new, *columns, dtype=None):
    """One accumulator fed from the GPU, and one from the host."""
    on_gpu, on_host = new(), new()
    on_gpu.update_many(*(torch.tensor(column, device="cuda").to(dtype) for column in columns))
    on_host.update_many(*columns)
    return on_gpu, on_host


@pytest.mark.parametrize("rows", [100, 300_000])
@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        *(((0, 7, 200), name) for name in ("int64", "uint8", "uint16", "float16", "bfloat16")),
        ((0, 1), "bool"),
        ((-100, 5, 10**8), "int32"),
        ((0, 2**62), "int64"),
    ],
)
@pytest.mark.parametrize("settings", [{}, {"ignore": 0}, {"window": Last(50)}], ids=str)
def test_labels(values, dtype, rows, settings):
    columns = np.random.default_rng(0).choice(values, (2, rows))
    ours, plain = both(lambda: ConfusionMatrix(**settings), *columns, dtype=getattr(torch, dtype))
    assert (ours.to_arrow(), ours.tally) == (plain.to_arrow(), plain.tally)


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize("classes", [2, 37, 2048])
def test_batches_add_up_on_any_stream_and_in_any_mode(classes, deterministic, request):
    request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))
    torch.use_deterministic_algorithms(deterministic)
    ours, plain, random = ConfusionMatrix(), ConfusionMatrix(), np.random.default_rng(0)
    for low, infers in (1, True), (1, False), (0, True), (0, False):
        columns = random.integers(low, classes, (2, 5_000_000)) - 5
        with torch.cuda.stream(torch.cuda.Stream()), torch.inference_mode(infers):
            ours.update_many(*torch.tensor(columns, device="cuda"))
        plain.update_many(*columns)
    np.testing.assert_array_equal(ours.to_numpy(), plain.to_numpy())


@pytest.mark.parametrize("bad", [0.5, np.nan, np.inf, 3])
def test_a_bad_value_in_a_mask_is_refused_at_its_position(bad):
    true, predicted = torch.zeros((2, 4, 256, 256), device="cuda")
    predicted[0, 1, 2] = bad
    cm = ConfusionMatrix(labels=[0, 1, 2])
    with pytest.raises(InputError, match="y_pred at position 258"):
        cm.update_many(true, predicted)
    assert cm.n == 0


def test_weights_scores_sets_and_probabilities():
    random = np.random.default_rng(1)
    true, predicted = random.integers(2, size=(2, 100_000))
    scores = random.random(100_000)
    for new, columns, metric in [
        (ConfusionMatrix, (true, predicted, scores), "f1"),
        (ScoreHistogram, (true, scores), "roc_auc"),
        (MultilabelMatrix, (true.reshape(-1, 5), predicted.reshape(-1, 5)), "micro_f1"),
        (lambda: ClassProbabilities([0, 1]), (true, np.c_[scores, 1 - scores]), "log_loss"),
    ]:
        ours, plain = both(new, *columns)
        assert ours.metric(metric) == pytest.approx(plain.metric(metric), rel=1e-12)


def test_single_events_and_a_monitor():
    true, predicted = torch.tensor([[0, 1, 1, 1], [0, 1, 0, 1]], device="cuda")
    cm, monitor = ConfusionMatrix(), Monitor(true="y", pred="p")
    for event in zip(true, predicted, strict=True):
        cm.update(*event)
    monitor.update_many({"y": true, "p": predicted})
    assert cm.accuracy() == monitor.snapshot().accuracy() == 0.75
