"""PyTorch tensors as columns, through their own methods: torch is never imported here."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

import numpy as np

from streamcm.errors import InputError
from streamcm.metrics.margins import Array

# Below this many events, copying them to the host is quicker than a round of device calls.
FEWEST_ON_DEVICE = 1 << 16
_MOST_BINS = 1 << 22
_NUMPY_FLOATS = ("torch.float16", "torch.float32", "torch.float64")


class CountedPairs(NamedTuple):
    """The distinct (true, predicted) pairs of a batch, and how often each came."""

    true: Array
    predicted: Array
    counts: Array


def is_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def to_host(tensor: Any) -> Array:
    """The same values in NumPy; a tensor on the CPU is not copied unless NumPy lacks its type."""
    tensor = _plain(tensor).cpu()
    if tensor.is_floating_point() and str(tensor.dtype) not in _NUMPY_FLOATS:
        tensor = tensor.float()  # which holds every bfloat16 and float8 exactly
    values: Array = tensor.numpy(force=True)
    return values


def viewed(tensor: Any) -> Any:
    """A plain column on the CPU as a NumPy array, and any other tensor as it is."""
    try:
        return tensor.numpy() if tensor.is_cpu and tensor.ndim == 1 else tensor
    except (TypeError, RuntimeError):
        return tensor


def flattened(**columns: Any) -> list[Any]:
    """The columns with one element an event, if one is a tensor that has another shape."""
    true, predicted, *_ = columns.values()
    if not any(is_tensor(column) and column.ndim != 1 for column in (true, predicted)):
        return list(columns.values())
    shapes = {name: _shape(column) for name, column in columns.items()}
    # After the first two, a column may be absent, or one value for all events.
    shapes = {name: s for place, (name, s) in enumerate(shapes.items()) if s or place < 2}
    if len(set(shapes.values())) > 1:
        found = ", ".join(f"{name} is {shape}" for name, shape in shapes.items())
        raise InputError(
            f"the shapes differ: {found}. Turn class scores into classes with argmax(dim=1), "
            "and drop an axis of length 1 with squeeze()"
        )
    return [_flat(column) if name in shapes else column for name, column in columns.items()]


def counted_on_device(true: Any, predicted: Any) -> CountedPairs | None:
    """Reduce two large columns where they live, or return None if the host should have them."""
    if not (is_tensor(true) and is_tensor(predicted) and _is_off_host(true)):
        return None
    if true.device != predicted.device or true.shape != predicted.shape:
        return None
    if true.numel() < FEWEST_ON_DEVICE:
        return None
    true, predicted = _whole_numbers(_plain(true)), _whole_numbers(_plain(predicted))
    if true is None or predicted is None:
        return None
    ends = [int(end) for column in (true, predicted) for end in column.aminmax()]
    low, width = min(ends), max(ends) - min(ends) + 1
    if max(map(abs, ends)) >= 2**30:
        return None
    keys = (true - low).mul_(width).add_(predicted).sub_(low)
    if width * width <= _MOST_BINS:
        counts = keys.bincount()
        keys = counts.nonzero()[:, 0]
        counts = counts[keys]
    else:
        keys, counts = keys.unique(return_counts=True)
    rows, columns = np.divmod(to_host(keys), width)
    return CountedPairs(rows + low, columns + low, to_host(counts))


def _is_off_host(tensor: Any) -> bool:
    return bool(tensor.device.type != "cpu")


def _plain(tensor: Any) -> Any:
    if tensor.is_meta:
        raise InputError("a tensor on the meta device has a shape, but no values")
    return tensor.detach().to_dense()


def _whole_numbers(tensor: Any) -> Any:
    if tensor.is_complex() or str(tensor.dtype) == "torch.uint64":
        return None
    whole = tensor.long()
    return None if tensor.is_floating_point() and not whole.to(tensor).equal(tensor) else whole


def _shape(column: Any) -> tuple[int, ...]:
    return tuple(column.shape if hasattr(column, "shape") else np.asarray(column, object).shape)


def _flat(column: Any) -> Any:
    if is_tensor(column):
        return _plain(column).reshape(-1)
    return np.ravel(column if hasattr(column, "shape") else np.asarray(column, object))
