"""A stream's rules, as arrays that kernels read."""

import re
from collections.abc import Sequence
from datetime import datetime
from fnmatch import translate
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from streamdetect.arrays import struct
from streamdetect.pipeline.zones import offset_table
from streamdetect.settings.stream import Rules, StreamSettings

PROFILE = struct(threshold=np.float64, most_learnt=np.int64)  # the records that a key may learn
FIELD_RULE = struct(valid_low=np.float64, valid_high=np.float64, min_fall=np.float64, min_rise=np.float64)
# From `start` until the next period: the zone's offset from UTC, and whether maintenance is on.
PERIOD = struct(start=np.int64, offset=np.int64, maintenance=np.bool_)


class Measure(NamedTuple):
    """Something scored of a bucket."""

    name: str
    words: str  # for people
    field: str = ""  # whose direction it takes, unless it has its own
    same_unit: bool = False  # whether it takes the field's minimum deviation too
    least: float = 0.0  # its minimum deviation otherwise


class Rulebook:
    """A profile is one set of rules: 0 is the stream's own, and each override makes another."""

    def __init__(self, settings: StreamSettings, fields: Sequence[str], measures: Sequence[Measure] = ()) -> None:
        profiles = [settings, *(override.on_top_of(settings) for override in settings.overrides)]
        self.profiles = np.array([(rules.threshold, _most_learnt(rules)) for rules in profiles], PROFILE)
        self.fields = np.array([[_field_rule(rules, name) for name in fields] for rules in profiles], FIELD_RULE)
        self.measures = np.array([[_measure_rule(rules, each) for each in measures] for rules in profiles], FIELD_RULE)
        self.periods = _periods(settings)
        self._patterns = [_pattern(override.keys) for override in settings.overrides]

    def in_maintenance(self, time: int) -> bool:
        return bool(self.periods["maintenance"][self.periods["start"].searchsorted(time, "right") - 1])

    def profile_of(self, key: str | None) -> int:
        return next((index for index, pattern in enumerate(self._patterns, 1) if pattern.match(key or "")), 0)


def _pattern(keys: str) -> re.Pattern[str]:
    return re.compile(translate(keys.replace("[", "[[]")))


def _most_learnt(rules: Rules) -> int:
    return 0 if rules.frozen else rules.freeze_after or np.iinfo(np.int64).max


def _field_rule(rules: Rules, name: str) -> tuple[float, float, float, float]:
    low, high = rules.valid_range.get(name, (None, None))
    direction = rules.direction.get(name, "both") if isinstance(rules.direction, dict) else rules.direction
    least = rules.min_deviation.get(name, 0.0) if isinstance(rules.min_deviation, dict) else rules.min_deviation
    return (
        -np.inf if low is None else low,
        np.inf if high is None else high,
        np.inf if direction == "up" else least,
        np.inf if direction == "down" else least,
    )


def _measure_rule(rules: Rules, measure: Measure) -> tuple[float, float, float, float]:
    direction, least = rules.direction, rules.min_deviation
    if isinstance(direction, dict):
        direction = direction.get(measure.name, direction.get(measure.field, "both"))
    if isinstance(least, dict):
        least = least.get(measure.name, least.get(measure.field, 0.0) if measure.same_unit else measure.least)
    else:
        least = max(least, measure.least)
    return -np.inf, np.inf, np.inf if direction == "up" else least, np.inf if direction == "down" else least


def _periods(settings: StreamSettings) -> np.ndarray:
    changes, offsets = offset_table(settings.timezone)
    begins = np.sort(np.array([_instant(window.start, settings.zone) for window in settings.maintenance], np.int64))
    ends = np.sort(np.array([_instant(window.end, settings.zone) for window in settings.maintenance], np.int64))
    starts = np.sort(np.concatenate([changes, begins, ends]))
    periods = np.zeros(len(starts), PERIOD)
    periods["start"] = starts
    periods["offset"] = offsets[changes.searchsorted(starts, "right") - 1]
    periods["maintenance"] = begins.searchsorted(starts, "right") > ends.searchsorted(starts, "right")
    return periods


def _instant(moment: datetime, zone: ZoneInfo) -> int:
    return round(moment.replace(tzinfo=moment.tzinfo or zone).timestamp() * 1e6)
