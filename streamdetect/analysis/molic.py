"""Lindskou's outlier test for categorical rows: a likelihood ratio on a decomposable graph, with simulated p-values."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from streamdetect.analysis.graphs import Graph, cells, members
from streamdetect.analysis.table import LEAST_SHARE, Blame, Table, Verdict, sample, too_large
from streamdetect.arrays import Array, Floats, Ints
from streamdetect.errors import InputError
from streamdetect.settings.analysis import AnalysisOptions

_LEVEL = 0.05
_SIMULATIONS = 10_000
_MOST_SIMULATIONS = 200_000
_MOST_SIMULATED = 100_000_000  # values
_TIE = 1e-9
_FEWEST_ROWS = 10
_MOST_VALUES = 20_000_000
_MOST_LINKED = 400  # fields in one group
_MOST_LINKED_BACKWARD = 40
_GRAPH_ROWS = 50_000
_GRAPH_VISITS = 250_000_000  # rows times pairs of fields
_MOST_CLIQUES_SHOWN = 3


@dataclass(frozen=True)
class Details:
    edges: list[tuple[str, str]]
    cliques: list[tuple[str, ...]]  # in running-intersection order
    null: Floats  # the deviances of rows simulated from the fitted model, in the order drawn


class _Clique(NamedTuple):
    columns: list[int]
    separator: list[int]


def rank(table: Table, options: AnalysisOptions) -> Verdict:
    # The known rows come first, and the tested rows last. Without a reference they are the same rows.
    known = len(table.reference) or len(table.values)
    if known < _FEWEST_ROWS:
        raise InputError(f"molic needs at least {_FEWEST_ROWS} rows to learn from, and there are {known}")
    if table.reference.size + table.values.size > _MOST_VALUES:
        raise too_large("molic", f"{_MOST_VALUES:,} values")
    level = options.level or _LEVEL
    if level < 10 / _MOST_SIMULATIONS:
        raise InputError(f"molic simulates its p-values, so level must be at least {10 / _MOST_SIMULATIONS:g}")
    simulations = max(_SIMULATIONS, round(10 / level))
    if simulations * len(table.fields) > _MOST_SIMULATED:
        raise too_large("molic", f"{_MOST_SIMULATED // simulations:,} fields at this level")
    columns = np.ascontiguousarray(np.vstack([table.reference, table.values]).T, dtype=np.int64)
    bounds = (columns.max(axis=1) + 1).tolist()
    tested = slice(len(table.reference), None)
    cliques, edges = _select(columns[:, :known], table, options)

    random = np.random.default_rng(options.seed)
    null = np.zeros(simulations)
    simulated = np.empty((len(columns), len(null)), dtype=np.int32)  # the known row that each value is copied from
    deviance = np.zeros(len(table.values))
    matches, excesses = [], []
    for clique in cliques:
        whole, given = cells(columns, bounds, clique.columns), cells(columns, bounds, clique.separator)
        in_whole, in_given = _counts(whole, known), _counts(given, known)
        usual = 2 * (_step(in_given[:known]) - _step(in_whole[:known]))
        # A row from outside is appended to the known rows, and so counts itself.
        term = 2 * (_step(in_given[tested] + 1) - _step(in_whole[tested] + 1)) if len(table.reference) else usual
        deviance += term
        matches.append(in_whole[tested].astype(np.int32))
        excesses.append((term - usual.mean()).astype(np.float32))

        # The separator lies in one earlier clique, whose values all stem from one known row.
        parents = simulated[clique.separator[-1]] if clique.separator else np.zeros(len(null), dtype=np.int32)
        donors = _alike(given[:known], parents, random)
        simulated[[column for column in clique.columns if column not in clique.separator]] = donors
        null += usual[donors]

    ordered = np.sort(null)
    p_value = (1 + len(null) - np.searchsorted(ordered, deviance - _TIE)) / (1 + len(null))
    cut = ordered[len(null) - int(level * (1 + len(null)))] + _TIE

    def blame(rows: Ints) -> Blame:
        excess = np.maximum([each[rows] for each in excesses], 0).T.astype(float)
        weight = np.zeros((len(rows), len(columns)))
        for number, clique in enumerate(cliques):
            weight[:, clique.columns] += excess[:, number, None] / len(clique.columns)
        odd = []
        for row, shares in zip(rows, excess / np.maximum(excess.sum(axis=1, keepdims=True), _TIE), strict=True):
            leading = np.argsort(-shares, kind="stable")[:_MOST_CLIQUES_SHOWN]
            leading = leading[shares[leading] >= max(_TIE, min(LEAST_SHARE, shares.max()))]
            odd.append([(sorted(cliques[at].columns), int(matches[at][row]), float(shares[at])) for at in leading])
        return Blame(weight, cliques=odd)

    names = table.fields
    named = [tuple(names[column] for column in sorted(clique.columns)) for clique in cliques]
    details = Details([(names[u], names[v]) for u, v in edges], named, null)
    summary = {"edges": len(edges), "cliques": [list(clique) for clique in named]}
    return Verdict(deviance, float(cut), blame, details, p_value=p_value, summary=summary)


def _select(columns: Ints, table: Table, options: AnalysisOptions) -> tuple[list[_Clique], list[tuple[int, int]]]:
    """The cliques and edges of the union of each group's graph. The fields in no group form one more."""
    position = {name: column for column, name in enumerate(table.fields)}
    groups = [[position.pop(name) for name in group if name in position] for group in options.groups]
    groups = [group for group in [*groups, list(position.values())] if group]
    if options.graph == "empty":
        groups = [[column] for column in range(len(columns))]
    most = _MOST_LINKED_BACKWARD if options.graph == "backward" else _MOST_LINKED
    if max(map(len, groups)) > most:
        raise InputError(f"molic's {options.graph} search is limited to {most} fields; split them with groups")
    pairs = sum(len(group) ** 2 // 2 for group in groups)
    effort = 100 if options.graph == "backward" else 1
    rows = sample(
        columns.shape[1], int(np.clip(_GRAPH_VISITS // max(1, effort * pairs), 1_000, _GRAPH_ROWS)), options.seed
    )
    if pairs and len(rows) < columns.shape[1]:
        table.notes.append(f"The graph is selected on a seeded sample of {len(rows):,} rows; all are counted.")

    cliques, edges = [], []
    for group in groups:
        graph = Graph(columns[group].take(rows, axis=1), options.penalty).select(options.graph)
        edges += [(group[u], group[v]) for u, v in graph.edges()]
        entered: dict[int, int] = {}
        for number, (clique, separator) in enumerate(graph.cliques()):
            entered |= dict.fromkeys(members(clique & ~separator), number)
            # The last of a separator's fields to enter did so with a clique that holds them all.
            shared = sorted(members(separator), key=entered.__getitem__)
            cliques.append(_Clique([group[field] for field in members(clique)], [group[field] for field in shared]))
    return cliques, edges


def _counts(numbers: Ints, known: int) -> Ints:
    """For each row, how many of the known rows share its cell."""
    counts: Ints = np.bincount(numbers[:known], minlength=numbers.max() + 1)[numbers]
    return counts


def _step(counts: Ints) -> Floats:
    """What a cell's last row adds to n log n, in a form that does not cancel."""
    steps: Floats = np.log(counts) - xlogy(counts - 1, 1 - 1 / counts)
    return steps


def _alike(numbers: Ints, rows: Array, random: np.random.Generator) -> Ints:
    """For each of `rows`, a row drawn evenly from those in the same cell."""
    sizes = np.bincount(numbers)
    starts = np.cumsum(sizes) - sizes
    drawn: Ints = np.argsort(numbers, kind="stable")[starts[numbers[rows]] + random.integers(sizes[numbers[rows]])]
    return drawn
