"""Pairs of integers that are counted where their tensors live, such as on a GPU."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

import numpy as np

from streamcm.arrays import Array
from streamcm.inputs.tensors import is_tensor, plain_tensor, to_host

# Below this many events, copying them to the host is quicker than a round of device calls.
FEWEST_ON_DEVICE = 1 << 14
_MOST_BINS = 1 << 22


class CountedPairs(NamedTuple):
    """Distinct (true, predicted) pairs, and how often each came."""

    true: Array
    predicted: Array
    counts: Array


class DevicePairs:
    """Counts for the values from `low` to `high`. Only `fetch` copies them to the host."""

    def __init__(self, low: int, high: int) -> None:
        self.span, self._width = (low, high), high - low + 1
        self._cells: Any = None
        self._keys: Any = None  # of the cells, if they are too many to have a slot each

    @classmethod
    def around(cls, true: Any, predicted: Any, other: DevicePairs | None) -> DevicePairs | None:
        ends = _ends(true, predicted)
        wider = [*ends, *other.span] if other else ends
        if max(map(abs, ends)) >= 2**30:
            return None
        pairs = cls(min(wider), max(wider))
        return pairs if pairs.is_dense else cls(min(ends), max(ends))

    @property
    def is_dense(self) -> bool:
        """If not, it takes one batch only."""
        return self._width**2 <= _MOST_BINS

    def add(self, true: Any, predicted: Any) -> bool:
        """Count two columns from `device_columns`, or change nothing and return False."""
        (low, high), width = self.span, self._width
        if self._cells is not None and self._cells.device != true.device:
            return False
        keys = predicted.add(true, alpha=width)
        if low:
            keys -= low * (width + 1)
        if self.is_dense:
            cells = _histogram(keys, width * width)
            cells = cells if self._cells is None else cells.add_(self._cells)
        else:
            self._keys, cells = keys.unique(return_counts=True)
        # Checking last waits for the device once, and leaves nothing running on any stream.
        ends = _ends(true, predicted)
        if min(ends) < low or max(ends) > high:
            return False
        self._cells = cells
        return True

    def fetch(self) -> CountedPairs:
        keys, counts = self._keys, self._cells
        if self.is_dense:
            keys = counts.nonzero()[:, 0]
            counts = counts[keys]
        true, predicted = np.divmod(to_host(keys), self._width)
        return CountedPairs(true + self.span[0], predicted + self.span[0], to_host(counts))


def device_columns(true: Any, predicted: Any) -> tuple[Any, Any] | None:
    """Two large columns as int64 on their device, or None if the host should have them."""
    if not (is_tensor(true) and is_tensor(predicted) and _is_off_host(true)):
        return None
    if true.numel() < FEWEST_ON_DEVICE:
        return None
    if true.device != predicted.device or true.shape != predicted.shape:
        return None
    true, predicted = _whole_numbers(plain_tensor(true)), _whole_numbers(plain_tensor(predicted))
    return None if true is None or predicted is None else (true, predicted)


def _is_off_host(tensor: Any) -> bool:
    return not tensor.is_cpu


def _whole_numbers(tensor: Any) -> Any:
    if tensor.is_complex() or tensor.dtype is sys.modules["torch"].uint64:
        return None
    whole = tensor.long()
    return None if tensor.is_floating_point() and not whole.to(tensor).equal(tensor) else whole


def _ends(true: Any, predicted: Any) -> list[int]:
    return sys.modules["torch"].stack([*true.aminmax(), *predicted.aminmax()]).tolist()  # type: ignore[no-any-return]


def _histogram(keys: Any, bins: int) -> Any:
    """Keys outside the bins may count anywhere."""
    if keys.is_cuda and not sys.modules["torch"].are_deterministic_algorithms_enabled():
        return keys.histc(bins, 0, bins)  # exact on integers, and unlike bincount it does not wait
    return keys.clamp_(0, bins - 1).bincount(minlength=bins)
