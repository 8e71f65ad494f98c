"""`grubbs` and `robust_z`."""

import numpy as np
import pytest

from tests.detectors.harness import Harness, correlated, last_raw, run

GAUSSIAN_MAD = 0.6744897501960817


def grubbs(past, record):
    included = np.vstack([past, record])
    return np.max(abs(record - included.mean(axis=0)) / included.std(axis=0, ddof=1))


def robust_z(past, record):
    median = np.median(past, axis=0)
    return np.max(abs(record - median) / np.median(abs(past - median), axis=0)) * GAUSSIAN_MAD


CASES = [
    ({"type": "grubbs"}, grubbs, 10**9),
    ({"type": "grubbs", "window": 50}, grubbs, 50),
    ({"type": "robust_z", "window": 50}, robust_z, 50),
    ({"type": "robust_z", "window": 51}, robust_z, 51),
]


@pytest.mark.parametrize(("options", "reference", "window"), [*CASES, ({"type": "robust_z"}, robust_z, 1000)])
@pytest.mark.parametrize("fields", [1, 3])
def test_raw_is_the_textbook_statistic(options, reference, window, fields):
    values = correlated(500, fields).round(1)  # with ties
    values[200:, 0] += 2
    expected = [reference(values[max(t - window, 0) : t], values[t]) for t in range(40, 500)]
    np.testing.assert_allclose(run(options, values).raw[40:], expected, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize(("options", "reference", "window"), CASES[:3])
def test_no_drift_after_two_million_records(options, reference, window):
    values = correlated(2_000_030, 1) + 1e6
    expected = reference(values[-window - 1 : -1], values[-1])
    np.testing.assert_allclose(last_raw(options, values, 1), expected, rtol=1e-5)


def test_a_window_of_grubbs_is_exact_again_after_a_huge_burst_has_left():
    values = correlated(400, 1)
    values[200:230] = 1e12
    expected = [grubbs(values[t - 50 : t], values[t]) for t in range(281, 400)]
    np.testing.assert_allclose(run(CASES[1][0], values).raw[281:], expected, rtol=1e-6)


def test_cumulative_robust_z_keeps_within_its_stated_error():
    """The median's rank has a standard error of 0.5 / √sample, and on Gaussian data the MAD one of 1.17 / √sample."""
    values = np.random.default_rng(0).normal(size=(20_000, 100))
    values[10_000:] += 1  # so that a sample which favours early or late records shows
    harness = Harness({"type": "robust_z"})
    for part in np.split(values, 10):
        harness.feed(part)
    fields = harness.detector.state.arrays[1][0]
    rank_errors = (values < fields["centre"]).mean(axis=0) - 0.5
    exact = np.median(abs(values - np.median(values, axis=0)), axis=0) / GAUSSIAN_MAD
    assert np.sqrt(np.mean(rank_errors**2)) < 1.2 * 0.5 / 1000**0.5
    assert np.sqrt(np.mean((fields["spread"] / exact - 1) ** 2)) < 1.2 * 1.17 / 1000**0.5


def test_cumulative_robust_z_is_still_within_its_error_after_two_million_records():
    values = np.arange(2_000_000.0)[:, None]
    assert last_raw({"type": "robust_z"}, values, 1)[0] == pytest.approx(robust_z(values[:-1], values[-1]), rel=0.12)


def test_contamination_blinds_the_mean_and_not_the_median():
    values = np.random.default_rng(0).normal(size=1000)
    values[::4], values[-1] = 1000, 30
    assert run({"type": "grubbs"}, values).raw[-1] < 1
    assert run({"type": "robust_z"}, values).raw[-1] > 15
