"""What has been decided about the records of a stream."""

from typing import Any, Literal

import msgspec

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
    # Text fields that have held one word and nothing else, which may yet prove to be a stray ahead of numbers.
    lone_words: dict[str, str] = {}
    time_field: tuple[str, ...] = ()  # none, one, or a date and a time of day
    time_numbers: TimeNumbers = "epoch"
    date_order: DateOrder | None = None
    decimal_mark: DecimalMark | None = None
    evident_key: tuple[str, ...] = ()
    repeated_hour: RepeatedHour | None = None

    def fields(self, role: Role) -> tuple[str, ...]:
        return tuple(sorted(name for name, its_role in self.roles.items() if its_role == role))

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
