"""Robust centres and spreads of single fields, and fences on scores."""

from typing import NamedTuple

import numpy as np

from streamdetect.analysis.table import sample
from streamdetect.arrays import Bools, Floats

MAD_TO_DEVIATION = 1.482602218505602
_MEAN_DEPARTURE_TO_DEVIATION = 1.2533
_NINETIETH_DEPARTURE = 1.645  # of a standard Gaussian
_FARTHEST = 1e50  # standardised values are squared, and multiplied by large precisions
_SAMPLE = 100_000


class Scaling(NamedTuple):
    centre: Floats
    spread: Floats  # always positive

    def apply(self, values: Floats) -> Floats:
        with np.errstate(over="ignore"):
            scaled = (values - self.centre) / self.spread
        return np.clip(scaled, -_FARTHEST, _FARTHEST, out=scaled)


class Profile(NamedTuple):
    """Each field's median and spread.

    A field is `stepped` when it rests on one value in a quarter of the rows or more, yet leaves it too often for that
    to be a fault: a meter at 0, a switch, a small count. Its spread is the size of its ordinary steps.
    """

    scaling: Scaling
    mad: Floats
    stepped: Bools


def profile(values: Floats) -> Profile:
    medians, mads, spreads, stepped = np.array([_profile(column[~np.isnan(column)]) for column in values.T]).T
    return Profile(Scaling(medians, spreads), mads, stepped.astype(bool))


def _profile(column: Floats) -> tuple[float, float, float, bool]:
    if not len(column):
        return 0.0, 0.0, 1.0, False
    median = float(np.median(column))
    departures = np.abs(column - median)
    mad = float(np.median(departures))
    if len(column) > 100:
        distinct, counts = np.unique_counts(column[sample(len(column), _SAMPLE, 0)])
        resting = counts.max() / counts.sum()
        # A common value far from all the others, such as -999, is contamination.
        central = abs(distinct[counts.argmax()] - median) <= 3 * MAD_TO_DEVIATION * mad
        if central and 0.25 <= resting < 0.975 and (1 - resting) * len(column) > 100:
            return median, mad, float(np.quantile(departures[departures > 0], 0.9)) / _NINETIETH_DEPARTURE, True
    if mad > 0:
        return median, mad, MAD_TO_DEVIATION * mad, False
    moved = departures[departures > 0]
    if not len(moved):
        return median, mad, 1.0, False
    # The mean departure, but with a typical one standing for each, so that a huge one cannot hide the rest.
    typical = float(np.quantile(moved, 0.5, method="lower"))
    return median, mad, max(_MEAN_DEPARTURE_TO_DEVIATION * typical * len(moved) / len(column), 1e-300), False


def moments(values: Floats) -> Scaling:
    """Each field's mean and sample standard deviation, with 1 for the deviation of a constant."""
    means, deviations = np.zeros(values.shape[1]), np.ones(values.shape[1])
    for index, column in enumerate(values.T):
        column = column[~np.isnan(column)]
        if len(column):
            offsets = column - column[0]  # exactly 0 for a constant, whose mean would be rounded
            means[index] = column[0] + offsets.mean()
            deviations[index] = (offsets.std(ddof=1) if len(column) > 1 else 0) or 1
    return Scaling(means, deviations)


def far_out(distances: Floats) -> float:
    """Tukey's outer fence, three interquartile ranges above the upper quartile, on the logarithms of distances."""
    if np.quantile(distances, 0.975, method="lower") <= 0:
        return 0.0
    lower, upper = np.log(np.quantile(distances[distances > 0], [0.25, 0.75]))
    # On a regular grid the quartiles coincide, and the fence would flag its edges.
    return float(np.exp(min(upper + max(3 * (upper - lower), np.log(1.5)), 700)))


def isolated(distances: Floats) -> float:
    """A cut on distances to other rows. Where density varies widely, the fence alone lies beyond every row."""
    fence = far_out(distances)
    return fence and min(fence, 3 * float(np.quantile(distances[distances > 0], 0.9)))
