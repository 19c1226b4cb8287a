"""A table's settings as JSON, for saved states and stores."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import Any

from streamcm.codec.columns import require
from streamcm.counting.axes.bins import bins_for
from streamcm.counting.class_rules import ClassRules
from streamcm.counting.retention.windows import Decay, Last
from streamcm.counting.settings import Settings
from streamcm.inputs.labels import Spelling
from streamcm.inputs.times.windows import Sliding, Tumbling, Window

# What each saved class of accumulator counts.
_SECOND_ARGUMENTS: dict[str, dict[str, Any]] = {
    "ConfusionMatrix": {"pred": "y_pred"},
    "Snapshot": {"pred": "y_pred"},
    "ScoreHistogram": {"score": "y_score"},
    "ScoreSnapshot": {"score": "y_score"},
    "MultilabelMatrix": {"pred": "y_pred", "multilabel": True},
    "MultilabelSnapshot": {"pred": "y_pred", "multilabel": True},
    "ClassProbabilities": {"probabilities": "y_proba"},
}
KINDS = ("Monitor", *_SECOND_ARGUMENTS)


def settings_details(settings: Settings) -> dict[str, Any]:
    if not settings.is_alone:
        return {"settings": settings_to_json(settings)}
    window = settings.retention and asdict(settings.retention)
    details = {"classes": settings.rules.as_settings(), "window": window}
    if settings.score is not None:
        bins = {"scale": settings.scale, "thresholds": list(settings.thresholds)}
        return details | {"bins": bins, "threshold": settings.threshold}
    return details


def saved_settings(kind: str, details: dict[str, Any]) -> Settings:
    if kind == "Monitor":
        return settings_from_json(details["settings"])
    others, saved = _SECOND_ARGUMENTS[kind], details["window"]
    window = None if saved is None else Last(**saved) if "n" in saved else Decay(**saved)
    is_snapshot = kind.endswith("Snapshot") or details.get("snapshot")
    require(window is None or not is_snapshot, "a snapshot has a window")
    if "score" in others:
        bins, threshold = bins_for(**details["bins"]), details["threshold"]
        require(threshold is None or float(threshold) in bins.edges, "the threshold is not an edge")
        others = others | {
            "scale": bins.scale,
            "thresholds": bins.thresholds,
            "threshold": threshold,
        }
    return Settings.alone(ClassRules.checked(**details["classes"]), window, **others)


def settings_to_json(settings: Settings) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        if isinstance(value, Window):
            every = {"every": value.every} if isinstance(value, Sliding) else {}
            return {"length": value.length, **every, "tz": value.tz}
        return {"spelled": value.text} if isinstance(value, Spelling) else value

    keywords = settings.as_keywords()
    if settings.is_inherited:
        del keywords["unanswered"]
    return {name: plain(value) for name, value in keywords.items()}


def settings_from_json(keywords: dict[str, Any]) -> Settings:
    def rich(value: Any) -> Any:
        if isinstance(value, list):
            return [rich(item) for item in value]
        if not isinstance(value, dict):
            return value
        if "spelled" in value:
            return Spelling(value["spelled"] + "")
        return Sliding(**value) if "every" in value else Tumbling(**value)

    given = {name: rich(value) for name, value in keywords.items()}
    settings = Settings.checked(
        **given if "unanswered" in given else given | {"unanswered": "skip"}
    )
    return replace(settings, is_inherited="unanswered" not in given)
