"""One method for each label metric."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal, Protocol, overload

import numpy as np
from numpy.typing import NDArray

from streamcm.metrics.catalog import METRICS

Average = Literal["binary", "macro", "micro", "weighted"]
Classes = Iterable[Any] | None


class ClassMetric(Protocol):
    @overload
    def __call__(
        self,
        label: Any = None,
        average: Average = "binary",
        zero_division: float | None = None,
        labels: Classes = None,
    ) -> float: ...

    @overload
    def __call__(
        self, *, average: None, zero_division: float | None = None, labels: Classes = None
    ) -> NDArray[np.float64]: ...


class MatrixMetric(Protocol):
    def __call__(self, zero_division: float | None = None) -> float: ...


def _class_metric(name: str) -> ClassMetric:
    def method(
        self: MetricMethods,
        label: Any = None,
        average: Average | None = "binary",
        zero_division: float | None = None,
        labels: Classes = None,
    ) -> Any:
        return self.metric(name, label, average, None, zero_division, labels)  # type: ignore[arg-type]

    how = "For the positive class, for `label`, averaged, or with `average=None` for each class."
    how += " `labels` chooses the classes of either."
    return _named(method, name, how)  # type: ignore[no-any-return]


def _matrix_metric(name: str) -> MatrixMetric:
    def method(self: MetricMethods, zero_division: float | None = None) -> Any:
        return self.metric(name, None, "binary", None, zero_division)

    return _named(method, name, "")  # type: ignore[no-any-return]


def _named(method: Any, name: str, how: str) -> Any:
    method.__name__ = method.__qualname__ = name
    method.__doc__ = f"{METRICS[name].meaning}. {how}".strip()
    return method


class MetricMethods:
    """0/0 is NaN unless `zero_division` says otherwise."""

    def _answer(
        self,
        name: str,
        label: Any,
        average: Average | None,
        beta: float | None,
        zero_division: float | None,
        labels: Classes,
    ) -> Any:
        raise NotImplementedError

    @overload
    def metric(
        self,
        name: str,
        label: Any = None,
        average: Average = "binary",
        beta: float | None = None,
        zero_division: float | None = None,
        labels: Classes = None,
    ) -> float: ...

    @overload
    def metric(
        self,
        name: str,
        *,
        average: None,
        beta: float | None = None,
        zero_division: float | None = None,
        labels: Classes = None,
    ) -> NDArray[np.float64]: ...

    def metric(
        self,
        name: str,
        label: Any = None,
        average: Average | None = "binary",
        beta: float | None = None,
        zero_division: float | None = None,
        labels: Classes = None,
    ) -> Any:
        """Any metric by name, such as "accuracy" or "macro_f1", whose classes `labels` chooses."""
        return self._answer(name, label, average, beta, zero_division, labels)

    def fbeta(
        self,
        beta: float = 1.0,
        label: Any = None,
        average: Average | None = "binary",
        zero_division: float | None = None,
        labels: Classes = None,
    ) -> Any:
        """F1 with recall counting `beta` times as much as precision."""
        return self.metric("fbeta", label, average, beta, zero_division, labels)  # type: ignore[arg-type]

    tp = _class_metric("tp")
    fp = _class_metric("fp")
    fn = _class_metric("fn")
    tn = _class_metric("tn")
    precision = _class_metric("precision")
    recall = _class_metric("recall")
    specificity = _class_metric("specificity")
    npv = _class_metric("npv")
    f1 = _class_metric("f1")
    fpr = _class_metric("fpr")
    fnr = _class_metric("fnr")
    type_i_error = _class_metric("type_i_error")
    type_ii_error = _class_metric("type_ii_error")
    jaccard = _class_metric("jaccard")
    accuracy = _matrix_metric("accuracy")
    error_rate = _matrix_metric("error_rate")
    balanced_accuracy = _matrix_metric("balanced_accuracy")
    mcc = _matrix_metric("mcc")
    kappa = _matrix_metric("kappa")
    linear_kappa = _matrix_metric("linear_kappa")
    quadratic_kappa = _matrix_metric("quadratic_kappa")
