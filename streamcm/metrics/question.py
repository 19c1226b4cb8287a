"""A metric name and its options, checked and turned into terms to sum over classes."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from numbers import Real

from streamcm.errors import InputError, shown
from streamcm.metrics import formulas
from streamcm.metrics.catalog import LABEL_METRICS, SCORE_METRICS, Metric
from streamcm.metrics.formulas import N, Terms, quotient

AVERAGES = ("macro", "micro", "weighted")
FEW_CLASSES = 48  # up to here, Python numbers answer sooner than arrays
_OTHER_NAMES = {"sensitivity": "recall", "tpr": "recall", "ppv": "precision", "tnr": "specificity"}
_OTHER_NAMES |= {"iou": "jaccard", "dice": "f1", "acc": "accuracy", "matthews": "mcc"}
TOP_K = re.compile(r"top_([0-9]{1,9})_accuracy")
MEAN_AUC = re.compile(r"(?:(macro|weighted)_)?roc_auc")
_F_WITH_BETA = re.compile(r"f(\d{1,9}(?:\.\d+)?)")


@dataclass(frozen=True)
class Question:
    """The answer is the ratio that `finish` makes of the sums of `terms` over classes."""

    name: str
    metric: Metric
    average: str | None
    formula: Terms  # for one class
    terms: Terms
    finish: Callable[..., tuple[N, ...]]
    undefined: float  # the answer to 0/0
    undefined_in_average: float
    omits_undefined: bool  # from an average, as zero_division=nan asks

    @property
    def needs_class(self) -> bool:
        return self.metric.scope == "class" and self.average is None

    @property
    def gives_count(self) -> bool:
        return self.metric.is_count and self.average in (None, "micro")

    @cached_property
    def coefficients(self) -> list[float] | None:
        """Of tp, fp, fn and tn in a class's top, then in its bottom, if the formula is linear."""
        if self.metric.scope != "class":
            return None
        units = [self.formula(*(float(place == unit) for place in range(4))) for unit in range(4)]
        tops, bottoms = ([float(terms[side]) for terms in units] for side in (0, 1))
        return tops + ([0.0] * 4 if self.metric.is_count else bottoms)

    def of_classes(self, outcomes: Iterable[Sequence[float]], total: float) -> float:
        """From the tp, fp and fn of each class that joins, as Python numbers. There is one."""
        terms = self.terms
        by_class = [terms(tp, fp, fn, total - tp - fp - fn) for tp, fp, fn in outcomes]
        return self._divided(*self.finish(*map(math.fsum, zip(*by_class, strict=True))))

    def _divided(self, top: float, bottom: float) -> float:
        return int(top) if self.gives_count else top / bottom if bottom else self.undefined


def ask(
    name: str,
    average: str | None = None,
    beta: float | None = None,
    zero_division: float | None = None,
) -> Question:
    """Understand a name such as "recall", "macro_f1" or "weighted_f0.5"."""
    if not isinstance(name, str):
        raise InputError(f"a metric is named by text, such as 'macro_f1', not {shown(name)}")
    if average is not None and average not in AVERAGES:
        raise InputError(f"average must be 'macro', 'micro' or 'weighted', not {shown(average)}")
    if beta is not None and not (isinstance(beta, Real) and 0 < beta < 1e50):
        raise InputError(f"beta must be a positive number, not {shown(beta)}")
    if zero_division is not None and not (
        isinstance(zero_division, Real) and not math.isinf(zero_division)
    ):
        raise InputError(
            f"zero_division must be a finite number or NaN, not {shown(zero_division)}"
        )
    return _ask(name, average, beta, zero_division)


def class_question(name: str, zero_division: float | None = None) -> Question:
    question = ask(name, zero_division=zero_division)
    if not question.needs_class:
        raise InputError(f"{name} has no value for each class; use one such as 'recall' or 'f1'")
    return question


def is_average(name: str) -> bool:
    return name.partition("_")[0] in AVERAGES


def check_averaged(question: Question, label: object = None) -> None:
    """Call when the classes of an average have been chosen."""
    if question.average not in AVERAGES or label is not None:
        raise InputError(
            f"{question.name} is no average over classes, so it cannot be of chosen ones; "
            "ask for one such as 'micro_f1' or 'macro_f1'"
        )


def split_average(
    name: str, average: str | None, prefixes: tuple[str, ...]
) -> tuple[str, str | None]:
    """The name without its prefix, and the average that the prefix or the argument gives."""
    prefix, _, base = name.partition("_")
    if prefix not in prefixes:
        return name, average
    if average not in (None, prefix):
        raise InputError(f"{shown(name)} contradicts average={shown(average)}")
    return base, prefix


@lru_cache(maxsize=512)
def _ask(
    name: str, average: str | None, beta: float | None, zero_division: float | None
) -> Question:
    base, average = split_average(name, average, AVERAGES)
    if beta is not None and base != "fbeta":
        raise InputError(f"beta= belongs to fbeta, not to {shown(name)}")
    if base not in LABEL_METRICS and (spelled := _F_WITH_BETA.fullmatch(base)):
        base, beta = "fbeta", float(spelled[1])
    if base not in LABEL_METRICS:
        raise InputError(_unknown(name))
    metric = LABEL_METRICS[base]
    if average is not None and metric.scope != "class":
        raise InputError(f"{base} describes the whole matrix, so it has no {average} average")

    formula = metric.terms if beta is None else formulas.fbeta(beta)
    undefined = math.nan if zero_division is None else float(zero_division)
    # The worst value, so that avoiding a class cannot improve an average.
    fill = float(not metric.higher_is_better) if math.isnan(undefined) else undefined
    omits = zero_division is not None and math.isnan(undefined)

    def macro(tp: N, fp: N, fn: N, tn: N) -> tuple[N, N]:
        numerator, denominator = formula(tp, fp, fn, tn)
        if omits:
            return quotient(numerator, denominator, 0.0), (denominator != 0) * 1
        return quotient(numerator, denominator, fill), 1

    def weighted(tp: N, fp: N, fn: N, tn: N) -> tuple[N, N]:
        (value, joins), support = macro(tp, fp, fn, tn), tp + fn
        return value * support, joins * support

    terms: Terms = {None: formula, "macro": macro, "weighted": weighted}.get(
        average, formulas.outcomes
    )
    finish = formula if average == "micro" else metric.finish
    return Question(name, metric, average, formula, terms, finish, undefined, fill, omits)


def _unknown(name: str) -> str:
    if name in SCORE_METRICS:
        return f"{name} needs scores: score= (--score), or a ScoreHistogram"
    if TOP_K.fullmatch(name) or MEAN_AUC.fullmatch(name):
        return f"{name} needs probabilities= (--probabilities), or a ClassProbabilities"

    import difflib

    per_class = [metric.name for metric in LABEL_METRICS.values() if metric.scope == "class"]
    names = [*LABEL_METRICS, *(f"{average}_{base}" for average in AVERAGES for base in per_class)]
    words = [_OTHER_NAMES.get(word, word) for word in name.lower()[:80].split("_")]
    ours = "_".join(sorted(words, key=lambda word: word not in AVERAGES))  # as for "f1_macro"
    nearest = difflib.get_close_matches(ours, names, n=1, cutoff=0.7)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return (
        f"no metric is called {shown(name)}.{hint} The names are {', '.join(LABEL_METRICS)}; "
        "those for one class also take macro_, micro_ or weighted_ in front"
    )
