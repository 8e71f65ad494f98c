"""What has been decided about the records of a stream."""

from typing import Any, Literal

import msgspec
import numpy as np

from streamdetect.records.batch import Batch, Text

Role = Literal["number", "text", "time"]
DateOrder = Literal["dmy", "mdy", "ymd"]
DecimalMark = Literal[".", ","]
# How to read a number in the time field: seconds to nanoseconds since 1970, or a spreadsheet's count of days.
TimeNumbers = Literal["epoch", "spreadsheet"]


class RepeatedHour(msgspec.Struct, frozen=True):
    """How far one key has come through the hour that local clocks repeat when daylight saving ends."""

    key: str
    local_time: int
    fell_back: bool = False
    stood_still: bool = False


class Schema(msgspec.Struct, frozen=True, omit_defaults=True):
    """Decisions that later records do not reopen. Stores keep this as JSON, so a new member needs a default."""

    roles: dict[str, Role] = {}
    # Text fields that may yet prove to be numeric, each with its history as `records.words` keeps it.
    words: dict[str, str] = msgspec.field(default_factory=dict, name="lone_words")
    time_field: tuple[str, ...] = ()  # none, one, or a date and a time of day
    time_numbers: TimeNumbers = "epoch"
    date_order: DateOrder | None = None
    decimal_mark: DecimalMark | None = None
    evident_key: tuple[str, ...] = ()
    repeated_hour: RepeatedHour | None = None

    def fields(self, role: Role) -> tuple[str, ...]:
        return tuple(sorted(name for name, its_role in self.roles.items() if its_role == role))

    def blank(self) -> Batch:
        """No records, but all the fields. A batch joined to this has those that it lacks as missing."""
        fields, none = self.fields("number"), np.arange(0)
        texts = {name: Text(none, []) for name in self.fields("text")}
        return Batch(fields, np.empty((0, len(fields))), none if self.time_field else None, texts)

    def describe(self) -> dict[str, Any]:
        """A summary for a stream's status."""
        return {
            "time_field": self.time_field[0] if len(self.time_field) == 1 else list(self.time_field) or None,
            "date_order": self.date_order,
            "decimal_mark": self.decimal_mark,
            "evident_key": list(self.evident_key),
            "numeric_fields": list(self.fields("number")),
            "text_fields": list(self.fields("text")),
        }
