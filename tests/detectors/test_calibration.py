import numba
import numpy as np
import pytest

from streamdetect.detectors.calibration import CALIBRATION, WARM_UP, learn_raw, raw_at, score_of


@numba.njit
def feed(state, raws, learn=True, resolution=0.0):
    scores = np.empty(len(raws))
    for index, raw in enumerate(raws):
        scores[index] = score_of(state[0], raw)
        if learn:
            learn_raw(state[0], raw, resolution)
    return scores


@numba.njit
def raws_at(state, scores):
    return np.array([raw_at(state[0], score) for score in scores])


def trained(raws, resolution=0.0):
    state = np.zeros(1, CALIBRATION)
    return state, feed(state, np.asarray(raws, float), True, resolution)


def score(state, *raws):
    return feed(state, np.array(raws, float), False, 0.0)


SOURCES = {
    "negative": lambda rng, n: rng.normal(-50, 1, n),
    "chi-squared": lambda rng, n: rng.chisquare(1, n),
    "lognormal": lambda rng, n: rng.lognormal(size=n),
    "cauchy": lambda rng, n: rng.standard_cauchy(n),
    "tiny": lambda rng, n: 1e-30 * rng.exponential(size=n),
    "mostly zero": lambda rng, n: (rng.random(n) < 0.1) * rng.exponential(size=n),
}


@pytest.mark.parametrize("source", SOURCES)
def test_scores_are_tail_chances(source):
    scores = trained(SOURCES[source](np.random.default_rng(0), 300_000))[1]
    assert np.isnan(scores[:WARM_UP]).all()
    for level, slack in (2, 0.15), (3, 0.3), (4, 0.7):
        assert np.mean(scores[WARM_UP:] > level) * 10**level == pytest.approx(1, abs=slack)


def test_early_scores_are_not_too_high():
    rng = np.random.default_rng(0)
    scores = np.array([trained(rng.chisquare(3, 200))[1][WARM_UP:] for _ in range(500)])
    assert np.mean(scores > 3) < 1e-3


@pytest.mark.parametrize("values", [[7.0], [0.0], [0, 0, 0, 1], [-3, 5, 9]])
def test_a_few_repeated_values_are_never_unusual_but_a_new_one_is(values):
    state, scores = trained(np.random.default_rng(0).choice(values, 5000))
    assert np.nanmax(scores[200:]) < 3
    assert score(state, max(values) + 10)[0] > 4


def test_the_score_keeps_rising_and_raw_at_is_its_inverse():
    state, _ = trained(np.random.default_rng(0).chisquare(2, 3000))
    raws = np.geomspace(0.5, 1e300, 2000)
    scores = score(state, *raws)
    assert (np.diff(scores) > 0).all()
    assert scores[-1] < 100
    np.testing.assert_allclose(raws_at(state, scores), raws, rtol=1e-9)


@pytest.mark.parametrize("where", [slice(3, 4), slice(2000, 2200), slice(100, None, 100)])
def test_outliers_do_not_drag_it(where):
    raws = np.random.default_rng(0).chisquare(1, 10_000)
    raws[where] = 1e6
    assert score(trained(raws)[0], 30.0)[0] > 4


def test_a_lasting_change_is_accepted():
    raws = np.random.default_rng(0).chisquare(1, 10_000)
    raws[5000:] += 1000
    assert np.mean(trained(raws)[1][7000:] > 4) < 1e-3


def test_resolution_quiets_a_statistic_that_creeps():
    assert np.nanmax(trained(3 - 1 / np.arange(1, 5000), resolution=1.0)[1]) < 1
