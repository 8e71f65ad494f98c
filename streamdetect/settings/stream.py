"""A stream's settings."""

import math
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    SerializerFunctionWrapHandler,
    field_validator,
    model_serializer,
    model_validator,
)

from streamdetect.errors import InputError
from streamdetect.limits import MAX_DETECTORS, MAX_FIELDS
from streamdetect.settings.base import Duration, Model, Name
from streamdetect.settings.detectors import AnyDetectorOptions, AutoOptions
from streamdetect.settings.fleets import ActiveWhen, Align

MOST_GRACE = 10  # intervals
_MINUTE = timedelta(minutes=1)
_LONGEST_INTERVAL = timedelta(days=366)
_DEFAULT_THRESHOLD = 4.0
_SENSITIVITY_WORDS = {"low": 0.1, "medium": 1.0, "high": 10.0}


def _ordered(bounds: tuple[float | None, float | None]) -> tuple[float | None, float | None]:
    low, high = bounds
    if low is not None and high is not None and low > high:
        raise ValueError("the low end is above the high end")
    return bounds


Sensitivity = Annotated[float, Field(ge=1e-6, le=100)] | Literal["low", "medium", "high"]
Direction = Literal["both", "up", "down"]
Range = Annotated[tuple[float | None, float | None], AfterValidator(_ordered)]


class Maintenance(Model):
    """Record times from `start` up to `end`. A time without a zone is in the stream's."""

    start: datetime
    end: datetime

    @model_validator(mode="after")
    def _runs_forward(self) -> Self:
        if (self.start.tzinfo is None) != (self.end.tzinfo is None):
            raise ValueError("give a zone with both start and end, or with neither")
        if self.end <= self.start:
            raise ValueError("end must come after start")
        return self


class Rules(Model):
    """What is worth an alert and what is learnt. A change to these applies from the next record on."""

    sensitivity: Sensitivity = Field(1.0, description="10 flags about ten times as many records, 0.1 a tenth.")
    direction: Direction | dict[Name, Direction] = Field("both", description="For all fields, or by field.")
    min_deviation: NonNegativeFloat | dict[Name, NonNegativeFloat] = Field(
        0.0, description="Smaller departures from the expected value are not anomalies. For all fields, or by field."
    )
    valid_range: dict[Name, Range] = Field({}, description="By field, [low, high]; null leaves an end open.")
    frozen: bool = Field(False, description="Score without learning.")
    freeze_after: int | None = Field(None, ge=1, le=2**53, description="Stop learning after this many of a key.")

    @property
    def threshold(self) -> float:
        """The score above which a record is an anomaly."""
        factor = _SENSITIVITY_WORDS[self.sensitivity] if isinstance(self.sensitivity, str) else self.sensitivity
        return _DEFAULT_THRESHOLD - math.log10(factor)


class Override(Rules):
    """Rules for some keys. Those that it leaves out stay the stream's."""

    keys: Name = Field(description="A pattern for the whole key, with * and ? as wildcards.")

    @model_serializer(mode="wrap")
    def _only_given(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {name: value for name, value in serialize(self).items() if name in self.model_fields_set}

    def on_top_of(self, rules: Rules) -> Rules:
        given = {name: getattr(self, name) for name in self.model_fields_set - {"keys"}}
        for name, value in given.items():
            if isinstance(value, dict) and isinstance(inherited := getattr(rules, name), dict):
                given[name] = inherited | value
        return rules.model_copy(update=given)


class StreamSettings(Rules):
    """Everything about a stream that users can set. All of it is optional."""

    time_field: Name | tuple[Name, Name] | None = Field(None, description="One name, or a date and a time of day.")
    timezone: Name = Field("UTC", description="For times without a zone, and for daily and weekly patterns.")
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    decimal_mark: Literal[".", ","] | None = None
    key_field: Name | Annotated[tuple[Name, ...], Field(max_length=16)] | None = None
    fields: tuple[Name, ...] | None = Field(None, min_length=1, max_length=MAX_FIELDS)
    detectors: tuple[AnyDetectorOptions, ...] = Field((AutoOptions(),), min_length=1, max_length=MAX_DETECTORS)
    overrides: tuple[Override, ...] = Field((), max_length=100, description="The first that matches a key applies.")
    maintenance: tuple[Maintenance, ...] = Field((), max_length=1_000)
    backfill_after: Duration = Field(timedelta(hours=1), description="Records that arrive this late are backfill.")
    silence_after: Duration | Literal["auto", "never"] = Field("auto", description="When a quiet key is silent.")
    retention: Duration | None = Field(None, description="How long after their arrival records are kept.")
    retire_after: Duration | None = Field(None, description="A key that is quiet for this long is forgotten.")
    interval: Duration | None = Field(None, description="Score each key's records in time buckets of this length.")
    grace: Duration | None = Field(
        None, description="How long a bucket waits for late records. By default half its length, at most a minute."
    )
    align: Align | None = Field(None, description="Score a key's sensors as one vector for each interval.")
    active_when: ActiveWhen | None = Field(None, description="At other times, learning and alerts pause.")
    metric_types: dict[Name, Literal["counter", "gauge"]] = Field(
        {}, max_length=1_000, description="For remote write, by a pattern for the metric's name. The longest applies."
    )

    @property
    def step(self) -> timedelta | None:
        """The length of a bucket, or None if each record is scored."""
        return self.interval or (_MINUTE if self.align else None)

    @property
    def wait(self) -> timedelta:
        """How long after its end a bucket is closed."""
        return self.grace or min((self.step or timedelta()) / 2, _MINUTE)

    @property
    def sensor_field(self) -> str | None:
        return self.align.sensor_field if self.align else None

    @property
    def key_fields(self) -> tuple[str, ...]:
        return (self.key_field,) if isinstance(self.key_field, str) else self.key_field or ()

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.timezone)

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            raise ValueError(f"{name!r} is not a time zone name like 'Europe/Paris'") from None
        return name

    @field_validator("align", mode="before")
    @classmethod
    def _switch(cls, given: object) -> object:
        return ({} if given else None) if isinstance(given, bool) else given

    @model_validator(mode="after")
    def _sound_buckets(self) -> Self:
        if self.interval and self.interval > _LONGEST_INTERVAL:
            raise ValueError("interval: at most 366d")
        if self.grace and not (self.step and self.grace <= MOST_GRACE * self.step):
            raise ValueError(f"grace: needs interval or align, and is at most {MOST_GRACE} intervals")
        if self.sensor_field in self.key_fields:
            raise ValueError("align.sensor_field: key_field names the machine, and must leave out the sensor")
        return self

    @model_validator(mode="after")
    def _distinct_names(self) -> Self:
        labels = [detector.label for detector in self.detectors]
        if repeated := [label for label in labels if labels.count(label) > 1]:
            raise ValueError(f"detectors: two are called {repeated[0]!r}; give one a name")
        fields = self.fields or ()
        if len({*fields, *self.key_fields}) < len(fields) + len(self.key_fields):
            raise ValueError("fields and key_field must not name a field twice")
        return self

    def with_models_of(self, other: "StreamSettings") -> "StreamSettings":
        """These settings, but with everything that decides the shape of the models taken from `other`."""
        return self.model_copy(update={name: getattr(other, name) for name in _MODEL_SETTINGS})

    def without_learning(self) -> "StreamSettings":
        overrides = tuple(override.model_copy(update={"frozen": True}) for override in self.overrides)
        return self.model_copy(update={"frozen": True, "overrides": overrides})

    def has_models_of(self, other: "StreamSettings") -> bool:
        return all(getattr(self, name) == getattr(other, name) for name in _MODEL_SETTINGS)

    def require_models_of(self, other: "StreamSettings") -> None:
        if not self.has_models_of(other):
            raise InputError(f"a running pipeline cannot change {', '.join(_MODEL_SETTINGS)}", "invalid_settings")


# A change to one of these rebuilds the models from the stored records.
_MODEL_SETTINGS = ("timezone", "key_field", "fields", "detectors", "interval", "grace", "align", "active_when")
