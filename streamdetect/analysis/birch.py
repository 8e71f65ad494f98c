"""Sparse leaves of a clustering-feature tree (Zhang et al.'s BIRCH): rows that no well-filled leaf stands for."""

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.cluster import Birch

from streamdetect.analysis.neighbours import against, as_points
from streamdetect.analysis.scaling import isolated
from streamdetect.analysis.table import Table, Verdict, blocks, sample, too_large
from streamdetect.arrays import Floats, Ints
from streamdetect.errors import InputError
from streamdetect.settings.analysis import AnalysisOptions

_TREE_ROWS = 10_000
_PROBE_ROWS = 500
_MOST_VALUES = 20_000_000
_MOST_TERMS = 20_000_000_000  # rows times leaves times fields
_FARTHEST = 1e5  # radii; a leaf keeps raw sums of squares, which cancel beyond this
_SPARSE = 0.25  # of the rows in the average leaf


def rank(table: Table, options: AnalysisOptions) -> Verdict:
    table.need("birch", rows=20)
    if table.values.size > _MOST_VALUES:
        raise too_large("birch", f"{_MOST_VALUES:,} values")
    scaling, points = as_points(table, options)
    radius = options.radius or _radius(points[sample(len(points), _PROBE_ROWS, options.seed)])
    grown = points[sample(len(points), _TREE_ROWS, options.seed)]
    if len(grown) < len(points):
        table.notes.append(f"The tree is grown on a seeded sample of {_TREE_ROWS:,} rows; all are ranked.")
    origin = np.median(grown, axis=0)
    in_radii = np.clip(grown - origin, -_FARTHEST * radius, _FARTHEST * radius) / radius
    tree = Birch(threshold=1.0, n_clusters=None).fit(np.random.default_rng(options.seed).permutation(in_radii))
    sizes = np.bincount(tree.labels_, minlength=len(tree.subcluster_centers_))
    filled = sizes >= max(3, _SPARSE * sizes.mean())
    if not filled.any():
        raise InputError(f"at radius {radius:g}, no leaf holds three rows; give a larger one", field="radius")
    centres = origin + radius * tree.subcluster_centers_[filled]
    if points.size * len(centres) > _MOST_TERMS:
        raise too_large("birch", f"{_MOST_TERMS // centres.size:,} rows at this radius")

    distances, leaves = _nearest(points, centres)
    score = distances / radius
    summary = {"radius": radius, "leaves": len(sizes), "sparse_leaves": int((~filled).sum())}
    cut = max(2.0, isolated(score))
    return Verdict(score, cut, lambda rows: against(scaling, points[rows], centres[leaves[rows]]), summary=summary)


def _radius(probes: Floats) -> float:
    """The distance within which a typical row finds a twentieth of the others."""
    distances = np.sort(cdist(probes, probes), axis=1)
    return float(np.median(distances[:, max(3, len(probes) // 20)])) or float(np.median(distances.mean(axis=1))) or 1.0


def _nearest(points: Floats, centres: Floats) -> tuple[Floats, Ints]:
    distances, leaves = np.empty(len(points)), np.empty(len(points), dtype=np.int64)
    for block in blocks(len(points), len(centres)):
        to_each = cdist(points[block], centres)
        distances[block], leaves[block] = to_each.min(axis=1), to_each.argmin(axis=1)
    return distances, leaves
