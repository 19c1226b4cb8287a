"""PyTorch tensors as columns, through their own methods: torch is never imported here."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from streamcm.arrays import Array
from streamcm.errors import InputError

_NUMPY_FLOATS = ("torch.float16", "torch.float32", "torch.float64")


def is_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_mask(value: object) -> bool:
    """Whether this is a NumPy array of several dimensions, and not just a column that stands."""
    return isinstance(value, np.ndarray) and value.ndim > 1 and value.shape[1:] != (1,)


def to_host(tensor: object) -> Array:
    """The same values in NumPy; a tensor on the CPU is not copied unless NumPy lacks its type."""
    tensor = plain_tensor(tensor).cpu()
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
    """The columns with one element an event, if the first two are masks or tensors."""
    true, predicted, *_ = columns.values()
    if not (is_mask(true) or any(is_tensor(c) and c.ndim != 1 for c in (true, predicted))):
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


def plain_tensor(tensor: Any) -> Any:
    if tensor.is_meta:
        raise InputError("a tensor on the meta device has a shape, but no values")
    return (tensor.detach() if tensor.requires_grad else tensor).to_dense()


def _shape(column: object) -> tuple[int, ...]:
    return tuple(column.shape if hasattr(column, "shape") else np.asarray(column, object).shape)


def _flat(column: Any) -> Any:
    if is_tensor(column):
        return plain_tensor(column).reshape(-1)
    return np.ravel(column if hasattr(column, "shape") else np.asarray(column, object))
