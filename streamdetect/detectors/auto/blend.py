"""How much of a predictor's opinion to take: a discounted regression through the origin, kept between 0 and 1."""

import numpy as np

from streamdetect.arrays import Struct, struct
from streamdetect.kernels import helper

_SCEPTICISM = 4.0  # records that are imagined to have shown the predictor useless

BLEND = struct(weight=np.float64, cross=np.float64, square=np.float64)


@helper
def learn_blend(blend: Struct, opinion: float, outcome: float, records: float) -> None:
    blend.cross += records * opinion * outcome
    blend.square += records * opinion * opinion


@helper
def fit_blend(blend: Struct, spread: float, kept: float) -> None:
    blend.weight = min(max(blend.cross / (blend.square + _SCEPTICISM * spread * spread), 0.0), 1.0)
    blend.cross *= kept
    blend.square *= kept


@helper
def within(value: float, radius: float) -> float:
    return min(max(value, -radius), radius)
