"""What a field should be, and how noisy, leaving aside its last few values: a level, and daily and weekly patterns.

Each pattern counts only as far as it has predicted the field, so a stream without one is not harmed by looking.
"""

import numpy as np

from streamdetect.arrays import Struct, struct
from streamdetect.detectors.auto.blend import fit_blend, learn_blend, within
from streamdetect.detectors.auto.clock import DAY_BINS, WEEK_BINS, records_in_a_day
from streamdetect.detectors.auto.cycle import cycle_of, enter, is_new_visit, learn_cycle, usual_at
from streamdetect.kernels import helper

_LEVEL_MEMORY = 500.0  # records
_BLEND_MEMORY = 2000.0
_CALMEST = 0.4
_NOISIEST = 8.0

BASELINE = struct(
    level=np.float64,
    weight=np.float64,  # records in the level
    offset_rate=np.float64,
    expected=np.float64,  # of the current record, as are the next five
    by_day=np.float64,  # the daily pattern's opinion, less the level
    by_week=np.float64,  # the weekly pattern's, less what the level and the day expect
    by_noise=np.float64,  # the hour's usual size of error, less the overall one
    season=np.float64,  # the part of `expected` that comes and goes
    noisiness=np.float64,  # of this hour, against the whole day
    error=np.float64,  # the mean absolute error
    day=cycle_of(DAY_BINS),
    week=cycle_of(WEEK_BINS),
    noise=cycle_of(DAY_BINS),
)


@helper
def start_baseline(baseline: Struct, level: float, error: float, weight: float) -> None:
    baseline.level = baseline.expected = baseline.day.offset = baseline.week.offset = level
    baseline.error, baseline.weight = error, weight


@helper
def expect(baseline: Struct, clock: Struct, reach: float) -> None:
    """Work out the current record's members. A visit teaches its bin a move of at most `reach`."""
    day, week, noise = baseline.day, baseline.week, baseline.noise
    if clock.timed and is_new_visit(day, clock.quarter):
        enter(day, clock.quarter, baseline.expected, reach)
        enter(noise, clock.quarter, baseline.error, reach)
        if is_new_visit(week, clock.quarter >> 2):
            enter(week, clock.quarter >> 2, baseline.expected, reach)
    expected, season = baseline.level, 0.0
    baseline.by_day = baseline.by_week = baseline.by_noise = 0.0
    baseline.noisiness = 1.0
    if clock.timed and day.seen:
        usual = usual_at(day, clock.in_quarter)
        baseline.by_day = usual - expected
        expected += day.blend.weight * baseline.by_day
        season = day.blend.weight * (usual - day.offset - day.mean)
        if noise.seen and baseline.error > 0:
            baseline.by_noise = noise.here - baseline.error
            noisiness = 1 + noise.blend.weight * baseline.by_noise / baseline.error
            baseline.noisiness = min(max(noisiness, _CALMEST), _NOISIEST)
    if clock.timed and week.seen:
        usual = usual_at(week, clock.in_hour)
        baseline.by_week = usual - expected
        expected += week.blend.weight * baseline.by_week
        season += week.blend.weight * (usual - week.offset - week.mean - season)
    baseline.expected, baseline.season = expected, season


@helper
def learn_baseline(baseline: Struct, clock: Struct, value: float, error: float, reach: float, shifting: bool) -> None:
    """Learn a value whose clipped error is `error`. While the field is `shifting`, only gaps are filled."""
    day, week, noise = baseline.day, baseline.week, baseline.noise
    level, believed = baseline.level, baseline.expected + error
    if not shifting:
        baseline.weight = min(baseline.weight + 1, _LEVEL_MEMORY)
        rate = 1 / baseline.weight
        baseline.level += rate * (believed - level)
        baseline.error += rate * (abs(error) - baseline.error)
    if not clock.timed:
        return
    # A surprise is believed as far as a pattern foretold it.
    learn_blend(day.blend, baseline.by_day, within(value - level, reach + abs(baseline.by_day)))
    left = value - level - day.blend.weight * baseline.by_day
    learn_blend(week.blend, baseline.by_week, within(left, reach + abs(baseline.by_week)))
    if not (shifting and day.seen):
        learn_cycle(day, value, clock.in_quarter)
    if not (shifting and week.seen):
        learn_cycle(week, value, clock.in_hour)
    if shifting:
        return
    learn_cycle(noise, abs(error), 0.0)
    learn_blend(noise.blend, baseline.by_noise, abs(error) - baseline.error)
    if day.seen:
        day.offset += baseline.offset_rate * within(believed - level - baseline.by_day, reach)
    if week.seen:
        week.offset += baseline.offset_rate * within(believed - usual_at(week, clock.in_hour), reach)


@helper
def fit_baseline(baseline: Struct, clock: Struct, spread: float, fresh: float) -> None:
    a_day = records_in_a_day(clock)
    baseline.offset_rate = 1 / max(_LEVEL_MEMORY, a_day)
    kept = 1 - fresh / max(_BLEND_MEMORY, 7 * a_day)
    fit_blend(baseline.day.blend, spread, kept)
    fit_blend(baseline.week.blend, spread, kept)
    fit_blend(baseline.noise.blend, spread, kept)


@helper
def move_baseline(baseline: Struct, clock: Struct, level: float, weight: float) -> None:
    """Accept a new level, given without its season. A pattern that is still being learnt keeps the change."""
    value = level + baseline.season
    if clock.timed and baseline.day.seen:
        baseline.day.offset += value - usual_at(baseline.day, clock.in_quarter)
    if clock.timed and baseline.week.seen:
        baseline.week.offset += value - usual_at(baseline.week, clock.in_hour)
    baseline.level += value - baseline.expected
    baseline.weight = weight
