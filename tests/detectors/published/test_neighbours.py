"""`lof` and `distance`."""

import numpy as np
import pytest
from sklearn.neighbors import LocalOutlierFactor

from tests.detectors.harness import clusters, correlated, last_raw, run

LOF = {"type": "lof", "standardize": False}


def factor(past, record, neighbours):
    model = LocalOutlierFactor(neighbours, novelty=True, algorithm="kd_tree").fit(past)
    return -model.score_samples([record])[0]


@pytest.mark.parametrize(("fields", "neighbours"), [(1, 1), (2, 5), (7, 20)])
def test_lof_equals_scikit_learn_on_each_window(fields, neighbours):
    values = clusters(330, fields)
    values[150:] *= 1.5
    values[100] = 1e12
    expected = [factor(values[max(t - 80, 0) : t], values[t], neighbours) for t in range(50, 330)]
    raw = run({**LOF, "window": 80, "neighbors": neighbours}, values).raw
    np.testing.assert_allclose(raw[50:], expected, rtol=1e-9)


def test_cumulative_lof_is_exact_up_to_its_sample_and_close_beyond():
    values = clusters(3000, 2)
    raw = run({**LOF, "sample": 300}, values).raw
    np.testing.assert_allclose(raw[50:301:10], [factor(values[:t], values[t], 20) for t in range(50, 301, 10)], 1e-9)
    whole = -LocalOutlierFactor(200, novelty=True).fit(values[:2800]).score_samples(values[2800:])
    assert np.corrcoef(raw[2800:], whole)[0, 1] > 0.9


def test_standardised_scores_do_not_depend_on_units():
    values = correlated(800, 3)
    for kind in "lof", "distance":
        plain, scaled = (run({"type": kind, "window": 200}, values * unit) for unit in (1, [2**20, 1, 2**-10]))
        np.testing.assert_allclose(scaled.score, plain.score, atol=1e-6)


def share_beyond(past, record, distance):
    return np.mean(np.linalg.norm(past - record, axis=1) > distance)


@pytest.mark.parametrize(("scope", "window"), [({"window": 100}, 100), ({"sample": 600}, 600)])
@pytest.mark.parametrize("fraction", [0.9, 1.0])
def test_a_given_distance_gives_the_textbook_outliers(scope, window, fraction):
    values = clusters(600, 2)
    values[::50] += 4
    output = run({"type": "distance", "distance": 1.5, "fraction": fraction, **scope}, values)
    expected = np.array([share_beyond(values[max(t - window, 0) : t], values[t], 1.5) for t in range(45, 600)])
    np.testing.assert_allclose(output.raw[45:], expected)
    np.testing.assert_array_equal(output.anomaly[45:], expected >= fraction)
    assert 0 < output.anomaly.sum() < 400


def test_the_default_distance_comes_from_the_data():
    values = clusters(12_000, 3, centres=(-8, 8)) * [1, 1000, 0.001]
    planted = np.arange(2000, 12_000, 2000)
    values[planted] = 0  # between the modes, and at the mean
    output = run({"type": "distance", "window": 500}, values)
    assert output.anomaly[planted].all()
    assert output.anomaly.sum() <= len(planted) + 4
    np.testing.assert_array_equal(output.anomaly[600:], output.raw[600:] >= 0.99)


def test_no_drift_after_two_million_records():
    values = np.random.default_rng(0).normal(size=(2_000_000, 2))
    ends = range(len(values) - 20, len(values))
    raw = last_raw({**LOF, "window": 16, "neighbors": 3}, values, 20)
    np.testing.assert_allclose(raw, [factor(values[t - 16 : t], values[t], 3) for t in ends], rtol=1e-9)
    raw = last_raw({"type": "distance", "window": 16, "distance": 1.5}, values, 20)
    np.testing.assert_allclose(raw, [share_beyond(values[t - 16 : t], values[t], 1.5) for t in ends])
