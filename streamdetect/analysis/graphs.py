"""Selection of a decomposable graph for categorical fields. A set of fields is an integer with a bit for each."""

import heapq
import math
from collections.abc import Iterator
from itertools import combinations

import numpy as np
from scipy.special import xlogy

from streamdetect.arrays import Ints
from streamdetect.settings.analysis import Search

_LEAST_GAIN = 0.1


def members(fields: int) -> Iterator[int]:
    while fields:
        yield (fields & -fields).bit_length() - 1
        fields &= fields - 1


def cells(columns: Ints, levels: list[int], chosen: list[int]) -> Ints:
    """A small number for each row, equal for the rows that agree on the chosen columns."""
    numbers, bound = np.zeros(columns.shape[1], dtype=np.int64), 1
    for column in chosen:
        if bound * levels[column] >= 2**62:
            numbers, bound = np.unique_inverse(numbers).inverse_indices, len(numbers)
        numbers = numbers * levels[column] + columns[column]
        bound *= levels[column]
    return numbers if bound <= 4 * len(numbers) else np.unique_inverse(numbers).inverse_indices


class Graph:
    """Starts with no edges. `columns` has a row for each field, of categories numbered from 0."""

    def __init__(self, columns: Ints, penalty: float) -> None:
        self.neighbours = [0] * len(columns)
        self._columns = columns
        self._bounds = (columns.max(axis=1) + 1).tolist()
        self._levels = [int(np.count_nonzero(np.bincount(column))) for column in columns]
        self._price = penalty * math.log(columns.shape[1]) + 2 * (1 - penalty)
        self._sums: dict[int, float] = {}
        self._sizes: dict[int, float] = {}
        self._pairs = list(combinations(range(len(columns)), 2))

    def select(self, search: Search) -> "Graph":
        if search in ("tree", "tree_forward"):
            self._span()
        if search in ("forward", "tree_forward"):
            self._grow()
        if search == "backward":
            self._prune()
        return self

    def edges(self) -> list[tuple[int, int]]:
        return [(u, v) for u, v in self._pairs if self._joined(u, v)]

    def cliques(self) -> list[tuple[int, int]]:
        """Each maximal clique with its separator, in running-intersection order, by maximum cardinality search."""
        found: list[tuple[int, int]] = []
        seen, waiting = 0, list(range(len(self.neighbours)))
        while waiting:
            earlier = [self.neighbours[field] & seen for field in waiting]
            place = int(np.argmax([fields.bit_count() for fields in earlier]))
            field = 1 << waiting.pop(place)
            if found and earlier[place] == found[-1][0]:
                found[-1] = (found[-1][0] | field, found[-1][1])
            else:
                found.append((earlier[place] | field, earlier[place]))
            seen |= field
        return found

    def _span(self) -> None:
        """Chow and Liu's tree, by Kruskal's algorithm."""
        component = np.arange(len(self.neighbours))
        for u, v in sorted(self._pairs, key=lambda pair: -self._deviance(pair[0], pair[1], 0)):
            if component[u] != component[v]:
                component[component == component[u]] = component[v]
                self._toggle(u, v)

    def _grow(self) -> None:
        # An edge's gain depends only on its ends' common neighbours, and so, as edges are only added, does any
        # change from inadmissible to admissible. A pair is therefore looked at again only when those change.
        heap: list[tuple[float, int, int, int]] = []

        def consider(u: int, v: int) -> None:
            if u != v and not self._joined(u, v) and (gain := self._gain(u, v)) > _LEAST_GAIN:
                heapq.heappush(heap, (-gain, u, v, self._common(u, v)))

        for pair in self._pairs:
            consider(*pair)
        while heap:
            _, u, v, separator = heapq.heappop(heap)
            if not self._joined(u, v) and separator == self._common(u, v) and self._separates(separator, u, v):
                self._toggle(u, v)
                for end, other in ((u, v), (v, u)):
                    for field in members(self.neighbours[other]):
                        consider(end, field)

    def _prune(self) -> None:
        for pair in self._pairs:
            self._toggle(*pair)
        while True:
            lowest, weakest = -_LEAST_GAIN, None
            # A gain is at least minus the cost, so few of the edges need their counts.
            for cost, u, v in sorted(((self._cost(u, v), u, v) for u, v in self.edges()), reverse=True):
                if -cost >= lowest:
                    break
                if self._is_clique(self._common(u, v)) and (gain := self._gain(u, v)) < lowest:
                    lowest, weakest = gain, (u, v)
            if weakest is None:
                return
            self._toggle(*weakest)

    def _gain(self, u: int, v: int) -> float:
        return self._deviance(u, v, self._common(u, v)) - self._cost(u, v)

    def _deviance(self, u: int, v: int, given: int) -> float:
        """Twice the rows times the mutual information of two fields, given others."""
        with_u, with_v = given | 1 << u, given | 1 << v
        return 2 * (self._sum(with_u | with_v) + self._sum(given) - self._sum(with_u) - self._sum(with_v))

    def _cost(self, u: int, v: int) -> float:
        given = self._common(u, v)
        if given not in self._sizes:
            self._sizes[given] = float(math.prod(self._levels[field] for field in members(given)))
        return self._price * (self._levels[u] - 1) * (self._levels[v] - 1) * self._sizes[given]

    def _sum(self, fields: int) -> float:
        """The sum of n log n over the cells of some fields."""
        if fields not in self._sums:
            counts = np.bincount(cells(self._columns, self._bounds, list(members(fields))))
            self._sums[fields] = float(xlogy(counts, counts).sum())
        return self._sums[fields]

    def _separates(self, separator: int, u: int, v: int) -> bool:
        reached = frontier = 1 << u
        while frontier:
            beyond = 0
            for field in members(frontier):
                beyond |= self.neighbours[field]
            frontier = beyond & ~separator & ~reached
            reached |= frontier
        return not reached >> v & 1

    def _is_clique(self, fields: int) -> bool:
        return all(fields & ~self.neighbours[field] == 1 << field for field in members(fields))

    def _common(self, u: int, v: int) -> int:
        return self.neighbours[u] & self.neighbours[v]

    def _joined(self, u: int, v: int) -> bool:
        return bool(self.neighbours[u] >> v & 1)

    def _toggle(self, u: int, v: int) -> None:
        self.neighbours[u] ^= 1 << v
        self.neighbours[v] ^= 1 << u
