"""What every detector promises, checked on every type, scope and mode."""

from itertools import pairwise
from typing import get_args

import numpy as np
import pytest

from streamdetect.settings.detectors import AnyDetectorOptions
from tests.detectors.harness import Harness, correlated, run, scales
from tests.detectors.variants import RIVER, VARIANTS

DRIFT = {"river-ADWIN", "river-KSWIN", "river-PageHinkley"}  # they answer yes or no, and only to a lasting change
ONE_RECORD = [name for name in VARIANTS if name not in DRIFT]
BANDED = [name for name in VARIANTS if name.startswith(("auto", "mahalanobis", "grubbs", "robust_z"))]
COMPILED = [name for name in VARIANTS if not name.startswith("river")]


def over(names):
    return pytest.mark.parametrize("options", [VARIANTS[name] for name in names], ids=list(names))


def eventful(count=700, seed=0):
    """Missing values, empty records, a field that joins late, a spike, a flat stretch and a level shift."""
    rng = np.random.default_rng(seed)
    values = correlated(count, 3, seed)
    values[450:, 0] += 4
    values[380, 1] = 1e12
    values[520:560, 1] = 200.0
    values[rng.random(values.shape) < 0.05] = np.nan
    values[rng.random(count) < 0.02] = np.nan
    values[:90, 2] = np.nan
    return values, rng.integers(3, size=count)


def comparable(output, rows=slice(None), fields=slice(None)):
    """All that the contract fixes: kinds, starts and shares count only for anomalies."""
    anomaly, bands = output.anomaly[rows], output.bands[rows][:, fields]
    return {
        "raw": output.raw[rows],
        "score": output.score[rows],
        "anomaly": anomaly,
        "kind": output.kind[rows][anomaly],
        "start": output.start[rows][anomaly],
        "share": bands["share"][anomaly],
        **{name: bands[name] for name in ("expected", "low", "high")},
    }


def assert_same(actual, expected):
    for name in expected:
        np.testing.assert_array_equal(actual[name], expected[name], err_msg=name)


def incidents(anomaly):
    return int((np.diff(np.flatnonzero(anomaly), prepend=-100) > 30).sum())


def test_every_type_is_covered():
    types = {options.model_fields["type"].default for options in get_args(get_args(AnyDetectorOptions)[0])}
    assert {options["type"] for options in VARIANTS.values()} == types
    assert set(RIVER) == set(get_args(get_args(get_args(AnyDetectorOptions)[0])[-1].model_fields["model"].annotation))


@over(VARIANTS)
def test_batches_and_restores_change_nothing(options):
    values, categories = eventful()
    whole = run(options, values, categories=categories)
    rng = np.random.default_rng(1)
    # Every cut through the warm-up, then some at random. At most of them a new detector takes over, in another slot.
    cuts = np.unique([*range(45), *rng.integers(45, len(values), 40), len(values)])
    harness, slot = Harness(options), 0
    for begin, end in pairwise(cuts):
        output = harness.feed(values[begin:end], slots=slot, categories=categories[begin:end])
        assert_same(comparable(output), comparable(whole, slice(begin, end)))
        if rng.random() < 0.7:
            saved, signature = harness.detector.state.save(slot), harness.detector.state.signature()
            harness, slot = Harness(options), (slot + 1) % 8
            harness.seq = harness.counts[slot] = end
            harness.detector.state.resize(8, 3)
            harness.detector.state.load(slot, saved, 3)
            assert harness.detector.state.signature() == signature


@over(VARIANTS)
def test_other_keys_change_nothing(options):
    values, categories = eventful()
    alone = comparable(run(options, values, categories=categories))
    own = np.sort(np.random.default_rng(2).choice(1000, len(values), replace=False))
    mixed, slots, all_categories = 50 * eventful(1000, seed=3)[0], np.arange(1000) % 2 * 2, np.full(1000, 7)
    mixed[own], slots[own], all_categories[own] = values, 1, categories
    alone["start"] = own[alone["start"]]
    assert_same(comparable(run(options, mixed, slots=slots, categories=all_categories), own), alone)


@over(VARIANTS)
def test_width_changes_nothing_and_a_cleared_slot_is_new(options):
    values, _ = eventful()
    values[:300, 2] = np.nan
    harness = Harness(options)
    narrow = harness.feed(values[:300, :2])
    saved = harness.detector.state.save(0)
    widened = harness.feed(values[300:])
    harness.detector.state.load(0, saved, 2)
    harness.seq = harness.counts[0] = 300
    assert_same(comparable(harness.feed(values[300:])), comparable(widened))

    harness.detector.state.clear(0)
    harness.seq = harness.counts[0] = 0
    wide = harness.feed(np.pad(values, ((0, 0), (0, 6)), constant_values=np.nan))
    assert_same(comparable(wide, slice(300), slice(2)), comparable(narrow))
    assert_same(comparable(wide, slice(300, None), slice(3)), comparable(widened))


@over(VARIANTS)
@pytest.mark.parametrize("fields", [1, 3, 20])
def test_warm_up_is_nan_and_ends_when_promised(options, fields):
    values = correlated(200, fields)
    harness = Harness(options)
    for index, record in enumerate(values):
        left = harness.detector.warm_up_left(0) if index else 1
        output = harness.feed([record])
        assert np.isnan(output.score[0]) == np.isnan(output.raw[0]) == (left > 0)
        if index == 1:
            promised = left + 1
        if left == 0:
            break
    assert index == promised


@over(ONE_RECORD)
@pytest.mark.parametrize("fields", [1, 4])
@pytest.mark.parametrize("glitch", [3, 950])
def test_a_planted_anomaly_is_found_and_blamed_even_after_a_huge_spike(options, fields, glitch):
    values = correlated(1070, fields, seed=5)
    values[glitch, 0] = 1e12
    values[1060, -1] += 12 * scales(fields)[-1]
    output = run(options, values)
    assert glitch < 100 or output.anomaly[glitch : glitch + 5].any()
    first = 1060 + output.anomaly[1060:].argmax()
    assert output.anomaly[first]
    assert abs(output.start[first] - 1060) <= 3
    band = output.bands[first]
    assert np.nanargmax(band["share"]) == fields - 1
    assert abs(band["expected"][-1] - 100 * fields) < 5 * scales(fields)[-1]


@over(COMPILED)
def test_noise_scores_as_the_scale_says(options):
    output = run(options, correlated(60_000, 3))
    assert 2e-4 < np.mean(output.score > 3) < 2.5e-3
    assert output.anomaly.mean() < 5e-4


@over(VARIANTS)
def test_a_quiet_stream_is_quiet_and_its_state_stops_growing(options):
    harness = Harness(options)
    outputs, sizes = [], []
    for part in np.split(correlated(1500, 2), 3):
        outputs.append(harness.feed(part).anomaly)
        sizes.append(len(harness.detector.state.save(0)))
    assert incidents(np.concatenate(outputs)) <= 1
    assert sizes[2] <= 1.02 * sizes[1]
    assert sizes[2] <= harness.detector.state.key_bytes(2)


STEPS = np.arange(1200.0)
NOISE = correlated(1200, 1)[:, 0]
DEGENERATE = {
    "zeros": 0 * STEPS,
    "ramp": STEPS,
    "alternating": (-1) ** STEPS,
    "first two identical": np.r_[NOISE[0], NOISE],
    "identical fields": np.c_[NOISE, NOISE],
    "a constant field": np.c_[NOISE, 0 * STEPS + 0.1],
    "tiny": NOISE * 1e-18,
    "far from zero": NOISE + 1e10,
}


@over(ONE_RECORD)
@pytest.mark.parametrize("case", DEGENERATE)
def test_degenerate_streams_are_scored_and_quiet(options, case):
    output = run(options, DEGENERATE[case])
    assert np.isfinite(output.score[200:]).all()
    assert np.isfinite(output.raw[200:]).all()
    assert incidents(output.anomaly) <= 1
    assert output.anomaly.sum() <= 30


@over(ONE_RECORD)
def test_the_largest_numbers_get_finite_scores(options):
    values = correlated(700, 2)
    values[300] = 1.7e308, -1.7e308
    values[400:440, 0] = 1.7e308 * (-1) ** np.arange(40)
    output = run(options, values)
    assert np.isfinite(output.score[200:]).all()
    assert np.isfinite(output.raw[200:]).all()
    assert output.anomaly[300:305].any()


@over(ONE_RECORD)
def test_a_constant_that_moves_is_flagged_and_ranks_by_size(options):
    small, large = (run(options, [[5, 10, 2]] * 1000 + [[5, 10, last]]) for last in (3, 300))
    assert np.isfinite([small.score[-1], large.score[-1]]).all()
    assert large.score[-1] > small.score[-1]
    assert large.anomaly[-1]
    assert large.bands["expected"][-1, 2] == pytest.approx(2)


@over(ONE_RECORD)
def test_the_fields_that_are_present_are_scored(options):
    values = correlated(1510, 3)
    values[np.random.default_rng(1).random(values.shape) < 0.1] = np.nan
    values[900:1000, 0] = np.nan
    values[1500] = np.nan, 200, 300 + 15 * scales(3)[2]
    output = run(options, values)
    scored = ~np.isnan(values).all(axis=1)
    assert np.isfinite(output.score[250:][scored[250:]]).all()
    assert incidents(output.anomaly[:1500]) <= 2
    assert output.anomaly[1500:].any()


@over(ONE_RECORD)
def test_a_field_that_joins_late_is_watched(options):
    values = correlated(1910, 3)
    values[:1000, 2] = np.nan
    values[1900, 2] += 15 * scales(3)[2]
    output = run(options, values)
    assert incidents(output.anomaly[:1900]) <= 2
    assert output.anomaly[1900:].any()


@over(ONE_RECORD)
def test_a_frozen_detector_never_accepts_a_fault(options):
    values = correlated(1600 if options["type"] == "river" else 11_000, 2)
    values[1000:, 1] += 15 * scales(2)[1]
    output = run(options, values, learn=np.arange(len(values)) < 900)
    assert output.anomaly[1010:].all()


@over(BANDED)
def test_one_field_is_an_outlier_exactly_when_outside_its_band(options):
    values = correlated(6000, 1)
    values[3000::100] += np.linspace(-12, 12, 30)[:, None] * scales(1)
    output = run(options, values)
    point = ~np.isnan(output.score) & ~(output.anomaly & ((output.kind != 0) | (output.start != np.arange(6000))))
    outside = ((values < output.bands["low"]) | (values > output.bands["high"]))[:, 0]
    assert outside.sum() > 5
    np.testing.assert_array_equal(output.anomaly[point], outside[point])


@over(sorted(DRIFT))
def test_a_drift_detector_reports_a_shift_with_its_start_and_field(options):
    values = correlated(520, 2)
    values[400:, 1] += 3 * scales(2)[1]
    output = run(options, values)
    first = output.anomaly.argmax()
    assert 400 <= first < 480
    assert (output.kind[first], output.bands["share"][first].argmax()) == (1, 1)
    assert abs(output.start[first] - 400) <= 3
