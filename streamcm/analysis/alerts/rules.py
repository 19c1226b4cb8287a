"""What to be told about, in Python or in the `[[alerts]]` tables of a TOML file."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, MISSING, dataclass, field, fields
from datetime import timedelta
from numbers import Integral, Real
from typing import Any, ClassVar, cast

from streamcm.counting.holder import Holder
from streamcm.errors import InputError, shown
from streamcm.inputs.times.durations import microseconds

USUAL_BASELINE = 14


@dataclass(frozen=True)
class Rule:
    """`name` tells a rule's incidents from those of others; by default it describes the rule."""

    kind: ClassVar[str]
    name: str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        for each in fields(self):
            _CHECKS[each.name](getattr(self, each.name), f"{type(self).__name__}'s {each.name}")

    @property
    def title(self) -> str:
        parts = [getattr(self, each.name) for each in fields(self) if each.default is MISSING]
        described = [part if isinstance(part, str) else f"{part:g}" for part in parts]
        return self.name or " ".join(
            [self.kind, *["estimated"] * self.judges_estimates, *described]
        )

    @property
    def judges_estimates(self) -> bool:
        return isinstance(self, Drop | Floor | Ceiling) and self.estimate


@dataclass(frozen=True)
class Drop(Rule):
    """A metric got worse than in each slice's first `baseline` windows, or than in a saved state.

    With `estimate`, a window that lacks labels is judged at once, by its estimate.

    >>> from streamcm import Drop
    >>> Drop("accuracy", baseline=14, min_change=0.02).title
    'drop accuracy'
    """

    kind = "drop"
    metric: str
    baseline: int | Holder = USUAL_BASELINE
    _: KW_ONLY
    min_change: float = 0.0
    estimate: bool = False


@dataclass(frozen=True)
class Floor(Rule):
    """A metric is below `limit` by more than chance explains. `estimate` is as for `Drop`."""

    kind = "floor"
    metric: str
    limit: float
    _: KW_ONLY
    estimate: bool = False


@dataclass(frozen=True)
class Ceiling(Rule):
    """A metric is above `limit` by more than chance explains. `estimate` is as for `Drop`."""

    kind = "ceiling"
    metric: str
    limit: float
    _: KW_ONLY
    estimate: bool = False


@dataclass(frozen=True)
class Coverage(Rule):
    """Less than `limit` of the predictions have a label, `wait` after their window ended."""

    kind = "coverage"
    limit: float
    wait: str | timedelta | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.limit <= 1:
            raise InputError(f"Coverage's limit is a share, up to 1, not {shown(self.limit)}")


@dataclass(frozen=True)
class Silence(Rule):
    """A slice had no events for at least `windows` windows, and for longer than is usual for it."""

    kind = "silence"
    windows: int = 1


@dataclass(frozen=True)
class MixShift(Rule):
    """A class is predicted more or less often than in the baseline. This needs no labels."""

    kind = "mix_shift"
    baseline: int | Holder = USUAL_BASELINE
    _: KW_ONLY
    min_change: float = 0.0


@dataclass(frozen=True)
class ScoreDrift(Rule):
    """The distribution of scores or confidences has left the baseline's. This needs no labels."""

    kind = "score_drift"
    baseline: int | Holder = USUAL_BASELINE
    _: KW_ONLY
    min_change: float = 0.0


@dataclass(frozen=True)
class Miscalibration(Rule):
    """Labels, complete or still arriving, contradict the calibration that estimates rest on."""

    kind = "miscalibration"


_KINDS = {
    rule.kind: rule
    for rule in (Drop, Floor, Ceiling, Coverage, Silence, MixShift, ScoreDrift, Miscalibration)
}


def rules_from_config(
    tables: Sequence[Mapping[str, object]], load: Callable[[str], object] | None = None
) -> list[Rule]:
    """Each table has a `rule`, such as "drop", and its keywords. `load` reads a baseline's path."""
    rules = []
    for number, table in enumerate(tables, 1):
        try:
            rules.append(_rule_of(table, load))
        except InputError as error:
            raise InputError(f"[[alerts]] number {number}: {error}") from None
    return checked_rules(rules)


def checked_rules(rules: Any) -> list[Rule]:
    listed = list(rules) if isinstance(rules, Sequence) and not isinstance(rules, str) else [rules]
    titles = set()
    for rule in listed:
        if not isinstance(rule, Rule) or type(rule) is Rule:
            raise InputError(f"a rule is something like Drop('accuracy'), not {shown(rule)}")
        if rule.title in titles:
            raise InputError(f"two rules are called {shown(rule.title)}; give one a name")
        titles.add(rule.title)
    return listed


def check_min_change(change: float, subject: str, lowest: float = 0.0) -> None:
    if change >= 1 - lowest:
        raise InputError(
            f"{subject} is from {lowest:g} to 1, so min_change={change:g} could never fire; "
            "5 points are 0.05"
        )


def is_number(value: object) -> bool:
    return (
        isinstance(value, Real)
        and not isinstance(value, bool)
        and -1e300 < cast(float, value) < 1e300
    )


def _rule_of(table: object, load: Callable[[str], object] | None) -> Rule:
    if not isinstance(table, Mapping):
        raise InputError(f"it must be a table of keys and values, not {shown(table)}")
    given = {key.replace("-", "_"): value for key, value in table.items()}
    named = given.pop("rule", None)
    kind = _KINDS.get(str(named).lower().replace("-", "_"))
    if kind is None:
        raise InputError(f"rule must be one of {', '.join(_KINDS)}, not {shown(named)}")
    keys = [each.name for each in fields(kind)]
    for key in given:
        if key not in keys:
            raise InputError(f"{kind.kind} has no key {shown(key)}; it takes {', '.join(keys)}")
    for each in fields(kind):
        if each.default is MISSING and each.name not in given:
            raise InputError(f"{kind.kind} needs {each.name}")
    if load is not None and isinstance(given.get("baseline"), str):
        try:
            given["baseline"] = load(given["baseline"])
        except FileNotFoundError:
            raise InputError(
                "a baseline is a number of windows, as in baseline = 14, or a saved state, and "
                f"there is no file {shown(given['baseline'], 300)}"
            ) from None
    rule: Rule = kind(**given)
    return rule


def _must_be(what: str, holds: Callable[[Any], bool]) -> Callable[[object, str], None]:
    def check(value: object, name: str) -> None:
        if not holds(value):
            raise InputError(f"{name} must be {what}, not {shown(value)}")

    return check


def _is_count(value: object) -> bool:
    return is_number(value) and isinstance(value, Integral) and 0 < int(value) < 2**31


_CHECKS: dict[str, Callable[[Any, str], object]] = {
    "name": _must_be("text", lambda value: value is None or isinstance(value, str)),
    "metric": _must_be("a name such as 'accuracy'", lambda value: isinstance(value, str)),
    "limit": _must_be("a number", is_number),
    "min_change": _must_be("a number, 0 or more", lambda value: is_number(value) and value >= 0),
    "estimate": _must_be("true or false", lambda value: isinstance(value, bool)),
    "windows": _must_be("a whole number, 1 or more", _is_count),
    "wait": lambda value, name: value is None or microseconds(value, name),
    "baseline": _must_be(
        "a number of windows, a Monitor, a matrix or a ScoreHistogram (load() reads a saved one)",
        lambda value: _is_count(value) or isinstance(value, Holder),
    ),
}
