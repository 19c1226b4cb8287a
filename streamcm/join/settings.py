"""The settings of a join of predictions with late labels, checked once."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from streamcm.counting.settings import Settings, column_names
from streamcm.errors import InputError, shown
from streamcm.inputs.labels import Spelling, as_label
from streamcm.inputs.times.durations import describe, microseconds

KEYWORDS = ("id", "truth_time", "model", "default_label", "default_after", "horizon", "ties")


@dataclass(frozen=True)
class JoinSettings:
    """Lengths are in microseconds. `ties` is "latest" for a log, or "conflict" for files."""

    id: str
    truth_time: str | None
    model: str | None
    default_label: Any
    default_after: int | None
    horizon: int | None
    ties: str

    @classmethod
    def checked(
        cls,
        settings: Settings,
        *,
        id: str | None = None,
        truth_time: str | None = None,
        model: str | None = None,
        default_label: Any = None,
        default_after: str | timedelta | None = None,
        horizon: str | timedelta | None = None,
        ties: str | None = None,
    ) -> JoinSettings | None:
        """None if there is no `id`, and so no join."""
        for role, name in {"id": id, "truth_time": truth_time, "model": model}.items():
            column_names([] if name is None else [name], role)
        if id is None:
            given = [truth_time, model, default_label, default_after, horizon, ties]
            for keyword, value in zip(KEYWORDS[1:], given, strict=True):
                if value is not None:
                    raise InputError(f"{keyword}= belongs to a join of late labels: give id= too")
            return None
        if settings.multilabel:
            raise InputError("late labels are joined for one class an event, not for multilabel")
        for name in filter(None, (settings.true, settings.sampling_weight)):
            if [id, model, *settings.uses].count(name) > 1:
                raise InputError(
                    f"the column {shown(name)} comes with the labels, so the predictions "
                    "cannot use it too"
                )
        if (default_label is None) != (default_after is None):
            raise InputError("default_label= and default_after= go together: give both")
        if settings.time is None and (default_after is not None or horizon is not None):
            raise InputError("default_after= and horizon= follow the predictions' time: give time=")
        if ties not in (None, "latest", "conflict"):
            raise InputError(f"ties must be 'latest' or 'conflict', not {shown(ties)}")
        wait = None if default_after is None else microseconds(default_after, "default_after")
        life = None if horizon is None else microseconds(horizon, "horizon")
        if wait and life and life < wait:
            raise InputError(
                f"horizon={shown(horizon)} would forget an id before "
                f"default_after={shown(default_after)} gave it the default label"
            )
        label = default_label if isinstance(default_label, Spelling) else as_label(default_label)
        return cls(id, truth_time, model, label, wait, life, ties or "latest")

    @property
    def patience(self) -> int | None:
        """How long a prediction waits for its label, or None for ever."""
        return self.default_after or self.horizon

    def as_keywords(self) -> dict[str, Any]:
        lengths = {"default_after": self.default_after, "horizon": self.horizon}
        return vars(self) | {name: length and describe(length) for name, length in lengths.items()}

    def time_column(self, settings: Settings) -> str | None:
        """The predictions' time, if windows or waiting need it."""
        return settings.time if settings.window or self.patience else None

    def prediction_columns(self, settings: Settings) -> tuple[str, ...]:
        names = self.id, self.model, self.time_column(settings), *settings.columns
        others = None, settings.true, settings.sampling_weight
        return tuple(dict.fromkeys(name for name in names if name and name not in others))

    def label_columns(self, settings: Settings) -> tuple[str, ...]:
        names = self.id, settings.true, self.truth_time, settings.sampling_weight
        return tuple(dict.fromkeys(filter(None, names)))
