"""A monitor's settings, checked once."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from datetime import timedelta
from functools import cached_property
from typing import Any

from streamcm.accumulators.base import check_same_settings
from streamcm.counting.class_rules import ClassRules
from streamcm.errors import InputError, shown
from streamcm.inputs.spellings import Named, as_spelling, comparable
from streamcm.inputs.times.durations import describe, microseconds
from streamcm.inputs.times.reader import TimeReader
from streamcm.inputs.times.windows import Tumbling, Window

MAX_SLICES = 50_000
# These say how strict one run is, not what its counts mean, so they need not match in a merge.
_PER_RUN = ("max_slices", "bad_rows")


@dataclass(frozen=True)
class Settings:
    true: str
    pred: str | None
    score: str | None
    threshold: float | None
    scale: str
    curves: bool
    multilabel: bool | str
    indicators: bool | None
    weight: str | None
    time: str | None
    window: Window | None
    by: tuple[str, ...]
    rules: ClassRules
    input_tz: str | None
    time_format: str | None
    keep: str | None
    max_slices: int
    bad_rows: str
    unanswered: str
    is_joined: bool = field(default=False, compare=False)  # so a truth may come after its event
    # Saved by 0.1.0, which had no `unanswered` to choose, and whose stores kept text as it came.
    is_inherited: bool = field(default=False, compare=False)

    @staticmethod
    def checked(**keywords: Any) -> Settings:
        return MonitorKeywords(**keywords).settings

    def as_keywords(self) -> dict[str, Any]:
        """What `checked` needs to give these settings again."""
        keywords = {f.name: getattr(self, f.name) for f in fields(self) if f.compare}
        del keywords["rules"]
        classes = self.rules.as_settings()
        return keywords | {name: classes[name] for name in ("positive", "labels", "ignore")}

    def changed(self, **keywords: Any) -> Settings:
        checked = self.checked(**self.as_keywords() | keywords)
        return replace(checked, is_joined=self.is_joined, is_inherited=self.is_inherited)

    def with_positive(self, positive: Any) -> Settings:
        """No count of predicted classes depends on which is positive, so a reader may choose."""
        if positive is None or comparable(positive) == comparable(self.rules.positive):
            return self
        if self.score is not None:
            raise InputError("scores keep the positive class that they were counted with")
        if self.rules.labels is not None:
            place = Named(self.rules.labels).place(as_spelling(positive))
            positive = positive if place is None else self.rules.labels[place]
        return self.changed(positive=positive)

    def check_mergeable(self, other: Settings) -> None:
        if self != other:
            check_same_settings(self._meaning(), other._meaning())

    def _meaning(self) -> dict[str, Any]:
        keywords = self.as_keywords()
        for name in _PER_RUN:
            del keywords[name]
        keywords["input_tz"] = self.time_reader.zone
        return {name: comparable(value) for name, value in keywords.items()}

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """Every column that is read."""
        time = self.time if self.window else None
        names = self.true, self.pred, self.score, self.weight, time, *self.by
        return tuple(dict.fromkeys(name for name in names if name is not None))

    @property
    def number_columns(self) -> list[str]:
        return [name for name in (self.score, self.weight) if name is not None]

    @cached_property
    def time_reader(self) -> TimeReader:
        in_other_zone = self.window is not None and self.window.tz != "UTC"
        return TimeReader(self.input_tz, self.time_format, require_zone=in_other_zone)


class MonitorKeywords:
    """The constructor that `Monitor` inherits. Files and stores take the same keywords."""

    def __init__(
        self,
        *,
        true: str,
        pred: str | None = None,
        score: str | None = None,
        threshold: float | None = None,
        scale: str = "probability",
        curves: bool = True,
        multilabel: bool | str = False,
        indicators: bool | None = None,
        weight: str | None = None,
        time: str | None = None,
        window: Window | str | None = None,
        by: str | Iterable[str] | None = None,
        positive: Any = None,
        labels: Iterable[Any] | None = None,
        ignore: Any = None,
        input_tz: str | None = None,
        time_format: str | None = None,
        keep: str | timedelta | None = None,
        max_slices: int = MAX_SLICES,
        bad_rows: str = "raise",
        unanswered: str = "wrong",
    ) -> None:
        window = as_window(window)
        slices = column_names(by, "by")
        column_names([true], "true")
        for role, name in {"pred": pred, "score": score, "weight": weight, "time": time}.items():
            column_names([] if name is None else [name], role)
        if (pred is None) == (score is None):
            raise InputError(
                "name the predictions with pred= or their scores with score=: just one"
            )
        if score is None and (threshold is not None or scale != "probability" or not curves):
            raise InputError("threshold=, scale= and curves= belong to a score= column")
        if not curves and threshold is None:
            raise InputError("curves=False keeps only the two sides of a threshold=, so give one")
        if not isinstance(multilabel, bool | str) or multilabel == "":
            raise InputError(f"multilabel is True or a separator, not {shown(multilabel)}")
        if multilabel and any(value is not None for value in (score, positive, ignore or None)):
            raise InputError("sets of labels take no score=, positive= or ignore=")
        if window is not None and time is None:
            raise InputError("a window needs time=, the column that says when each event happened")
        if window is None and keep is not None:
            raise InputError("keep= says how long to keep windows, so it needs window=")
        if type(max_slices) is not int or not 0 < max_slices <= 8_000_000:
            raise InputError(f"max_slices must be from 1 to 8,000,000, not {shown(max_slices)}")
        if bad_rows not in ("raise", "skip"):
            raise InputError(f"bad_rows must be 'raise' or 'skip', not {shown(bad_rows)}")
        if unanswered not in ("wrong", "skip"):
            raise InputError(f"unanswered must be 'wrong' or 'skip', not {shown(unanswered)}")
        if indicators is not None and not (multilabel and isinstance(indicators, bool)):
            raise InputError("indicators= is True or False, and belongs to multilabel=")
        kept = None if keep is None else microseconds(keep, "keep")
        if window is not None and kept and kept < 0.9 * window.nominal_pane * window.span:
            raise InputError(f"keep={shown(keep)} is shorter than one window of {window.length}")
        settings = Settings(
            true=true,
            pred=pred,
            score=score,
            threshold=None if score is None else _threshold(threshold, scale),
            scale=scale,
            curves=bool(curves),
            multilabel=multilabel,
            indicators=indicators,
            weight=weight,
            time=time,
            window=window,
            by=slices,
            rules=ClassRules.checked(positive, labels, ignore),
            input_tz=TimeReader(input_tz, time_format).input_tz,
            time_format=time_format,
            keep=None if kept is None else describe(kept),
            max_slices=max_slices,
            bad_rows=bad_rows,
            unanswered=unanswered,
        )
        self._begin(settings)

    def _begin(self, settings: Settings) -> None:
        self.settings = settings


def as_window(window: Any, tz: str = "UTC") -> Window | None:
    if window is None or isinstance(window, Window):
        return window
    if isinstance(window, str | timedelta):
        return Tumbling(window, tz)
    raise InputError(
        f"a monitor's window is Tumbling(...), Sliding(...) or None, not {shown(window)}"
    )


def column_names(names: Any, role: str) -> tuple[str, ...]:
    many = isinstance(names, Iterable) and not isinstance(names, str)
    listed = () if names is None else tuple(names) if many else (names,)
    for name in listed:
        if not isinstance(name, str):
            raise InputError(f"{role}= takes a column's name, not {shown(name)}")
        if listed.count(name) > 1:
            raise InputError(f"{role}= names the column {shown(name)} more than once")
    return listed


def _threshold(threshold: Any, scale: str) -> float | None:
    from streamcm.counting.axes.bins import bins_for

    return next(iter(bins_for(scale, None if threshold is None else [threshold]).thresholds), None)
