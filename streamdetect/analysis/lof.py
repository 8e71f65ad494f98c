"""The local outlier factor of Breunig et al.: how much denser a row's neighbours lie than the row does."""

import numpy as np

from streamdetect.analysis.neighbours import cloud
from streamdetect.analysis.scaling import far_out
from streamdetect.analysis.table import Table, Verdict
from streamdetect.errors import InputError
from streamdetect.settings.analysis import AnalysisOptions

_LEAST_CUT = 1.5


def rank(table: Table, options: AnalysisOptions) -> Verdict:
    table.need("lof", rows=5)
    # More copies of a row than there are neighbours would have an infinite density.
    rows = cloud("lof", table, options, options.neighbours, most_copies=options.neighbours)
    if len(rows.members) < 5:
        raise InputError(f"lof needs at least 5 distinct rows, and there are {len(rows.members)}; use mve or molic")
    # With nearly every row as a neighbour, all reach distances are the table's diameter and every factor is 1.
    count = options.neighbours if options.neighbours < 0.75 * len(rows.members) else len(rows.members) // 2
    if count < options.neighbours:
        table.notes.append(f"With so few rows, each is compared with {count} neighbours.")

    distances, found = np.empty((len(rows.points), count)), np.empty((len(rows.points), count), dtype=np.int32)
    for block, near, which in rows.nearest(np.arange(len(rows.points)), count):
        distances[block], found[block] = near, which
    row_of_member = np.empty(len(rows.members), dtype=np.int64)
    row_of_member[rows.own[rows.own >= 0]] = np.flatnonzero(rows.own >= 0)
    reach = np.maximum(distances, distances[row_of_member, -1][found])
    density = 1 / (reach.mean(axis=1) + 1e-10)
    factor = density[row_of_member][found].mean(axis=1) / density
    cut = max(_LEAST_CUT, far_out(factor))
    return Verdict(factor, cut, lambda shown: rows.blame(shown, count), summary={"neighbours": count})
