"""mahalanobis and mve."""

import numpy as np
import pytest
from scipy import stats

from streamdetect import InputError
from streamdetect.analysis import outliers


def gaussian(rows, fields, seed=0):
    random = np.random.default_rng(seed)
    return random.normal(size=(rows, fields)) @ (np.eye(fields) + 0.5 * random.normal(size=(fields, fields))) + 10


def textbook(values, centre, covariance):
    offsets = values - centre
    return np.einsum("ij,ij->i", offsets, np.linalg.solve(covariance, offsets.T).T)


def test_mahalanobis_is_the_distance_under_the_sample_covariance():
    values = gaussian(200, 4)
    ranking = outliers(values, "mahalanobis")
    np.testing.assert_allclose(ranking.score, textbook(values, values.mean(axis=0), np.cov(values.T)))
    np.testing.assert_allclose(ranking.details.covariance, np.cov(values.T))
    assert ranking.threshold == pytest.approx(199**2 / 200 * stats.beta.ppf(0.975, 2, 97.5))


def test_constant_and_repeated_fields_change_no_distance():
    values = gaussian(100, 3)
    padded = np.column_stack([values, values[:, 0], np.full(100, 0.1)])
    np.testing.assert_allclose(outliers(padded, "mahalanobis").score, outliers(values, "mahalanobis").score)


def test_a_row_with_a_gap_is_as_unlikely_as_its_other_fields():
    values = gaussian(500, 4)
    values[0] += 3
    values[0, 2] = np.nan
    rest, present = values[1:], [0, 1, 3]
    marginal = textbook(values[:1, present], rest.mean(axis=0)[present], np.cov(rest[:, present].T))[0]
    score = outliers(values, "mahalanobis").score[0]
    assert stats.chi2.logsf(score, 4) == pytest.approx(stats.chi2.logsf(marginal, 3), rel=0.03)


def test_mahalanobis_points_to_mve_when_fields_outnumber_rows():
    with pytest.raises(InputError, match="mve takes more fields than rows"):
        outliers(gaussian(6, 10), "mahalanobis")


def test_the_blamed_field_comes_with_what_the_others_predict():
    random = np.random.default_rng(0)
    values = random.normal(size=(500, 1)) + 0.05 * random.normal(size=(500, 4))
    values[3] = [1, 1, 2.5, 1]
    (cause,) = outliers(values, "mve").top(1)[0]["fields"]
    assert cause["value"] == 2.5
    assert cause["expected"] == pytest.approx(1, abs=0.05)


def test_mve_details_are_the_fit_that_gave_the_scores():
    values = gaussian(300, 3)
    ranking = outliers(values, "mve")
    robust = ranking.details.robust
    np.testing.assert_allclose(ranking.score, textbook(values, robust.centre, robust.covariance))
    np.testing.assert_allclose(ranking.details.classical_distances, outliers(values, "mahalanobis").score)
    assert robust.project(values).var(axis=0).argmax() == 0


@pytest.mark.parametrize(
    ("rows", "fields", "share"), [(60, 2, 0.4), (400, 5, 0.3), (20_000, 7, 0.3), (600, 15, 0.25), (800, 40, 0.2)]
)
def test_mve_finds_a_cluster_that_masks_itself(rows, fields, share):
    values = np.random.default_rng(1).normal(size=(rows, fields))
    bad = int(share * rows)
    values[:bad] += 7
    robust = outliers(values, "mve").outlier
    assert robust[:bad].all()
    assert robust[bad:].mean() < 0.06
    assert outliers(values, "mahalanobis").outlier[:bad].mean() < 0.2


@pytest.mark.parametrize(("rows", "fields"), [(20, 5), (50, 5), (200, 5), (30, 500)])
def test_mve_flags_few_clean_rows(rows, fields):
    tables = np.random.default_rng(2).normal(size=(8, rows, fields))
    assert np.mean([outliers(values, "mve").outlier.mean() for values in tables]) < 0.1


@pytest.mark.parametrize("fields", [1, 2, 3, 4, 50])
def test_mve_works_from_five_rows(fields):
    values = np.random.default_rng(0).normal(size=(5, fields))
    values[4] += 100
    assert outliers(values).flagged == [5]
    with pytest.raises(InputError, match="at least 5 rows"):
        outliers(values[:4])


def test_rows_off_an_exact_fit_rank_by_their_distance_and_the_search_goes_on_inside():
    x = np.random.default_rng(0).uniform(0, 10, 40)
    x[10] = 200
    values = np.column_stack([x, 2 * x + 1])
    values[:3, 1] += [0.1, -3, 1]
    ranking = outliers(values, "mve")
    assert ranking.flagged == [1, 2, 3, 11]
    assert [row["row"] for row in ranking.top(3)] == [2, 3, 1]
    assert "Exact fit: 37 of 40" in ranking.notes[0]


def test_every_row_that_differs_from_a_repeated_one_is_an_outlier():
    values = np.tile([5.0, 10, 2], (1_002, 1))
    values[-2:, 2] = [3, 300]
    assert [row["row"] for row in outliers(values, "mve") if row["outlier"]] == [1_002, 1_001]


@pytest.mark.parametrize("damage", ["shift", "one field"])
def test_mve_takes_more_fields_than_rows(damage):
    random = np.random.default_rng(3)
    values = random.normal(size=(30, 2)) @ random.normal(size=(2, 300)) + 0.3 * random.normal(size=(30, 300))
    if damage == "shift":
        values[[4, 17]] += random.normal(size=(2, 300))
    else:
        values[[4, 17], [0, 1]] += 60
    values[8, :20] = np.nan
    ranking = outliers(values, "mve")
    assert {row["row"] for row in ranking.top(2)} == {5, 18}
    assert 9 not in ranking.flagged
    assert ranking.details.classical is None


def test_many_copies_of_a_far_value_are_outliers():
    values = gaussian(2_000, 3)
    values[:600, 1] = -999
    outlier = outliers(values, "mve").outlier
    assert outlier[:600].all()
    assert outlier[600:].mean() < 0.03


def test_a_cluster_close_by_is_not_taken_for_a_heavy_tail():
    values = np.random.default_rng(6).normal(size=(30_000, 7))
    values[:3_000] += 2.4
    assert outliers(values, "mve").outlier[:3_000].mean() > 0.9


def test_a_meter_that_rests_at_zero_is_not_an_exact_fit():
    random = np.random.default_rng(4)
    meter = np.where(random.random(5_000) < 0.1, random.normal(35, 3, 5_000), 0)
    meter[100] = 400
    ranking = outliers(np.column_stack([meter, gaussian(5_000, 2)]), "mve")
    assert ranking.top(1)[0]["row"] == 101
    assert ranking.outlier[meter > 0].mean() < 0.05


@pytest.mark.parametrize("method", ["mve", "mahalanobis"])
def test_a_heavy_tail_sets_its_own_cut_unless_a_level_is_given(method):
    values = np.random.default_rng(5).standard_t(3, size=(30_000, 3))
    assert outliers(values, method).outlier.mean() < 0.006
    assert outliers(values, method, level=0.001).outlier.mean() > 0.015


@pytest.mark.parametrize("method", ["mve", "mahalanobis"])
def test_a_table_with_no_complete_row_is_ranked(method):
    values = gaussian(400, 4)
    values[np.arange(400), np.arange(400) % 4] = np.nan
    values[1, 0] += 40
    assert outliers(values, method).top(1)[0]["row"] == 2
