"""Building blocks of all settings."""

import re
from datetime import timedelta
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    StringConstraints,
    ValidationError,
    WithJsonSchema,
)

from streamdetect.errors import InputError
from streamdetect.limits import MAX_NAME_LENGTH

_UNITS = {
    "w": timedelta(weeks=1),
    "d": timedelta(days=1),
    "h": timedelta(hours=1),
    "m": timedelta(minutes=1),
    "s": timedelta(seconds=1),
    "ms": timedelta(milliseconds=1),
}
_DURATION = r"^([1-9][0-9]{0,5})(w|d|h|m|s|ms)$"


def _read_duration(text: object) -> timedelta:
    if isinstance(text, timedelta):
        return text
    if not isinstance(text, str) or not (match := re.fullmatch(_DURATION, text)):
        raise ValueError('write a duration as a whole number and a unit, like "10s", "5m", "12h" or "30d"')
    return int(match[1]) * _UNITS[match[2]]


def _write_duration(duration: timedelta) -> str:
    unit = next((unit for unit, size in _UNITS.items() if unit != "w" and not duration % size), "ms")
    return f"{duration // _UNITS[unit]}{unit}"


Duration = Annotated[
    timedelta,
    BeforeValidator(_read_duration),
    PlainSerializer(_write_duration, when_used="json"),
    WithJsonSchema({"type": "string", "pattern": _DURATION, "examples": ["10s", "30d"]}),
]
Name = Annotated[str, StringConstraints(min_length=1, max_length=MAX_NAME_LENGTH)]


def microseconds(duration: timedelta) -> int:
    return duration // timedelta(microseconds=1)


def refusal(problem: Any, code: str = "invalid_settings") -> InputError:
    """One of pydantic's error details as our own error."""
    field = ".".join(map(str, problem["loc"]))
    cause = "unknown name" if problem["type"] == "extra_forbidden" else problem["msg"].removeprefix("Value error, ")
    return InputError(f"{field}: {cause}" if field else cause, code, field=field or None)


class Model(BaseModel):
    """Immutable, and strict about names so that a misspelt setting is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def read(cls, given: Any) -> Self:
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise refusal(error.errors()[0]) from None
