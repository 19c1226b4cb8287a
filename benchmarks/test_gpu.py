"""Batches that live on a GPU, beside torchmetrics, which counts them there. No target."""

from functools import partial

import pytest

from streamcm import ConfusionMatrix

torch = pytest.importorskip("torch")
classification = pytest.importorskip("torchmetrics.classification")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.mark.parametrize("classes", [20, 1000])
@pytest.mark.parametrize("size", [256, 4096, 65_536, 1_000_000, 10_000_000])
def test_batches_on_a_gpu(compare, size, classes):
    torch.manual_seed(0)
    true, guess = torch.randint(classes, (2, size), device="cuda")
    predicted = torch.where(torch.rand(size, device="cuda") < 0.8, true, guess)
    batches = 200

    def ours():
        cm = ConfusionMatrix()
        for _ in range(batches):
            cm.update_many(true, predicted)
        return cm.accuracy()

    def torchmetrics(checked):
        metric = classification.MulticlassConfusionMatrix(classes, validate_args=checked).cuda()
        for _ in range(batches):
            metric.update(predicted, true)
        matrix = metric.compute()
        return matrix.trace().item() / matrix.sum().item()

    peers = {
        "torchmetrics": partial(torchmetrics, True),
        "torchmetrics, unchecked": partial(torchmetrics, False),
    }
    row = f"{size:,} integers on a GPU, {classes:,} classes"
    compare(row, None, ours, peers, per=batches, rounds=5)
