"""A table's settings, checked once."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any

from streamcm.counting.class_rules import ClassRules
from streamcm.counting.retention.windows import Decay, Last, check_retention, check_window_merges
from streamcm.errors import InputError, place_of, shown
from streamcm.inputs.spellings import Named, as_spelling, comparable
from streamcm.inputs.times.durations import describe, microseconds

if TYPE_CHECKING:
    from streamcm.inputs.times.reader import TimeReader
    from streamcm.inputs.times.windows import Window

MAX_SLICES = 50_000
# These say how strict one run is, not what its counts mean, so they need not match in a merge.
PER_RUN = ("max_slices", "bad_rows")


@dataclass(frozen=True)
class Settings:
    true: str
    rules: ClassRules
    pred: str | None = None
    score: str | None = None
    probabilities: str | tuple[str, ...] | None = None
    confidence: str | None = None
    threshold: float | None = None
    scale: str = "probability"
    curves: bool = True
    multilabel: bool | str = False
    indicators: bool | None = None
    weight: str | None = None
    sampling_weight: str | None = None
    unobserved: str | None = None
    time: str | None = None
    window: Window | None = None
    by: tuple[str, ...] = ()
    input_tz: str | None = None
    time_format: str | None = None
    keep: str | None = None
    max_slices: int = MAX_SLICES
    bad_rows: str = "raise"
    unanswered: str = "wrong"
    # An accumulator's: its columns are arguments, and it has no panes or slices.
    is_alone: bool = False
    retention: Last | Decay | None = None
    thresholds: tuple[float, ...] = ()
    # Saved by 0.1.0, which had no `unanswered` to choose, and whose stores kept text as it came.
    is_inherited: bool = field(default=False, compare=False)

    @staticmethod
    def checked(
        *,
        true: str,
        pred: str | None = None,
        score: str | None = None,
        probabilities: str | Iterable[str] | None = None,
        confidence: str | None = None,
        threshold: float | None = None,
        scale: str = "probability",
        curves: bool = True,
        multilabel: bool | str = False,
        indicators: bool | None = None,
        weight: str | None = None,
        sampling_weight: str | None = None,
        unobserved: str | None = None,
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
    ) -> Settings:
        from streamcm.inputs.times.reader import TimeReader

        window = as_window(window)
        slices = column_names(by, "by")
        column_names([true], "true")
        for_estimates = {
            "confidence": confidence,
            "sampling_weight": sampling_weight,
            "unobserved": unobserved,
        }
        roles = {"pred": pred, "score": score, "weight": weight, "time": time} | for_estimates
        for role, name in roles.items():
            column_names([] if name is None else [name], role)
            if multilabel and name is not None and role in for_estimates:
                raise InputError(f"{role}= needs one class an event, not sets of labels")
        if confidence is not None and pred is None:
            raise InputError("confidence= is the model's confidence in its pred=, so give that too")
        if [pred, score, probabilities].count(None) != 2:
            raise InputError(
                "name the predictions with pred=, or their scores with score= or "
                "probabilities=: just one"
            )
        rules = ClassRules.checked(positive, labels, ignore)
        if probabilities is not None:
            probabilities = _probability_columns(probabilities, rules, multilabel)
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
        return Settings(
            true=true,
            pred=pred,
            score=score,
            probabilities=probabilities,
            confidence=confidence,
            threshold=None if score is None else _threshold(threshold, scale),
            scale=scale,
            curves=bool(curves),
            multilabel=multilabel,
            indicators=indicators,
            weight=weight,
            sampling_weight=sampling_weight,
            unobserved=unobserved,
            time=time,
            window=window,
            by=slices,
            rules=rules,
            input_tz=TimeReader(input_tz, time_format).input_tz,
            time_format=time_format,
            keep=None if kept is None else describe(kept),
            max_slices=max_slices,
            bad_rows=bad_rows,
            unanswered=unanswered,
        )

    @staticmethod
    def alone(rules: ClassRules, window: object = None, **kind: Any) -> Settings:
        """An accumulator's. `kind` names its second argument, as in pred="y_pred"."""
        unanswered = "wrong" if rules.missing == "wrong" else "skip"
        if kind.keys() != {"pred"}:
            rules.check_no_misses()
        retention = check_retention(window)
        return Settings(
            "y_true", rules, unanswered=unanswered, is_alone=True, retention=retention, **kind
        )

    def as_keywords(self) -> dict[str, Any]:
        """What `checked` needs to give these settings again."""
        keywords = {f.name: getattr(self, f.name) for f in fields(self) if f.compare}
        for name in ("rules", "is_alone", "retention", "thresholds"):
            del keywords[name]
        classes = self.rules.as_settings()
        return keywords | {name: classes[name] for name in ("positive", "labels", "ignore")}

    def changed(self, **keywords: Any) -> Settings:
        checked = self.checked(**self.as_keywords() | keywords)
        return replace(checked, is_inherited=self.is_inherited)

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

    def merged(self, other: Settings, *left_out: Mapping[str, int]) -> Settings:
        """Those of a sum, given what each side has left out. Raises if they are unlike."""
        sides = [self, other]
        if self.retention or other.retention:
            for side in sides:
                check_window_merges(side.retention)
        if self.unanswered != other.unanswered:
            # Counts from 0.1.0 that skipped no unanswered event join those that count them.
            old = int(other.unanswered == "skip")
            skipped = any(map(left_out[old].get, ("missing_prediction", "undeclared_label")))
            if sides[old].is_inherited and not skipped:
                sides = [replace(s, unanswered="wrong", is_inherited=False) for s in sides]
        if sides[0] != sides[1] and (ours := sides[0].meaning()) != (theirs := sides[1].meaning()):
            differences = [
                f"{name}={shown(ours[name], 200)} with {name}={shown(theirs[name], 200)}"
                for name in ours
                if ours[name] != theirs[name]
            ]
            raise InputError(f"cannot merge unlike settings: {'; '.join(differences)}")
        return sides[0]

    def meaning(self) -> dict[str, Any]:
        """What must be alike for counts to add."""
        if self.is_alone:
            bins = {"scale": self.scale, "thresholds": list(self.thresholds)}
            others = {"window": self.retention, **bins, "threshold": self.threshold}
            return self.rules.as_settings() | others
        keywords = self.as_keywords()
        for name in PER_RUN:
            del keywords[name]
        keywords["input_tz"] = self.time_reader.zone
        return {name: comparable(value) for name, value in keywords.items()}

    @property
    def predictions(self) -> tuple[str, ...]:
        """The column of predicted classes or of scores, or those of probabilities."""
        names = self.probabilities or (self.score or "" if self.pred is None else self.pred,)
        return (names,) if isinstance(names, str) else names

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """Every column that is read."""
        return tuple(dict.fromkeys(self.uses))

    @property
    def uses(self) -> list[str]:
        """The column of each role, so that one with two roles comes twice."""
        time = self.time if self.window else None
        names = self.true, *self.predictions, self.confidence, self.weight, time, *self.by
        return [name for name in names if name is not None] + self.marks

    @property
    def marks(self) -> list[str]:
        return [name for name in (self.unobserved, self.sampling_weight) if name is not None]

    @property
    def number_columns(self) -> list[str]:
        each = self.probabilities if isinstance(self.probabilities, tuple) else ()
        names = self.score, *each, self.confidence, self.weight, self.sampling_weight
        return [name for name in names if name is not None]

    @property
    def list_columns(self) -> list[str]:
        """Those that hold a list for each event, or its text."""
        if isinstance(self.probabilities, str):
            return [self.probabilities]
        return [self.true, *self.predictions] if self.multilabel else []

    def place(self, column: str) -> str:
        """Where a bad value is, for a message."""
        return column if self.is_alone else place_of(column)

    @cached_property
    def time_reader(self) -> TimeReader:
        from streamcm.inputs.times.reader import TimeReader

        in_other_zone = self.window is not None and self.window.tz != "UTC"
        return TimeReader(self.input_tz, self.time_format, require_zone=in_other_zone)


def as_window(window: Any, tz: str = "UTC") -> Window | None:
    from streamcm.inputs.times.windows import Tumbling, Window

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


def _probability_columns(
    names: Any, rules: ClassRules, multilabel: object
) -> str | tuple[str, ...]:
    """One column of lists, or a column for each class in the order of the labels."""
    from streamcm.inputs.probabilities import columns_for

    if rules.labels is None or multilabel:
        raise InputError(
            "probabilities= needs labels= (--labels), the class of each probability, and one "
            "true class an event"
        )
    columns = column_names(names, "probabilities")
    return (
        columns[0]
        if len(columns) == 1
        else tuple(columns_for(list(columns), rules.labels, "probabilities="))
    )
