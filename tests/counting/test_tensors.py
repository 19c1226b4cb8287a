import numpy as np
import pytest

from streamcm import (
    ClassProbabilities,
    ConfusionMatrix,
    InputError,
    Last,
    MultilabelMatrix,
    ScoreHistogram,
)
from streamcm.counting.direct import device_pairs

torch = pytest.importorskip("torch", reason="PyTorch is not installed")


@pytest.fixture(params=["host", "device"])
def copied(request, monkeypatch):
    """The sizes of what went to the host. "device" sends CPU tensors down a GPU's route."""
    sizes, numpy = [], torch.Tensor.numpy

    def recorded(tensor, **options):
        sizes.append(tensor.numel())
        return numpy(tensor, **options)

    monkeypatch.setattr(torch.Tensor, "numpy", recorded)
    monkeypatch.setattr(device_pairs, "_is_off_host", lambda tensor: request.param == "device")
    return sizes


def masks(values=(0, 1, 2)):
    return np.random.default_rng(0).choice(values, (2, 4, 128, 128))


def counted(true, predicted, w=None, **settings):
    cm = ConfusionMatrix(**settings)
    cm.update_many(true, predicted, w)
    return cm.labels, cm.to_numpy().tolist(), cm.tally


@pytest.mark.parametrize("dtype", ["int64", "uint8", "uint16", "bool", "float16", "bfloat16"])
def test_masks_of_any_type_count_like_flat_arrays(copied, dtype):
    true, predicted = masks((0, 1) if dtype == "bool" else (0, 7, 200))
    given = [torch.tensor(mask).to(getattr(torch, dtype)).mT for mask in (true, predicted)]
    given[1].requires_grad_(given[1].is_floating_point())
    assert counted(*given) == counted(true.ravel(), predicted.ravel())


@pytest.mark.parametrize("copied", ["device"], indirect=True)
@pytest.mark.parametrize("values", [(-100, 0, 3), (-100, 5, 10**8)])
def test_only_the_filled_cells_leave_the_device(copied, values):
    true, predicted = masks(values)
    expected = counted(true.ravel(), predicted.ravel(), ignore=-100)
    assert counted(torch.tensor(true), torch.tensor(predicted), ignore=-100) == expected
    assert max(copied) == 9


@pytest.mark.parametrize("copied", ["device"], indirect=True)
def test_counts_stay_on_the_device_until_they_are_read(copied):
    cm, batches = ConfusionMatrix(), [masks((1, 2)), masks((2, 1)), masks((-1, 1, 3))]
    cm.update(1, 1)
    assert cm.accuracy() == 1
    for batch in batches[:2]:
        cm.update_many(*torch.tensor(batch))
    assert not copied
    with pytest.raises(InputError, match="text"):
        cm.update("a", "a")
    cm.update_many(*torch.tensor(batches[2]))
    true, predicted = (np.append(side, 1) for side in np.concatenate(batches, axis=1))
    assert cm.accuracy() == (true == predicted).mean()
    assert (cm.labels, cm.to_numpy().tolist(), cm.tally) == counted(true, predicted)


@pytest.mark.parametrize(
    ("values", "settings"),
    [((0, 2**62), {}), ((0, 1, np.nan), {"missing": "skip"}), ((0, 1), {"window": Last(10)})],
)
def test_what_the_device_cannot_reduce_still_counts(copied, values, settings):
    true, predicted = masks(values)
    expected = counted(true.ravel(), predicted.ravel(), **settings)
    assert counted(torch.tensor(true), torch.tensor(predicted), **settings) == expected


@pytest.mark.parametrize("bad", [0.5, np.nan, np.inf, 3])
def test_a_bad_value_is_refused_at_its_position(copied, bad):
    true, predicted = torch.tensor(masks(), dtype=torch.float16)
    predicted[0, 1, 2] = bad
    cm = ConfusionMatrix(labels=[0, 1, 2])
    with pytest.raises(InputError, match="y_pred at position 130"):
        cm.update_many(true, predicted)
    assert cm.n == 0


@pytest.mark.parametrize("shapes", [[(2, 3), (3, 2)], [(6,), (2, 3)], [(6, 1), (6,)]])
def test_unequal_shapes_are_refused_although_their_sizes_match(shapes):
    for other in torch.zeros, np.zeros:
        with pytest.raises(InputError, match=r"shapes differ|its shape is"):
            counted(other(shapes[1]), torch.zeros(shapes[0]))


def test_weights_have_the_shape_of_the_masks_or_are_one_number():
    true, weights = torch.tensor([[0, 1], [1, 1]]), torch.tensor([[0.5, 1], [2, 4]])
    assert counted(true, true.tolist(), weights.bfloat16().requires_grad_())[1][1] == [0, 7]
    assert counted(true, true.to_sparse(), torch.tensor(2.0))[1] == [[2, 0], [0, 6]]
    with pytest.raises(InputError, match=r"w is \(4,\)"):
        counted(true, true, weights.ravel())


def test_two_dimensions_are_indicators_to_a_multilabel_matrix():
    tags, true = MultilabelMatrix(), torch.tensor([[1, 0, 1], [0, 1, 0]])
    tags.update_many(true, torch.eye(2, 3, dtype=torch.bfloat16, requires_grad=True))
    assert tags.metric("micro_f1") == 0.8


@pytest.mark.parametrize("prepare", [lambda t: t.requires_grad_(), lambda t: t.bfloat16()])
def test_class_probabilities_take_a_models_output_as_it_is(prepare):
    probabilities, output = ClassProbabilities([0, 1]), prepare(torch.tensor([[0.25, 0.75]]))
    probabilities.update_many(torch.tensor([1]), output)
    probabilities.update(0, output[0])
    assert probabilities.predictions().to_numpy().tolist() == [[0, 1], [0, 1]]


def test_scores_take_masks():
    scores = ScoreHistogram()
    scores.update_many(torch.eye(3)[None], torch.eye(3)[None] * 0.5 + 0.25)
    assert (scores.n, scores.roc_auc()) == (9, 1)
