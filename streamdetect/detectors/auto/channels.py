"""The eight ways in which a value is compared with its field's past."""

import numpy as np

from streamdetect.arrays import Struct, struct
from streamdetect.detectors.auto.blend import BLEND, fit_blend, learn_blend
from streamdetect.detectors.auto.envelope import CHANNELS, clip
from streamdetect.kernels import helper

# POINT is the error against the baseline, and SHORT, MEDIUM and LONG are its running means. JUMP is what the last
# error did not foretell. ODD is the running size of what the shape leaves unexplained. RAW is the value against its
# long-run mean, and RELATED the error against what other fields imply.
POINT, SHORT, MEDIUM, LONG, JUMP, ODD, RAW, RELATED = range(CHANNELS)

SPANS = np.array([1.0, 4.0, 16.0, 64.0, 1.0, 16.0, 1.0, 1.0])  # the records that each averages over
_ODD_CLIP = 6.0  # usual sizes, so that one spike is no odd shape
_MEMORY = 1000.0  # records
_TAIL_MEMORY = 20000.0

STATE = struct(
    readings=(np.float64, (CHANNELS,)),
    last=np.float64,  # the previous error
    before=np.float64,  # where the field may come back to: usually the same
    lowest=np.float64,  # of the current error's forecasts, as is the next
    highest=np.float64,
    odd_size=np.float64,  # the usual size of what the shape leaves unexplained
    odd_total=np.float64,
    per_jump=np.float64,  # the inverse of JUMP's spread
    tail=(np.float32, (6,)),  # jumps by their size in whole spreads
    carry=BLEND,  # how much of one error is left in the next
)


@helper
def read(state: Struct, envelope: Struct, error: float, shaped: float) -> float:
    """Work out the readings that follow from the error. Returns the error as a model may learn it."""
    readings, believed = state.readings, clip(envelope, POINT, error)
    readings[POINT] = error
    for channel in range(SHORT, LONG + 1):
        readings[channel] += (believed - readings[channel]) * (1 / SPANS[channel])
    stays, returns = state.carry.weight * state.last, state.carry.weight * state.before
    state.lowest, state.highest = min(stays, returns), max(stays, returns)
    readings[JUMP] = error - min(max(error, state.lowest), state.highest)
    odd = min(abs(believed - shaped), _ODD_CLIP * state.odd_size)
    readings[ODD] += (odd - state.odd_size - readings[ODD]) * (1 / SPANS[ODD])
    return believed


@helper
def learn_channels(state: Struct, envelope: Struct, believed: float, shaped: float) -> None:
    learn_blend(state.carry, clip(envelope, POINT, state.last), believed, 1.0)
    state.odd_total += abs(believed - shaped)
    state.tail[np.uint8(min(abs(state.readings[JUMP]) * state.per_jump, 5.0))] += np.float32(1)


@helper
def restart_running(state: Struct) -> None:
    for channel in range(CHANNELS):
        state.readings[channel] = 0.0
    state.last = state.before = 0.0


@helper
def fit_channels(state: Struct, envelope: Struct, least: float, fresh: float, age: float) -> None:
    fit_blend(state.carry, 0.1 * max(envelope.spread[POINT], least), 1 - fresh * max(1 / _MEMORY, 1 / (age + fresh)))
    state.odd_size += (state.odd_total / fresh - state.odd_size) * min(fresh * max(1 / _MEMORY, 3 / age), 1.0)
    state.odd_total, state.per_jump = 0.0, 1 / max(envelope.spread[JUMP], least)
    for size in range(len(state.tail)):
        state.tail[size] *= np.float32(1 - fresh / _TAIL_MEMORY)
