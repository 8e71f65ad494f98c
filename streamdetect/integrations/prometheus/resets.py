"""Whether a series that is named like a counter is one: a counter falls only when its process restarts."""

import numpy as np

from streamdetect.arrays import Struct, struct
from streamdetect.kernels import helper

# This is part of the stored format.
EVIDENCE = struct(
    peak="<f8",  # the highest recent value
    rise="<f8",  # the largest recent rise from one sample to the next
    doubt="<f4",  # that it is a counter
    rises=np.uint8,  # since the last fall; they stay once they reach _PROVEN
    climb=np.uint8,  # the rises since the last fall, while it is taken for a gauge
    repeats=np.uint8,  # of its first value, before it moved
    suspect=np.uint8,  # how many rises it still needs to pass off its last fall as a reset
    moved=np.bool_,
    fell=np.bool_,  # at its last move
    gauge=np.bool_,  # the verdict
)
_PROVEN = 16  # rises
_CONSTANT = 7  # repeats
_RISES_TO_CLEAR = 3
_COUNTING = 2  # rises, after which one fall alone makes no gauge
_LONG_CLIMB = 250  # rises; many, since a gauge that climbs for this long loses its incident
_ROUNDING = 1e-12  # of a value: a sum of floats depends on their order
_FADING, _SLOW_FADING = 0.75, 0.99  # a proven counter's peak and pace must outlast a crash loop
# What a fall that no reset explains adds to the doubt, and what a weaker sign adds. Each rise takes 1 away.
_FALL, _HINT = 24, 12
_DOUBT_FADING = 0.995  # at each sample that does not move
_ENOUGH, _ENOUGH_IF_PROVEN = 44, 66


@helper
def is_constant(evidence: Struct) -> bool:
    """Whether it has never moved, so that it may as well be a gauge as an idle counter."""
    return bool(evidence.repeats >= _CONSTANT and not evidence.moved)


@helper
def is_rounding(previous: float, value: float) -> bool:
    return abs(value - previous) <= _ROUNDING * abs(previous)


@helper
def weigh(evidence: Struct, previous: float, value: float, after_gap: bool) -> None:
    """Take in the step from one value to the next."""
    value = previous if is_rounding(previous, value) else value
    if evidence.gauge:
        evidence.climb = 0 if value < previous else evidence.climb + (value > previous)
        if evidence.climb < _LONG_CLIMB:
            return
        evidence.climb, evidence.doubt, evidence.suspect, evidence.rises = 0, 0, 0, _PROVEN
    proven, doubt = evidence.rises >= _PROVEN, np.float64(evidence.doubt)
    evidence.peak = max(_SLOW_FADING * evidence.peak, previous)
    if value > previous:
        evidence.rise = max((_SLOW_FADING if proven else _FADING) * evidence.rise, value - previous)
        evidence.rises = min(evidence.rises + 1, _PROVEN)
        evidence.suspect = max(evidence.suspect - 1, 0)
        doubt -= 1
    elif value < previous:
        if not (after_gap or _may_be_reset(evidence, previous, value)):
            evidence.suspect = _RISES_TO_CLEAR if evidence.rises < _COUNTING else 0
            doubt += _FALL
        elif evidence.fell and not (after_gap or proven):  # even in a crash loop, most processes live to count
            doubt += _HINT
        evidence.rises = _PROVEN if proven else 0
    elif evidence.suspect:  # it stays where it fell
        doubt += _HINT
    elif evidence.moved:
        doubt *= _DOUBT_FADING
    else:
        evidence.repeats = min(evidence.repeats + 1, _CONSTANT)
    if value != previous:
        evidence.moved, evidence.fell = True, value < previous
    evidence.doubt = max(float(doubt), 0.0)
    evidence.gauge = doubt >= (_ENOUGH_IF_PROVEN if proven else _ENOUGH)


@helper
def _may_be_reset(evidence: Struct, previous: float, value: float) -> bool:
    """Whether a new process could have counted to `value` since the last sample."""
    if evidence.repeats >= _CONSTANT and (evidence.suspect or not evidence.moved):
        return value == 0  # an idle counter has nothing to count
    # A process may count much as it starts, so a crash loop is measured against the heights that came before it.
    height = evidence.peak if evidence.rises >= _PROVEN else previous
    return bool(0 <= value <= max(height / 2, 2 * evidence.rise))
