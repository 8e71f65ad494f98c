"""`active_when`: which records come from a key that is at work and has settled."""

from contextlib import suppress
from datetime import timedelta
from typing import Any

import numpy as np

from streamdetect.arrays import Array, Floats, Ints, struct
from streamdetect.detectors.slab import Part, Slab
from streamdetect.kernels import helper, kernel
from streamdetect.pipeline.admission import PAUSE, REFUSED, period_at
from streamdetect.pipeline.fields import sensor_readings
from streamdetect.records.batch import NO_TIME, Batch
from streamdetect.settings import StreamSettings
from streamdetect.settings.base import microseconds
from streamdetect.settings.fleets import DAY_MINUTES, ActiveWhen, shift_minutes

ALWAYS = np.empty(0, np.int64)  # in place of a week
_WEEK_MINUTES = 7 * DAY_MINUTES
_MINUTE = 60_000_000
_EPOCH_MINUTE = 3 * DAY_MINUTES  # 1970 began on a Thursday
_FOR_EVER = 2**62
_UNTOLD, _OFF, _ON = range(3)
_ACTIVITY = struct(
    told=np.int64,  # what the condition last said
    since=np.int64,  # the time from which it has said so
    heard=np.int64,  # the time at which it last did
)
_LATEST_NEWS = 60 * _MINUTE  # a value that is later still shows that the key's clock was wrong, and is believed


class Activity:
    def __init__(self, settings: StreamSettings, rule: ActiveWhen) -> None:
        self._settings, self._rule = settings, rule
        self.state = Slab(1, activity=Part(_ACTIVITY))
        self.week = _week(rule.schedule)
        self.settle = microseconds(rule.settle or timedelta())

    def mark(self, batch: Batch, slots: Ints, first_seq: int, keys: Array, periods: Array, advice: list[str]) -> Ints:
        """Each record's slot, marked if it is paused."""
        marked = np.broadcast_to(slots, len(batch)).copy()
        times = np.full(len(batch), NO_TIME) if batch.times is None else batch.times
        told, activities = self._told(batch), self.state.arrays[0]
        conditional = self._rule.field is not None
        untold = _mark(marked, times, told, conditional, first_seq, keys, activities, self.week, periods, self.settle)
        if untold and not told.any():
            advice.append(
                f"records are kept but not scored until their key reports {self._rule.field!r}; see active_when"
            )
        return marked

    def active_for(self, slot: int, time: int, periods: Array) -> int:
        """For how long the key has been active and settled at `time`; not above 0 if it is paused."""
        longest = _on_schedule_for(self.week, periods, time)
        if self._rule.field is not None:
            activity = self.state.arrays[0][slot]
            longest = min(longest, time - int(activity.since)) if activity.told == _ON else 0
        return longest - self.settle

    def _told(self, batch: Batch) -> Ints:
        """What each record says of the condition."""
        name = self._rule.field
        if name is None:
            return np.full(len(batch), _ON)
        if name in batch.texts:
            text = batch.texts[name]
            return np.array([*map(self._of_word, text.labels), _UNTOLD], np.int64)[text.codes]
        told = self._of_numbers(batch.columns((name,))[:, 0])
        words = [stray for stray in batch.strays if stray.field == name]
        if (align := self._settings.align) and (long := sensor_readings(batch, self._settings)):
            sensors, column = long
            if name in sensors.labels:
                own = sensors.codes == sensors.labels.index(name)
                told[own] = self._of_numbers(batch.values[own, column])
                words += [stray for stray in batch.strays if stray.field == align.value_field and own[stray.row]]
        for stray in words:
            told[stray.row] = self._of_word(stray.text)
        return told

    def _of_word(self, word: str) -> int:
        with suppress(ValueError):
            return int(self._of_numbers(np.array([float({"true": "1", "false": "0"}.get(word.lower(), word))]))[0])
        if self._rule.equals is None:
            return _UNTOLD
        return _ON if word in self._states() else _OFF

    def _of_numbers(self, numbers: Floats) -> Ints:
        rule = self._rule
        if rule.equals is not None:
            holds = np.isin(numbers, [float(state) for state in self._states() if not isinstance(state, str)])
        else:
            holds = numbers > (-np.inf if rule.above is None else rule.above)
            holds &= numbers < (np.inf if rule.below is None else rule.below)
        return np.where(np.isfinite(numbers), _OFF + holds, _UNTOLD)

    def _states(self) -> tuple[Any, ...]:
        return self._rule.equals if isinstance(self._rule.equals, tuple) else (self._rule.equals,)


def _week(schedule: tuple[str, ...]) -> Ints:
    """For each minute of the week, how many minutes the schedule has been on before it; -1 while it is off."""
    on = np.zeros(_WEEK_MINUTES, np.bool_)
    for shift in schedule:
        for minutes in shift_minutes(shift):
            on[np.array(minutes) % _WEEK_MINUTES] = True
    if not schedule or on.all():
        return ALWAYS
    minute = np.arange(2 * _WEEK_MINUTES)
    last_off = np.maximum.accumulate(np.where(np.tile(on, 2), 0, minute))
    return (minute - last_off - 1)[_WEEK_MINUTES:].copy()


@helper
def on_schedule_for(week: Ints, periods: Array, time: int) -> int:
    """For how long the schedule has been on at `time`; negative if it is off."""
    if len(week) == 0:
        return _FOR_EVER
    minute, part = divmod(time + periods[period_at(periods, time)].offset, _MINUTE)
    return int(week[(minute + _EPOCH_MINUTE) % _WEEK_MINUTES] * _MINUTE + part)


@kernel
def _on_schedule_for(week: Ints, periods: Array, time: int) -> int:
    return on_schedule_for(week, periods, time)


@kernel
def _mark(
    slots: Ints,
    times: Ints,
    told: Ints,
    conditional: bool,
    first_seq: int,
    keys: Array,
    activities: Array,
    week: Ints,
    periods: Array,
    settle: int,
) -> bool:
    untold = False
    for index in range(len(slots)):
        slot, time = slots[index], times[index]
        if slot == REFUSED or first_seq + index < keys[slot].next_seq:
            continue
        activity = activities[slot]
        outdated = activity.told != _UNTOLD and time < activity.heard <= time + _LATEST_NEWS
        if told[index] != _UNTOLD and not outdated:
            activity.since = min(activity.since, time) if told[index] == activity.told else time
            activity.told, activity.heard = told[index], time
        untold |= activity.told == _UNTOLD
        active = activity.told == _ON
        if active and time != NO_TIME:
            settled = not conditional or time >= activity.since + settle
            active = settled and on_schedule_for(week, periods, time) >= settle
        if not active:
            slots[index] = PAUSE - slot
    return untold
