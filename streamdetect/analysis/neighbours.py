"""Rows as points, and the search for those nearest to each, for the methods that work on distances."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from streamdetect.analysis.ellipsoid import gaps_filled
from streamdetect.analysis.scaling import Scaling, profile
from streamdetect.analysis.table import Blame, Table, blocks, sample, too_large
from streamdetect.arrays import Floats, Ints
from streamdetect.settings.analysis import AnalysisOptions

_TREE_FIELDS = 10  # with more, a k-d tree is no faster than measuring every distance
_MEMBERS = 50_000
MOST_NEIGHBOURS = 10_000_000  # rows times neighbours
_MOST_TERMS = 20_000_000_000  # rows times members times fields, without a tree
_TREE_TERMS = 8  # what a member costs in a tree at worst, in those terms
_FEWEST_MEMBERS = 1_000
_RESOLUTION = 1e-4


@dataclass(frozen=True)
class Cloud:
    """Every row as a point, and the `members` among which neighbours are sought."""

    scaling: Scaling
    points: Floats
    members: Floats
    own: Ints  # which member each point is, or -1

    def nearest(self, rows: Ints, count: int) -> Iterator[tuple[slice, Floats, Ints]]:
        """A block of `rows` at a time: the distances to their nearest other members, ascending, and which those are."""
        for block in blocks(len(rows), count * self.points.shape[1]):
            distances, found = self._search.query(self.points[rows[block]], count + 1)
            dropped = found == self.own[rows[block], None]
            dropped[:, -1] |= ~dropped.any(axis=1)
            yield block, distances[~dropped].reshape(-1, count), found[~dropped].reshape(-1, count)

    def blame(self, rows: Ints, count: int) -> Blame:
        """How each field differs from its median among the neighbours."""
        typical = np.empty((len(rows), self.points.shape[1]))
        for block, _, found in self.nearest(rows, count):
            typical[block] = [np.median(self.members[neighbours], axis=0) for neighbours in found]
        return against(self.scaling, self.points[rows], typical)

    @cached_property
    def _search(self) -> Any:
        return KDTree(self.members) if self.points.shape[1] <= _TREE_FIELDS else _Exhaustive(self.members)


class _Exhaustive:
    """Answers a `KDTree`'s query by comparing with every member, through matrix products."""

    def __init__(self, members: Floats) -> None:
        from sklearn.neighbors import NearestNeighbors

        self._members = members
        self._origin = np.median(members, axis=0)
        self._products = NearestNeighbors(algorithm="brute").fit(members - self._origin)

    def query(self, points: Floats, count: int) -> tuple[Floats, Ints]:
        rough, found = self._products.kneighbors(points - self._origin, count)
        # The products cancel for a point that is far from the origin and close to its neighbours.
        unsure = np.flatnonzero(rough[:, -1] < _RESOLUTION * np.linalg.norm(points - self._origin, axis=1))
        for block in blocks(len(unsure), len(self._members)):
            to_each = cdist(points[unsure[block]], self._members)
            found[unsure[block]] = np.argpartition(to_each, count - 1, axis=1)[:, :count]
        distances = np.linalg.norm(self._members[found] - points[:, None], axis=2)
        order = np.argsort(distances, axis=1, kind="stable")
        return np.take_along_axis(distances, order, axis=1), np.take_along_axis(found, order, axis=1)


def against(scaling: Scaling, points: Floats, typical: Floats) -> Blame:
    return Blame((points - typical) ** 2, scaling.centre + typical * scaling.spread)


def as_points(table: Table, options: AnalysisOptions) -> tuple[Scaling, Floats]:
    width = len(table.fields)
    scaling = profile(table.values).scaling if options.standardise else Scaling(np.zeros(width), np.ones(width))
    return scaling, scaling.apply(gaps_filled(table.values, table.values, options.seed, table.notes))


def cloud(
    method: str,
    table: Table,
    options: AnalysisOptions,
    neighbours: int,
    *,
    most_copies: int | None = None,
    most_members: int = _MEMBERS,
) -> Cloud:
    """If some row occurs more than `most_copies` times, identical rows count as one member."""
    count, width = table.values.shape
    most = _MOST_TERMS // (count * max(_TREE_TERMS, width if width > _TREE_FIELDS else 0))
    if count * max(20, neighbours) > MOST_NEIGHBOURS:
        raise too_large(method, f"{MOST_NEIGHBOURS // max(20, neighbours):,} rows with these options")
    if most < min(count, _FEWEST_MEMBERS):
        raise too_large(method, f"{_MOST_TERMS // _FEWEST_MEMBERS:,} values")
    scaling, points = as_points(table, options)
    candidates = kinds = np.arange(count)
    if most_copies is not None:
        as_bytes = np.ascontiguousarray(points + 0.0).view(f"V{8 * width}").ravel()  # adding 0 turns -0 into 0
        distinct = np.unique_all(as_bytes)
        if distinct.counts.max() > most_copies:
            table.notes.append(f"Identical rows count as one neighbour; {len(distinct.counts):,} rows are distinct.")
            candidates, kinds = distinct.indices, distinct.inverse_indices
    chosen = sample(len(candidates), min(most, most_members), options.seed)
    if len(chosen) < len(candidates):
        table.notes.append(f"Neighbours come from a seeded sample of {len(chosen):,} rows; all are ranked.")
    member = np.full(len(candidates), -1)
    member[chosen] = np.arange(len(chosen))
    return Cloud(scaling, points, points[candidates[chosen]], member[kinds])
