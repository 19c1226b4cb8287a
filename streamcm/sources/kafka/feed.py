"""One topic's messages into a partition of the store, with those that cannot count kept aside."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from streamcm.errors import InputError, shown
from streamcm.sources.kafka.client import log
from streamcm.sources.kafka.decoded import Decoder, Fields
from streamcm.sources.kafka.records import COLUMNS, Records
from streamcm.storage.sql.store import Partition

_FIRST_BYTES = 200


class Feed:
    def __init__(
        self, topic: str, fields: Fields, decoder: Callable[[Fields], Decoder], *, is_label: bool
    ) -> None:
        self.topic, self.is_label, self._fields = topic, is_label, fields
        self.of_record = COLUMNS.intersection(fields.names)
        in_value = tuple(name for name in fields.names if name not in COLUMNS)
        kinds = {"spelled": fields.spelled & {*in_value}, "classes": fields.classes & {*in_value}}
        self._decode = decoder(replace(fields, names=in_value, **kinds))
        self.messages = self.rejected = self.rows_taken = 0
        self.first_reason: str | None = None
        self.required: str | None = None  # a column that the first usable batch must have
        self._unseen = set(fields.names)

    def add(self, part: Partition, records: Records) -> None:
        def keep(number: int, reason: str, rows: int, tallied: bool = False) -> None:
            offset, value = records.offsets[number], records.values[number]
            reason = reason if rows == 1 else f"{rows:,} rows; in the first, {reason}"
            part.reject(self.topic, offset, reason, value, self.is_label, tallied, rows=rows)
            refused.add(number)
            self.first_reason = self.first_reason or f"offset {offset}: {reason}"

        refused: set[int] = set()
        add = part.add_labels if self.is_label else part.add
        taken = 0
        for rows in self._decode(records, keep):
            columns = rows.columns | {
                n: records.column(n).take(rows.messages) for n in self.of_record
            }
            self._unseen -= {name for name, c in columns.items() if c.null_count < len(c)}
            bad = add(columns, self._fields.spelled)
            taken += len(rows.messages) - len(bad)
            reasons: dict[int, list[str]] = {}
            for row, reason in sorted(bad.items()):
                reasons.setdefault(int(rows.messages[row]), []).append(reason)
            for number, causes in reasons.items():
                keep(number, causes[0], len(causes), tallied=True)
        if taken and self.required in self._unseen:
            raise InputError(
                f"no label in {shown(self.topic)} has {shown(self.required)}; the first begins "
                f"{shown(records.values[0], _FIRST_BYTES)}. No label was saved: correct "
                "--truth-time, and start a new state"
            )
        self._warn(records, taken, bool(refused))
        self.messages += len(records)
        self.rejected += len(refused)
        self.rows_taken += taken

    @property
    def complaint(self) -> str | None:
        """What to say if there were messages, and none was of any use."""
        absence = self.absence if self._unseen & self._fields.classes else None
        if self.rows_taken or not self.rejected:
            if not (self.messages and absence):
                return None
            return f"nothing in {shown(self.topic)} could be counted: {absence}. Check its name"
        causes = "; ".join(filter(None, (absence, self.first_reason)))
        return (
            f"nothing in {shown(self.topic)} could be counted ({causes}). Check "
            "--input-format and the columns' names; `streamcm rejected` lists the messages"
        )

    @property
    def absence(self) -> str | None:
        """A mistyped name is null in every message, which alone would pass for a missing value."""
        if not 0 < len(self._unseen) < len(self._fields.names):
            return None
        names = " or ".join(map(shown, sorted(self._unseen)))
        return f"no message in {shown(self.topic)} has had {names} so far"

    def _warn(self, records: Records, taken: int, refused: bool) -> None:
        if refused and not self.rejected:
            what = "a message" if taken or self.rows_taken else "nothing parses so far: a message"
            log.warning(
                "%s in %s cannot be counted (%s). `streamcm rejected` lists all such",
                *(what, shown(self.topic), self.first_reason),
            )
        if not self.messages and self.absence:
            first = shown(records.values[0], _FIRST_BYTES)
            log.warning("%s; the first begins %s", self.absence, first)
