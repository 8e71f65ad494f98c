import numpy as np
import pytest

from tests.detectors.harness import Harness, correlated, run

SCOPES = [({"type": "mahalanobis"}, 10**9), ({"type": "mahalanobis", "window": 100}, 100)]


def distance(past, record):
    offset = record - past.mean(axis=0)
    return offset @ np.linalg.solve(np.atleast_2d(np.cov(past.T)), offset)


@pytest.mark.parametrize(("options", "window"), SCOPES)
@pytest.mark.parametrize("fields", [1, 5])
def test_raw_is_the_textbook_distance(options, window, fields):
    values = correlated(700, fields)
    values[300, 0] += 3
    expected = [distance(values[max(t - window, 0) : t], values[t]) for t in range(40, 700)]
    np.testing.assert_allclose(run(options, values).raw[40:], expected, rtol=1e-7)


@pytest.mark.parametrize(("options", "window"), SCOPES)
def test_no_drift_after_two_million_records(options, window):
    values = correlated(2_000_050, 3) + 1e6
    harness = Harness(options)
    raw = [harness.feed(part).raw for part in np.array_split(values, 20)][-1]
    np.testing.assert_allclose(raw[-1], distance(values[-window - 1 : -1], values[-1]), rtol=1e-6)


@pytest.mark.parametrize(("options", "window"), SCOPES)
@pytest.mark.parametrize("present", [[0, 1], [1, 3], [4], [0, 2, 3, 4]])
def test_an_incomplete_record_gets_the_distance_of_its_fields(options, window, present):
    values = correlated(351, 5)
    values[-1, np.setdiff1d(range(5), present)] = np.nan
    expected = distance(values[-window - 1 : -1, present], values[-1, present])
    np.testing.assert_allclose(run(options, values).raw[-1], expected, rtol=1e-7)


@pytest.mark.parametrize(("options", "window"), SCOPES)
def test_an_often_missing_field_keeps_its_own_variance(options, window):
    values = correlated(1051, 2)
    values[:-1:2, 1] = np.nan
    values[-1, 0] = np.nan
    past = values[-window - 1 : -1, 1]
    expected = distance(past[~np.isnan(past), None], values[-1, 1:])
    np.testing.assert_allclose(run(options, values).raw[-1], expected, rtol=0.03)


def test_a_window_is_exact_again_after_a_huge_burst_has_left():
    values = correlated(480, 3)
    values[300:330, 1] = 1e12
    raw = run(SCOPES[1][0], values).raw
    np.testing.assert_allclose(raw[431:], [distance(values[t - 100 : t], values[t]) for t in range(431, 480)], 1e-6)


@pytest.mark.parametrize(("options", "window"), SCOPES)
def test_a_broken_relation_is_flagged_though_each_field_looks_normal(options, window):
    values = correlated(600, 3)
    values[:, 2] = 2 * values[:, 1]
    values[-1, 2] += 0.1
    output = run(options, values)
    assert output.anomaly[-1]
    assert output.bands["share"][-1].argmax() in (1, 2)
