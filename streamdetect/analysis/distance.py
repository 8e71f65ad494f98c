"""Knorr and Ng's DB(fraction, radius) outliers: at least that fraction of the rows lie farther than the radius.

A row's score is the smallest radius at which it is not an outlier.
"""

import math

import numpy as np

from streamdetect.analysis.neighbours import MOST_NEIGHBOURS, cloud
from streamdetect.analysis.scaling import isolated
from streamdetect.analysis.table import Table, Verdict
from streamdetect.errors import InputError
from streamdetect.settings.analysis import AnalysisOptions

_FRACTION = 0.99
_LEAST_COMPANY = 20  # rows, where the default fraction would leave fewer


def rank(table: Table, options: AnalysisOptions) -> Verdict:
    table.need("distance", rows=5)
    total = len(table.values)
    fraction = options.fraction or min(_FRACTION, 1 - min(_LEAST_COMPANY, max(2, total // 4)) / total)

    def company(count: int) -> int:
        """The most rows, itself included, that an outlier may have within the radius."""
        return count - math.ceil(round(fraction * count, 6))

    if company(total) < 1:
        raise InputError(f"with {total:,} rows, fraction can be at most {1 - 1 / total:.6g}", field="fraction")
    affordable = max(_LEAST_COMPANY, MOST_NEIGHBOURS // total)
    members = total if company(total) <= affordable else max(2, int(affordable / (1 - fraction)))
    rows = cloud("distance", table, options, min(company(total), affordable), most_members=members)
    count = int(np.clip(company(len(rows.members)), 1, len(rows.members) - 1))
    reach = np.concatenate([distances[:, -1] for _, distances, _ in rows.nearest(np.arange(total), count)])
    radius = options.radius or isolated(reach)
    summary = {"fraction": fraction, "radius": radius}
    return Verdict(reach, radius, lambda shown: rows.blame(shown, count), summary=summary)
