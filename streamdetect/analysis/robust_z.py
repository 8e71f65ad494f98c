"""The distance from each field's median, in median absolute deviations scaled to read as standard deviations."""

import numpy as np

from streamdetect.analysis.scaling import MAD_TO_DEVIATION, Scaling, profile
from streamdetect.analysis.table import Blame, Table, Verdict
from streamdetect.arrays import Ints
from streamdetect.settings.analysis import AnalysisOptions
from streamdetect.wording import SHORT_LIST, listed

_CUT = 3.5


def rank(table: Table, options: AnalysisOptions) -> Verdict:
    table.need("robust_z", rows=3)
    (medians, spreads), mads, stepped = profile(table.values)
    tied = stepped | (mads == 0)
    scaling = Scaling(medians, np.where(tied, spreads, MAD_TO_DEVIATION * mads))
    if tied.any():
        names = listed(np.array(table.fields)[tied].tolist(), SHORT_LIST)
        table.notes.append(f"Often at one value, so scaled by their departures from it in place of the MAD: {names}.")
    statistics = np.abs(scaling.apply(table.values))

    def blame(rows: Ints) -> Blame:
        return Blame(statistics[rows] ** 2, np.tile(medians, (len(rows), 1)))

    return Verdict(np.nanmax(statistics, axis=1), _CUT, blame, scaling)
