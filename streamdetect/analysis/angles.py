"""Kriegel et al.'s angle-based outlier factor: seen from an outlier, the other rows all lie in one direction."""

import numpy as np

from streamdetect.analysis.neighbours import cloud
from streamdetect.analysis.scaling import isolated
from streamdetect.analysis.table import Table, Verdict, blocks
from streamdetect.arrays import Floats
from streamdetect.errors import InputError
from streamdetect.settings.analysis import AnalysisOptions

_ALL_PAIRS_UP_TO = 200  # rows
_NEAREST = 1e-20


def rank(table: Table, options: AnalysisOptions) -> Verdict:
    table.need("angles", rows=5, fields=2)
    rows = cloud("angles", table, options, options.neighbours**2 // 10, most_copies=1)  # a copy is in no direction
    if len(rows.members) < 5:
        raise InputError(f"angles needs at least 5 distinct rows, and there are {len(rows.members)}; use mve or molic")
    count = len(rows.members) - 1
    if len(rows.points) > _ALL_PAIRS_UP_TO:
        count = min(count, max(3, options.neighbours))
    scores = []
    for block, distances, found in rows.nearest(np.arange(len(rows.points)), count):
        for part in blocks(len(found), count * max(count, len(table.fields))):
            offsets = rows.members[found[part]] - rows.points[block][part, None]
            scores.append(_score(offsets, np.maximum(distances[part], _NEAREST)))
    score = np.concatenate(scores)
    return Verdict(score, isolated(score), lambda shown: rows.blame(shown, count), summary={"neighbours": count})


def _score(offsets: Floats, lengths: Floats) -> Floats:
    """The factor to the power -1/4, which is high for outliers and has the unit of a distance."""
    unit = lengths[:, :1]  # measuring in the nearest distance keeps the fourth powers within range
    closeness = unit / lengths
    scaled = offsets * (closeness / lengths)[:, :, None]
    first, second = np.triu_indices(lengths.shape[1], 1)
    terms = (scaled @ scaled.mT)[:, first, second]
    weights = closeness[:, first] * closeness[:, second]
    mean = np.average(terms, axis=1, weights=weights, keepdims=True)
    variance = np.average((terms - mean) ** 2, axis=1, weights=weights)
    score: Floats = unit[:, 0] * np.maximum(variance, 1e-32) ** -0.25
    return score
