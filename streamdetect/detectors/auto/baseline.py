"""What a field should be, and how noisy, leaving aside its last few values: a level, and daily and weekly patterns.

Each pattern counts only as far as it has predicted the field, so a stream without one is not harmed by looking.
It all moves in steps, which end with each quarter of an hour and each fit, so that a record costs only a few sums.
"""

import numpy as np

from streamdetect.arrays import Struct, struct
from streamdetect.detectors.auto.blend import fit_blend, learn_blend, within
from streamdetect.detectors.auto.clock import in_hour, records_in_a_day
from streamdetect.detectors.auto.cycle import cycle_of, enter, learn_cycle, usual_at
from streamdetect.kernels import helper

_LEVEL_MEMORY = 1000.0  # records
_MEAN_MEMORY = 20000.0
_BLEND_MEMORY = 2000.0
_MOVED_WEIGHT = 50.0
_CALMEST = 0.5
_NOISIEST = 8.0

# The current step.
OUTLOOK = struct(
    quarter=np.int64,
    expected=np.float64,  # in the middle of the quarter
    season=np.float64,  # the part of `expected` that comes and goes
    tilt=np.float64,  # the rise from the quarter's start to its end
    noisiness=np.float64,  # of this hour, against the whole day
    mean=np.float64,  # over the long run
    count=np.float64,  # values learnt, over which the next three are summed
    surprises=np.float64,
    errors=np.float64,  # surprises, clipped
    sizes=np.float64,
)
BASELINE = struct(
    level=np.float64,
    weight=np.float64,  # records in the level
    size=np.float64,  # the mean absolute error
    by_day=np.float64,  # the daily pattern's opinion, less the level
    by_week=np.float64,  # the weekly pattern's, less what the level and the day expect
    by_noise=np.float64,  # the hour's usual size of error, less the overall one
    day=cycle_of(96),
    week=cycle_of(168),
    noise=cycle_of(24),
)


@helper
def start_baseline(baseline: Struct, outlook: Struct, level: float, size: float, weight: float) -> None:
    baseline.level = baseline.day.offset = baseline.week.offset = outlook.expected = outlook.mean = level
    baseline.size, baseline.weight = size, weight
    outlook.count = outlook.surprises = outlook.errors = outlook.sizes = 0.0


@helper
def learn_outlook(outlook: Struct, surprise: float, error: float) -> None:
    outlook.count += 1
    outlook.surprises += surprise
    outlook.errors += error
    outlook.sizes += abs(error)


@helper
def end_step(baseline: Struct, outlook: Struct, clock: Struct, reach: float, shifting: bool) -> None:
    """Learn the step's values. While the field is `shifting` to a new level, only gaps in the patterns are filled."""
    count = outlook.count
    if count == 0:
        return
    value, size = outlook.expected + outlook.surprises / count, outlook.sizes / count
    believed, level = outlook.expected + outlook.errors / count, baseline.level
    outlook.count = outlook.surprises = outlook.errors = outlook.sizes = 0.0
    day, week, noise = baseline.day, baseline.week, baseline.noise
    if not shifting:
        baseline.weight += count
        rate = count / min(baseline.weight, _LEVEL_MEMORY)
        baseline.level += rate * (believed - level)
        baseline.size += rate * (size - baseline.size)
        outlook.mean += (believed - outlook.mean) * count / min(baseline.weight, _MEAN_MEMORY)
    if not day.entered:
        return
    # A surprise is believed as far as a pattern foretold it.
    learn_blend(day.blend, baseline.by_day, within(value - level, reach + abs(baseline.by_day)), count)
    left = value - level - day.blend.weight * baseline.by_day
    learn_blend(week.blend, baseline.by_week, within(left, reach + abs(baseline.by_week)), count)
    if not (shifting and day.seen):
        learn_cycle(day, value, 0.0, count)
    if not (shifting and week.seen):
        learn_cycle(week, value, in_hour(outlook.quarter), count)
    if shifting:
        return
    learn_cycle(noise, size, 0.0, count)
    learn_blend(noise.blend, baseline.by_noise, size - baseline.size, count)
    rate = count / max(_LEVEL_MEMORY, records_in_a_day(clock))
    if day.seen:
        day.offset += rate * within(believed - usual_at(day, 0.0), reach)
    if week.seen:
        week.offset += rate * within(believed - usual_at(week, in_hour(outlook.quarter)), reach)


@helper
def begin_step(baseline: Struct, outlook: Struct, clock: Struct, reach: float) -> None:
    """Work out the outlook. A visit teaches its bin a move of at most `reach`."""
    day, week, noise = baseline.day, baseline.week, baseline.noise
    outlook.quarter = clock.quarter
    if clock.steps:
        enter(day, clock.quarter, outlook.expected, reach)
        enter(week, clock.quarter >> 2, outlook.expected, reach)
        enter(noise, clock.quarter >> 2, baseline.size, reach)
    expected, season, tilt = baseline.level, 0.0, 0.0
    baseline.by_day = baseline.by_week = baseline.by_noise = 0.0
    outlook.noisiness = 1.0
    if day.seen:
        baseline.by_day = usual_at(day, 0.0) - expected
        expected += day.blend.weight * baseline.by_day
        season, tilt = day.blend.weight * (day.here - day.mean), day.blend.weight * day.tilt
    if week.seen:
        usual, weight = usual_at(week, in_hour(clock.quarter)), week.blend.weight
        baseline.by_week = usual - expected
        expected += weight * baseline.by_week
        season += weight * (usual - week.offset - week.mean - season)
        tilt += weight * (week.tilt / 4 - tilt)
    if noise.seen and baseline.size > 0:
        baseline.by_noise = noise.here - baseline.size
        outlook.noisiness = min(max(1 + noise.blend.weight * baseline.by_noise / baseline.size, _CALMEST), _NOISIEST)
    outlook.expected, outlook.season, outlook.tilt = expected, season, tilt


@helper
def fit_baseline(baseline: Struct, clock: Struct, spread: float, fresh: float) -> None:
    if baseline.day.entered:
        kept = 1 - fresh / max(_BLEND_MEMORY, 7 * records_in_a_day(clock))
        fit_blend(baseline.day.blend, spread, kept)
        fit_blend(baseline.week.blend, spread, kept)
        fit_blend(baseline.noise.blend, spread, kept)


@helper
def move_baseline(baseline: Struct, outlook: Struct, level: float) -> None:
    """Accept a new level, given without its season. A pattern that is still being learnt keeps the change."""
    value = level + outlook.season
    if baseline.day.seen:
        baseline.day.offset += value - usual_at(baseline.day, 0.0)
    if baseline.week.seen:
        baseline.week.offset += value - usual_at(baseline.week, in_hour(outlook.quarter))
    baseline.level += value - outlook.expected
    outlook.mean = level
    outlook.count = outlook.surprises = outlook.errors = outlook.sizes = 0.0
    baseline.weight = min(baseline.weight, _MOVED_WEIGHT)
