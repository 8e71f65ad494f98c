"""How wide each channel's limits must be, given what kind of field this is."""

import math

from streamdetect.arrays import Struct
from streamdetect.detectors.auto.channels import JUMP, LONG, MEDIUM, ODD, POINT, RAW, RELATED, SHORT, SPANS
from streamdetect.detectors.auto.envelope import CHANNELS, MEAN_TO_SIGMA, set_limits
from streamdetect.kernels import helper

FROZEN_AFTER = 8  # values that are not learnt

_MARGIN = 1.05
_JUMP_MARGIN = 1.4  # a jump is the difference of two values, either of which may be extreme
_GAUSSIAN_SHOULDER = 0.1
_HEAVIEST = 0.45
_LIGHTEST = 0.03
_NOISE_CAUTION = 3.0
_CROWD_CAUTION = 0.9
_NOISY_CROWD = 0.6
_CROWD_ROOM = 0.07
_ODD_ROOM = 1.15  # its readings are skewed
_INDEPENDENT = 1.25  # running means that vary at most this much more than on independent values
_DEPENDENT = 1.6
_STEEPNESS = 8.0  # the score that a Gaussian tail gains in an e-fold
_CORE = 0.15
_HEAVY_CEILING = 20.0
_NEWS = 500.0  # excursions that come once in this many records are still flagged, but are worth no incident
_HABIT = 100.0  # and once in this many, they are normal
_ECHO = 1.2
_POOLED = 0.3
_SLACK_SPREADS = 3.0


@helper
def temper_limits(field: Struct, key: Struct, excursion_rate: float, temper: Struct) -> None:
    state, envelope, tail = field.channels, field.envelope, field.channels.tail
    spread, per_age, crowd = max(envelope.spread[POINT], field.least), 1 / field.age, math.log(max(key.width, 1))
    # How slowly the jumps thin out between two and five spreads: about the inverse of the tail's power. Those beyond
    # may be outliers, and have no say.
    far, near = float(tail[3] + tail[4]), tail[2] + 0.05 * tail[1] + 0.5
    heaviness = min(max((far + 0.5) / near - _GAUSSIAN_SHOULDER, 0.0), _HEAVIEST)
    proven = min(max((far - 1.5 * math.sqrt(far)) / near - _GAUSSIAN_SHOULDER, 0.0), _HEAVIEST)
    envelope.steepness = _STEEPNESS / (1 + _STEEPNESS * (heaviness + 1.5 * math.sqrt(per_age)))
    has_core = tail[1] + tail[2] > _CORE * (tail[0] + tail[5]) and tail[5] < _CORE * tail[1]
    ceiling = math.exp(_HEAVY_CEILING * proven) if has_core else math.inf
    # Independent values break records by chance alone, the more so the heavier their tail and the more fields.
    dependence = envelope.spread[MEDIUM] * math.sqrt(2 * SPANS[MEDIUM] - 1) / (spread * (1 + heaviness))
    independent = min(max((_DEPENDENT - dependence) / (_DEPENDENT - _INDEPENDENT), 0.0), 1.0)
    margin = _MARGIN * math.exp(
        (heaviness + _LIGHTEST) * ((_NOISE_CAUTION + _NOISY_CROWD * crowd) * independent + _CROWD_CAUTION * crowd)
    )
    rho = min(state.carry.weight, 0.9999)
    slack = field.drift * (field.idle >= FROZEN_AFTER)

    for channel in range(CHANNELS):
        span, memory, linear = SPANS[channel], (1 + rho) / (1 - rho), channel != ODD and channel != RELATED
        temper.least, temper.margin, temper.room, temper.echo = 0.0, margin, 1 + _CROWD_ROOM * crowd, 0.0
        lowest = slack + _SLACK_SPREADS * envelope.spread[channel] if slack else 0.0
        if slack and span > SPANS[SHORT]:  # little noise is left in these, and the slack is room enough
            temper.room, lowest = 1.0, slack
        if SHORT <= channel <= LONG:
            # The spread of a running mean on first-order autoregressive noise. One value that is allowed must not
            # take the mean past its limit.
            carried = rho * (1 - 1 / span)
            temper.least, temper.echo = (
                spread * math.sqrt((1 + carried) / ((1 - carried) * (2 * span - 1))),
                _ECHO / span,
            )
        elif channel == JUMP:
            memory, temper.margin, lowest = 1.0, _JUMP_MARGIN * margin, 2 * (1 - rho) * slack
        elif channel == ODD:
            unshaped = MEAN_TO_SIGMA * state.odd_size
            memory = 1 + (memory - 1) * min(unshaped / spread, 1.0) ** 2
            temper.least, temper.room = (
                0.6 * unshaped / math.sqrt(2 * span - 1),
                _ODD_ROOM * (1 + 2 * _CROWD_ROOM * crowd),
            )
        elif channel == RAW:
            temper.least = spread
        elif channel == RELATED:
            # Its readings have one scale for all fields, so what any relation has left serves as a warning to all.
            temper.least, temper.room, lowest = max(1.0, _POOLED * key.unexplained), 1.0, slack / spread
        temper.least, temper.doubt = max(temper.least, field.least), math.sqrt((span + memory - 1) * per_age)
        # However many fields there are, a plain spike in one is flagged.
        own_ceiling = ceiling / temper.room if channel == POINT else ceiling
        temper.flag_ceiling = own_ceiling if linear and excursion_rate * _HABIT < 1 else math.inf
        temper.alarm_ceiling = own_ceiling if linear and excursion_rate * _NEWS < 1 else math.inf
        temper.may_be_bounded = linear
        # A field that has gone quiet is found by the search for changes, or is stuck.
        temper.lowest[0], temper.lowest[1] = lowest, math.inf if channel == ODD else lowest
        set_limits(envelope, channel, temper)
