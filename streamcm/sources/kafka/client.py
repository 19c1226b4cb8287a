"""The client's settings, and keeping the secrets among them out of every message."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from streamcm.errors import InputError, shown

log = logging.getLogger("streamcm.kafka")

# Columns that come from the record around a message's value.
RECORD_TIME, RECORD_KEY = "kafka:timestamp", "kafka:key"
SESSION_MS = 10_000
TUNING = {
    "fetch.queue.backoff.ms": 10,  # the usual second starves a consumer that is catching up
    "fetch.wait.max.ms": 100,
    "queued.min.messages": 200_000,
    "reconnect.backoff.max.ms": 2_000,
}
# Exact counts depend on these.
_FIXED = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "error",
}
_FLAGS = {
    "bootstrap.servers": "--brokers",
    "metadata.broker.list": "--brokers",
    "group.id": "--group",
}
_SECRET_NAME = re.compile(
    r"password|secret|token|passphrase|\.key$|\.key\.pem|jaas|user\.info|bearer\.config"
)
_USER_INFO = re.compile(r"//([^/\s]*)@")


class Unavailable(InputError):
    """A server does not answer, or refuses us. Nothing was skipped, so it is safe to try again."""

    transient = True


def with_environment(given: Mapping[str, object] | None, prefix: str) -> dict[str, Any]:
    """STREAMCM_KAFKA_SASL_PASSWORD is `sasl.password`. What is `given` comes first."""
    from_environment = {
        name.removeprefix(prefix).lower().replace("_", "."): value
        for name, value in os.environ.items()
        if name.startswith(prefix)
    }
    return from_environment | dict(_flattened(given or {}))


def _flattened(settings: Mapping[str, object], parent: str = "") -> Iterator[tuple[str, object]]:
    """TOML makes a table of each part of a dotted key that is not in quotes."""
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{parent}{name}.")
        else:
            yield parent + name, value


def consumer_settings(brokers: str, given: Mapping[str, object]) -> dict[str, Any]:
    if not isinstance(brokers, str) or not brokers.strip():
        raise InputError("name the brokers, as HOST:PORT,...")
    if "@" in brokers:
        raise InputError("brokers are HOST:PORT; a user and a password go in the client's settings")
    for name, flag in _FLAGS.items():
        if name in given:
            raise InputError(f"give {flag}, not the client setting {shown(name)}")
    for name in _FIXED.keys() & given.keys():
        log.warning("the client setting %s is not used: the state holds the offsets", name)
    # The others wait this long for a killed worker's partitions. Under KIP-848 the broker decides.
    session = {"session.timeout.ms": SESSION_MS} if is_classic(given) else {}
    return {**TUNING, **session, **given, **_FIXED, "bootstrap.servers": brokers}


def is_classic(settings: Mapping[str, object]) -> bool:
    return bool(settings.get("group.protocol", "classic") == "classic")


class Secrets:
    """Hides credentials in text that we did not write, such as the client's errors."""

    def __init__(self, *settings: Mapping[str, object]) -> None:
        found: set[str] = set()
        for name, value in (item for each in settings for item in each.items()):
            text = str(value)
            whole = [text] if _SECRET_NAME.search(name) else _USER_INFO.findall(text)
            for secret in [*whole, *map(unquote, whole)]:
                found |= {secret, secret.partition(":")[2]}
                found.update(re.findall(r'(?i)(?:password|secret)\w*="?([^\s"]+)', secret))
        self._longest_first = sorted(filter(None, found), key=len, reverse=True)

    def hidden(self, text: object) -> str:
        text = str(text)
        for secret in self._longest_first:
            text = text.replace(secret, "***")
        return text

    def log(self, level: int, template: str, *values: object) -> None:
        """Takes a logger's place for librdkafka, whose errors reach the user another way."""
        was_asked_for = level == logging.DEBUG  # with the client setting `debug`
        log.log(
            logging.INFO if was_asked_for else logging.DEBUG, "%s", self.hidden(template % values)
        )
