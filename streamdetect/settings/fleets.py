"""Settings for sensors that report separately, and for machines that stop."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, StrictBool, model_validator

from streamdetect.settings.base import Duration, Model, Name

DAY_MINUTES = 24 * 60
_DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_DAY = "|".join(_DAYS)
_CLOCK = r"(?:[01]?\d|2[0-3]):[0-5]\d"
_SHIFT = re.compile(rf"(?:({_DAY})(?:-({_DAY}))?)? ?(?:({_CLOCK})-({_CLOCK}|24:00))?")


def shift_minutes(shift: str) -> list[range]:
    """The minutes since the start of Monday that a shift covers. They may run on into the next week."""
    if not shift.strip() or not (match := _SHIFT.fullmatch(shift.strip().lower())):
        raise ValueError('write a shift like "mon-fri 06:00-22:00", "sat" or "22:00-06:00"')
    first = _DAYS.index(match[1] or "mon")
    last = _DAYS.index(match[2] or match[1] or "sun")
    begin, end = (int(clock[:-3]) * 60 + int(clock[-2:]) for clock in (match[3] or "0:00", match[4] or "24:00"))
    end += DAY_MINUTES * (end <= begin)
    days = range(first, first + (last - first) % 7 + 1)
    return [range(day * DAY_MINUTES + begin, day * DAY_MINUTES + end) for day in days]


def _readable(shift: str) -> str:
    shift_minutes(shift)
    return shift


Shift = Annotated[Name, AfterValidator(_readable)]
State = StrictBool | float | Name


class ActiveWhen(Model):
    """When a key is at work. With both a schedule and a condition, both must hold."""

    schedule: tuple[Shift, ...] = Field((), max_length=100, description='Local times, like "mon-fri 06:00-22:00".')
    field: Name | None = Field(None, description="The field or sensor whose latest value decides.")
    above: float | None = None
    below: float | None = None
    equals: State | Annotated[tuple[State, ...], Field(min_length=1, max_length=100)] | None = None
    settle: Duration | None = Field(None, description="How long after each start the pause goes on.")

    @model_validator(mode="after")
    def _complete(self) -> Self:
        bounded = self.above is not None or self.below is not None
        if (self.field is not None) != (bounded or self.equals is not None):
            raise ValueError("a condition needs field, and above, below or equals")
        if self.field is None and not self.schedule:
            raise ValueError("give a schedule, or a condition on a field")
        if bounded and self.equals is not None:
            raise ValueError("equals does not go with above or below")
        if self.above is not None and self.below is not None and self.above >= self.below:
            raise ValueError("no value is both above and below these")
        return self


class Align(Model):
    """How separate readings become one vector for each key and interval."""

    sensor_field: Name | None = Field(None, description="For long records: the field that names the sensor.")
    value_field: Name = Field("value", description="For long records: the field that holds the reading.")
    stale_after: Duration | Literal["auto"] = Field("auto", description="How long a reading is held.")
