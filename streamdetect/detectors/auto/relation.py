"""A field as a linear function of up to three others, so that a broken correlation shows even among hundreds.

Partners are chosen greedily on the remembered records, for one field at a time.
"""

import math

import numpy as np

from streamdetect.arrays import Array, Struct, struct
from streamdetect.detectors.auto.joint import SAMPLE
from streamdetect.kernels import helper

_PARTNERS = 3
_LEAST_GAIN = 0.2  # the share of the remaining variance that a partner must explain
_MOST_LEFT = 0.5  # a relation that leaves more of the variance is not worth watching
_LEAST_NOISE = 0.03
_SWEEPS = 12
_FIXED_POINT = np.float32(2**14)

RELATION = struct(
    intercept=np.float64,
    noise=np.float64,  # the deviation of what is left
    slopes=(np.float64, (_PARTNERS,)),
    partners=(np.int32, (_PARTNERS,)),
    size=np.int32,
)


@helper
def unexplained(relation: Struct, z: float, fields: Array) -> float:
    """What the partners leave of a field's `z`, in its usual size. 0 if one is missing, or is itself to blame."""
    for term in range(relation.size):
        partner = fields[relation.partners[term]]
        if not partner.judged or not partner.is_guide:
            return 0.0
        z -= relation.slopes[term] * partner.z
    return float((z - relation.intercept) / relation.noise)


@helper
def fit_relation(target: int, fields: Array, left: Struct) -> None:
    """Fit on a full sample. `left` is room for what the partners leave unexplained."""
    relation, own = fields[target].relation, fields[target].sample
    for place in range(SAMPLE):
        left[place] = own[place]
    relation.size = 0
    whole = remaining = _covariance(left, left)
    for term in range(_PARTNERS):
        best, best_gain = -1, _LEAST_GAIN * remaining
        for index in range(len(fields)):
            if index != target and fields[index].ready:
                sample = fields[index].sample
                gain = _covariance(left, sample) ** 2 / (_covariance(sample, sample) + 1e-3)
                if gain > best_gain:
                    best, best_gain = index, gain
        if best < 0:
            break
        relation.partners[term], relation.slopes[term], relation.size = best, 0.0, term + 1
        for sweep in range(_SWEEPS * term + 1):
            turn = term - sweep % (term + 1)
            sample = fields[relation.partners[turn]].sample
            step = np.float32(_covariance(left, sample) / (_covariance(sample, sample) + 1e-3))
            relation.slopes[turn] += step
            for place in range(SAMPLE):
                left[place] -= step * sample[place]
        remaining = _covariance(left, left)
    if remaining >= _MOST_LEFT * whole:
        relation.size = 0
    total = 0.0
    for place in range(SAMPLE):
        total += left[place]
    relation.intercept, relation.noise = total / SAMPLE, math.sqrt(max(remaining, 0.0) + _LEAST_NOISE**2)


@helper
def _covariance(first: Array, second: Array) -> float:
    # Sums of integers vectorise, where those of floats must keep their order.
    products = firsts = seconds = np.int32(0)
    for place in range(SAMPLE):
        products = np.int32(products + np.int32(first[place] * second[place] * _FIXED_POINT))
        firsts = np.int32(firsts + np.int32(first[place] * _FIXED_POINT))
        seconds = np.int32(seconds + np.int32(second[place] * _FIXED_POINT))
    unit = 1 / (SAMPLE * float(_FIXED_POINT))
    return float(products * unit - firsts * unit * seconds * unit)
