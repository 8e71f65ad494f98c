"""What every numeric method promises, and each small method against a slow, obvious version."""

import json
import math
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.distance import cdist
from sklearn.neighbors import LocalOutlierFactor

from streamdetect import InputError
from streamdetect.analysis import outliers

BY_DISTANCE = ["mve", "mahalanobis", "lof", "distance", "grubbs", "robust_z", "angles", "birch", "ocsvm"]
ALL = [*BY_DISTANCE, "projections", "molic"]


def rank(values, method, **options):
    reference = values[len(values) // 2 :] if method == "ocsvm" else None
    return outliers(values, method, reference=reference, **options)


def cloud(rows=300, fields=3, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, fields))


@pytest.mark.parametrize("method", BY_DISTANCE)
@pytest.mark.parametrize("gap", [False, True])
def test_a_spike_comes_first_with_its_field_whatever_the_units(method, gap):
    values = cloud() * [1e-6, 1, 1e6] + [0, 1e9, 0]
    values[41, 0] = 15e-6
    if gap:
        values[[41, 50, 200], [2, 1, 0]] = [np.nan, np.inf, np.nan]
    before = values.copy()
    ranking = rank(values, method)
    (first,) = ranking.top(1)
    assert (first["row"], first["outlier"], first["fields"][0]["name"]) == (42, True, ranking.fields[0])
    assert len(ranking) == 300
    assert ranking.outlier.mean() < 0.1
    np.testing.assert_array_equal(values, before)
    np.testing.assert_array_equal(rank(values, method).score, ranking.score)


@pytest.mark.parametrize("method", ["mve", "lof", "distance", "robust_z", "angles", "birch", "ocsvm"])
@pytest.mark.parametrize("huge", [1e12, 1e300])
def test_a_huge_value_does_not_hide_an_ordinary_outlier(method, huge):
    values = cloud()
    values[[5, 6], 1] = [huge, 12]
    assert [(row["row"], row["outlier"]) for row in rank(values, method).top(2)] == [(6, True), (7, True)]


@pytest.mark.parametrize("method", [method for method in ALL if method not in ("lof", "angles")])
@pytest.mark.parametrize("pattern", [[0.0], [0.1], [1.0, -1.0]])
def test_flat_and_alternating_tables_have_no_outliers(method, pattern):
    values = np.resize(pattern, 400)[:, None] * [1, 1]
    assert rank(values, method).flagged == []


@pytest.mark.parametrize("method", ALL)
@settings(max_examples=25)
@given(
    arrays(
        float,
        st.tuples(st.sampled_from([1, 3, 5, 6, 12, 25, 90]), st.integers(1, 6)),
        elements=st.one_of(st.sampled_from([0.0, 1.0, 2.0, math.nan]), st.floats()),
    )
)
def test_any_table_is_ranked_or_refused(method, values):
    try:
        ranking = rank(values, method)
    except InputError:
        return
    assert np.isfinite(ranking.score).all()
    json.dumps([ranking.summary(), list(ranking)], allow_nan=False)


@pytest.mark.parametrize("fields", [3, 15])
def test_lof_is_scikit_learns(fields):
    values = cloud(400, fields)
    expected = -LocalOutlierFactor(n_neighbors=12).fit(values).negative_outlier_factor_
    np.testing.assert_allclose(outliers(values, "lof", neighbours=12, standardise=False).score, expected)


def test_neighbours_are_exact_within_a_distant_cluster_of_a_wide_table():
    values = cloud(200, 15)
    values[:60, 0] += 1e10
    expected = -LocalOutlierFactor(metric="precomputed").fit(cdist(values, values)).negative_outlier_factor_
    np.testing.assert_allclose(outliers(values, "lof", standardise=False).score, expected)


def test_many_copies_of_a_row_do_not_make_its_neighbours_outliers():
    values = np.vstack([cloud(), np.zeros((100, 3)), [[9, 9, 9]]])
    ranking = outliers(values, "lof")
    assert ranking.top(1)[0]["row"] == 401
    assert ranking.score.max() < 20


@pytest.mark.parametrize(("fraction", "radius"), [(0.9, 1.5), (0.99, 0.7), (0.5, 2.5)])
def test_distance_is_knorr_and_ngs_definition(fraction, radius):
    values = cloud()
    expected = (cdist(values, values) > radius).sum(axis=1) >= round(fraction * 300)
    assert 0 < expected.sum() < 300
    found = outliers(values, "distance", fraction=fraction, radius=radius, standardise=False).outlier
    np.testing.assert_array_equal(found, expected)


def test_angles_is_the_weighted_variance_over_pairs():
    values = cloud(25)
    factors = []
    for row, point in enumerate(values):
        pairs = list(combinations(np.delete(values, row, axis=0) - point, 2))
        terms = np.array([a @ b / (a @ a * (b @ b)) for a, b in pairs])
        weights = [1 / math.sqrt(a @ a * (b @ b)) for a, b in pairs]
        factors.append(np.average(terms**2, weights=weights) - np.average(terms, weights=weights) ** 2)
    np.testing.assert_allclose(outliers(values, "angles", standardise=False).score ** -4, factors)


def test_projections_finds_ordinary_values_in_an_unseen_combination():
    values = cloud(3_000, 6)
    values[:, 4] = 2 * values[:, 1]
    values[77, [1, 4]] = [1, -1]
    ranking = outliers(values, "projections")
    (first,) = [row for row in ranking if row["row"] == 78]
    assert 78 in ranking.flagged
    assert len(ranking.flagged) < 10  # moving one row pushes a few others across the edge of a range
    assert {cause["name"] for cause in first["fields"]} == {ranking.fields[1], ranking.fields[4]}
    assert first["score"] == pytest.approx((30 - 1) / math.sqrt(30 * 0.99), rel=0.01)


@pytest.mark.parametrize("method", ["lof", "distance", "birch"])
def test_a_row_between_two_clusters_is_found(method):
    values = np.vstack([cloud(200, 2) - 10, cloud(200, 2, seed=1) + 10, [[0, 0]]])
    (first,) = outliers(values, method).top(1)
    assert (first["row"], first["outlier"]) == (401, True)


def test_a_sample_of_neighbours_is_stated_and_still_ranks_every_row():
    values = cloud(60_000, 2)
    values[59_999] = 12
    ranking = outliers(values, "lof", neighbours=5)
    assert "seeded sample of 41,666" in ranking.notes[0]
    assert ranking.top(1)[0]["row"] == 60_000


@pytest.mark.parametrize("method", ["lof", "distance", "angles"])
def test_too_many_rows_are_refused(method):
    with pytest.raises(InputError, match="limited to"):
        outliers(np.zeros((500_001, 2)), method)
