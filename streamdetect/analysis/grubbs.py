"""Grubbs' test on each field: the distance from the mean in standard deviations, with the suspect counted in both."""

import numpy as np
from scipy.special import stdtrit

from streamdetect.analysis.scaling import moments
from streamdetect.analysis.table import Blame, Table, Verdict
from streamdetect.arrays import Floats, Ints
from streamdetect.settings.analysis import AnalysisOptions

_LEVEL = 0.05


def rank(table: Table, options: AnalysisOptions) -> Verdict:
    table.need("grubbs", rows=3)
    scaling = moments(table.values)
    statistics = np.abs(scaling.apply(table.values))
    limits = _limits(np.maximum(3, (~np.isnan(table.values)).sum(axis=0)), options.level or _LEVEL)

    def blame(rows: Ints) -> Blame:
        return Blame(statistics[rows] ** 2, np.tile(scaling.centre, (len(rows), 1)))

    outlier = np.asarray((statistics > limits).any(axis=1))
    return Verdict(np.nanmax(statistics, axis=1), float(limits.max()), blame, scaling, outlier)


def _limits(counts: Ints, level: float) -> Floats:
    t = stdtrit(counts - 2, level / (2 * counts))
    limits: Floats = (counts - 1) / np.sqrt(counts) * np.sqrt(t**2 / (counts - 2 + t**2))
    return limits
