import math
from collections import Counter
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest

from streamdetect import InputError
from streamdetect.analysis import outliers
from streamdetect.analysis.graphs import Graph

SEARCHES = ["forward", "backward", "tree", "tree_forward"]


def chain(rows, seed=0, names="abcd"):
    """Each field copies the one before it nine times in ten."""
    random = np.random.default_rng(seed)
    columns = [random.integers(3, size=rows)]
    for _ in names[1:]:
        columns.append(np.where(random.random(rows) < 0.9, columns[-1], random.integers(3, size=rows)))
    return pd.DataFrame({name: np.array(["x", "y", "z"])[column] for name, column in zip(names, columns, strict=True)})


def tangled(seed, rows=400, fields=7):
    random = np.random.default_rng(seed)
    return (
        random.normal(size=(fields, 3)) @ random.normal(size=(3, rows)) + random.normal(size=(fields, rows)) > 0
    ) * 1


def sum_n_log_n(rows, names):
    return sum(n * math.log(n) for n in Counter(tuple(row[name] for name in names) for row in rows).values())


def with_separators(cliques):
    return [(clique, sorted(set(clique) & set().union(*cliques[:at]))) for at, clique in enumerate(cliques)]


def log_likelihood(rows, cliques):
    return sum(sum_n_log_n(rows, whole) - sum_n_log_n(rows, given) for whole, given in with_separators(cliques))


def is_chordal(edges, fields):
    """By taking away fields whose neighbours are all joined."""
    left = set(range(fields))
    while left:
        around = {u: [v for v in sorted(left) if (min(u, v), max(u, v)) in edges] for u in left}
        simple = [u for u in left if all(pair in edges for pair in combinations(around[u], 2))]
        if not simple:
            return False
        left.remove(simple[0])
    return True


def slow_search(columns, backward):
    fields, rows = range(len(columns)), columns.T.tolist()
    pairs = set(combinations(fields, 2))
    edges = set(pairs) if backward else set()

    def improvement(pair):
        given = [w for w in fields if all((min(w, end), max(w, end)) in edges for end in pair)]
        sums = [sum_n_log_n(rows, [*given, *ends]) for ends in (pair, (), pair[:1], pair[1:])]
        gain = 2 * (sums[0] + sums[1] - sums[2] - sums[3]) - (0.5 * math.log(len(rows)) + 1) * 2 ** len(given)
        return -gain if backward else gain

    while True:
        moves = [pair for pair in (edges if backward else pairs - edges) if is_chordal(edges ^ {pair}, len(columns))]
        if not moves or improvement(best := max(moves, key=improvement)) <= 0.1:
            return sorted(edges)
        edges ^= {best}


@pytest.mark.parametrize("search", ["forward", "backward"])
@pytest.mark.parametrize("seed", range(3))
def test_selection_matches_a_search_that_tries_every_edge(search, seed):
    columns = tangled(seed)
    assert Graph(columns, 0.5).select(search).edges() == slow_search(columns, search == "backward")


@pytest.mark.parametrize("search", SEARCHES)
def test_every_search_recovers_a_chain(search):
    assert outliers(chain(3_000), graph=search).details.edges == [("a", "b"), ("b", "c"), ("c", "d")]


def test_groups_keep_edges_inside_them():
    assert outliers(chain(1_000), groups=["a,b", ["c", "d"]]).details.edges == [("a", "b"), ("c", "d")]


@pytest.mark.parametrize("search", SEARCHES)
def test_the_deviance_is_twice_the_likelihood_that_a_row_costs(search):
    table = pd.DataFrame(tangled(0).T, columns=list("abcdefg"))
    known, tested = table[:390], table[390:].replace({"a": {0: 7}})
    rows = known.to_dict("records")
    outside, inside = outliers(tested, "molic", reference=known, graph=search), outliers(known, "molic", graph=search)
    cliques = outside.details.cliques
    whole = log_likelihood(rows, cliques)
    expected = [2 * (whole - log_likelihood([*rows, row], cliques)) for row in tested.to_dict("records")]
    np.testing.assert_allclose(outside.score, expected)
    assert inside.score[0] == pytest.approx(2 * (log_likelihood(rows[1:], cliques) - whole))


def test_p_values_match_a_sum_over_every_possible_row():
    table = pd.DataFrame(tangled(1, rows=3_000).T, columns=list("abcdefg"))
    ranking = outliers(table, "molic")
    chances, deviances = np.ones(128), np.zeros(128)
    possible = pd.DataFrame(product([0, 1], repeat=7), columns=table.columns)
    for whole, given in with_separators(ranking.details.cliques):
        for names, sign in ((list(whole), 1), (given, -1)):
            counts = (possible[names].to_numpy()[:, None] == table[names].to_numpy()).all(axis=2).sum(axis=1)
            chances *= np.where(counts, np.maximum(counts, 1.0) ** sign, 0)
            n = np.maximum(counts, 1)
            deviances -= 2 * sign * (n * np.log(n) - (n - 1) * np.log(np.maximum(n - 1, 1)))
    assert max(map(len, ranking.details.cliques)) > 2
    exact = [chances[deviances >= score - 1e-9].sum() for score in ranking.score]
    np.testing.assert_allclose(ranking.p_value, exact, atol=0.02)
    np.testing.assert_array_equal(ranking.outlier, ranking.p_value <= 0.05)


def test_an_odd_row_shows_the_clique_that_no_other_row_has():
    table = pd.DataFrame({"os": ["linux", "windows"] * 100, "shell": ["bash", "cmd"] * 100, "site": list("aabb") * 50})
    table.loc[8, "shell"] = "cmd"
    ranking = outliers(table)
    assert (ranking.method, ranking.flagged) == ("molic", [9])
    assert ranking.top(1)[0]["cliques"][0] == {
        "values": {"os": "linux", "shell": "cmd"},
        "count": 1,
        "share": pytest.approx(1, abs=0.01),
    }


def test_gaps_and_measurements_become_categories_and_it_says_so():
    table = chain(300).assign(size=np.random.default_rng(0).normal(size=300))
    table.loc[3, "a"] = None
    ranking = outliers(table, "molic")
    assert 4 in ranking.flagged
    assert [note.split()[-1] for note in ranking.notes] == ["size.", "a."]


def test_a_search_too_wide_is_refused():
    with pytest.raises(InputError, match="limited to 40 fields"):
        outliers(tangled(0, fields=41).T, "molic", graph="backward")
