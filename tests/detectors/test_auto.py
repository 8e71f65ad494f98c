"""What the default detector finds, and what it keeps quiet about, through the pipeline on its defaults."""

import numpy as np
import pytest
from scipy.signal import lfilter

from benchmarks.suites import MEASURES, outcomes, skab_false_alarms
from streamdetect import Pipeline
from streamdetect.records.files.reader import open_records
from tests.samples import opened

MONDAY = np.datetime64("2026-01-05T00:00:00", "us")
NOISES = {
    "gaussian": lambda rng, shape: rng.normal(50, 2, shape),
    "student": lambda rng, shape: rng.standard_t(3, shape),
    "lognormal": lambda rng, shape: rng.lognormal(0, 1, shape),
    "autocorrelated": lambda rng, shape: lfilter([1], [1, -0.9], rng.normal(size=shape), axis=0),
    "poisson": lambda rng, shape: rng.poisson(3, shape).astype(float),
    "sparse": lambda rng, shape: rng.poisson(0.1, shape).astype(float),
}


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


def run(values, seconds=None, **settings):
    """`seconds` is the step between records, or each one's time."""
    if seconds is not None:
        seconds = np.arange(len(values)) * seconds if np.isscalar(seconds) else seconds
        values = {"time": MONDAY + np.asarray(seconds).astype("timedelta64[s]"), "value": values}
    return Pipeline(settings).process(values, bands=True)


def since(result, seq):
    return [alert for alert in result.alerts if alert["seq"] >= seq]


def change_starts(result):
    return [alert["start_seq"] for alert in result.alerts if alert["kind"] == "change" and alert["state"] != "resolved"]


@pytest.mark.parametrize("fields", [1, 20])
@pytest.mark.parametrize("noise", NOISES)
def test_stationary_noise_is_quiet_and_scores_as_the_scale_says(noise, fields):
    results = [run(NOISES[noise](np.random.default_rng(seed), (62_000, fields))) for seed in range(3)]
    assert sum(len(opened(since(result, 2_000))) for result in results) <= 3 * 60_000 / 20_000
    assert 0.4e-3 < np.mean([result.scores["auto"].score[20_000:] > 3 for result in results]) < 2.5e-3


@pytest.mark.parametrize("fields", [1, 20])
@pytest.mark.parametrize("every", [150, 1_000])
def test_an_eight_sigma_spike_is_always_flagged(rng, fields, every):
    values = rng.normal(size=(30_000, fields))
    rows = np.arange(300, len(values), every)
    values[rows, rng.integers(fields, size=len(rows))] = rng.choice([-8, 8], len(rows))
    result = run(values)
    assert result.scores["auto"].anomaly[rows].all()
    assert every < 1_000 or set(rows[:8]) <= {alert["seq"] for alert in opened(result.alerts)}


@pytest.mark.parametrize(("step", "within"), [(1.5, 30), (-3, 8), (8, 1), (-1e9, 0)])
def test_a_level_shift_is_one_incident_that_ends_as_a_change(rng, step, within):
    values = rng.normal(size=6_000)
    values[2_000:] += step
    alerts = run(values).alerts
    assert len(opened(alerts)) == 1
    assert (alerts[-1]["state"], alerts[-1]["kind"]) == ("resolved", "change")
    assert abs(alerts[-1]["start_seq"] - 2_000) <= within
    assert alerts[-1]["seq"] < 2_400


def test_shifts_that_come_now_and_then_are_each_reported(rng):
    values = rng.normal(size=24_000) + 6 * (np.arange(24_000) // 2_000 % 2)
    np.testing.assert_allclose(change_starts(run(values)), np.arange(2_000, 24_000, 2_000), atol=2)


@pytest.mark.parametrize("factor", [3, 1 / 3])
def test_a_change_of_variance_is_found_in_both_directions(rng, factor):
    values = rng.normal(size=5_000)
    values[2_000:] *= factor
    result = run(values)
    np.testing.assert_allclose(change_starts(result), [2_000], atol=30)
    assert not opened(since(result, 2_500))


@pytest.mark.parametrize("slope", [0.03, -0.03])
def test_a_change_of_trend_is_found(rng, slope):
    values = rng.normal(size=3_000) + slope * (np.arange(3_000) - 2_000).clip(0)
    assert abs(change_starts(run(values))[0] - 2_000) < 100


def test_a_change_is_reported_during_warm_up(rng):
    result = run(rng.normal(size=45) + 8 * (np.arange(45) >= 20))
    assert np.isnan(result.scores["auto"].score).all()
    assert change_starts(result) == [20]


@pytest.mark.parametrize(("seconds", "days"), [(60, 8), (300, 10), (3_600, 30)])
def test_a_value_that_is_wrong_for_the_hour(rng, seconds, days):
    day = 86_400 // seconds
    values = 50 + 20 * np.sin(np.arange(day * (days + 1)) * 2 * np.pi / day) + rng.normal(size=day * (days + 1))
    night = day * days + 3 * day // 4
    values[night : night + 3] += 25
    [alert] = opened(since(run(values, seconds), day * days // 2))
    assert alert["seq"] == night
    assert alert["fields"][0]["expected"] == pytest.approx(30, abs=3)


def test_a_value_that_is_wrong_for_the_weekday(rng):
    hours = np.arange(24 * 7 * 7)
    values = 50 + (10 + 20 * (hours // 24 % 7 < 5)) * (1 + np.sin(hours * 2 * np.pi / 24)) + rng.normal(size=len(hours))
    saturday = 24 * (7 * 6 + 5) + 5
    values[saturday : saturday + 3] = values[saturday - 24 : saturday - 21]
    assert [alert["seq"] for alert in opened(since(run(values, 3_600), 24 * 7 * 4))] == [saturday]


def test_patterns_follow_the_local_clock_across_daylight_saving(rng):
    seconds = np.arange(0, 100 * 86_400, 900)
    summer = MONDAY + seconds.astype("timedelta64[s]") >= np.datetime64("2026-03-29T01:00")
    hour = (seconds // 3_600 + 1 + summer) % 24
    values = 20 + 40 * ((hour >= 9) & (hour < 17)) + rng.normal(size=len(seconds))
    spring = int(summer.argmax())
    table = {"time": MONDAY.astype("datetime64[s]").astype(int) + seconds, "value": values}
    assert not opened(since(run(table, timezone="Europe/Paris"), spring))
    assert opened(since(run(table), spring))


@pytest.mark.parametrize("fields", [2, 30])
def test_broken_correlation_names_the_pair(rng, fields):
    values = rng.normal(size=(3_000, fields))
    values[:, 1] = values[:, 0] + 0.15 * rng.normal(size=3_000)
    values[2_500, :2] = 1.5, -1.5
    [alert] = opened(run(values).alerts)
    assert alert["seq"] == 2_500
    assert {field["name"] for field in alert["fields"]} <= {"column_1", "column_2"}


@pytest.mark.parametrize("period", [37, 100])
def test_an_unusual_shape_within_the_usual_range(rng, period):
    wave = 10 * np.sin(np.arange(4_000) * 2 * np.pi / period)
    wave[3_000:3_080] = wave[3_000]
    result = run(wave + 0.5 * rng.normal(size=4_000))
    assert 3_000 <= opened(since(result, 1_000))[0]["seq"] < 3_080
    assert not opened(since(result, 3_250))


def test_a_stuck_sensor_is_one_incident_but_a_field_that_is_often_flat_is_none(rng):
    [alert] = opened(run(np.r_[rng.normal(size=1_000), np.full(5_000, 0.3)]).alerts)
    assert (alert["kind"], alert["start_seq"]) == ("stuck", 1_000)
    meter = rng.normal(20, 2, 20_000) * np.repeat(rng.random(400) < 0.3, 50)
    assert not opened(run(np.r_[np.zeros(100), meter, np.zeros(1_000)]).alerts, "stuck")


def test_a_huge_spike_does_not_hide_the_next(rng):
    values = rng.normal(size=2_000)
    values[[1_000, 1_060]] = 1e12, 8
    assert [alert["seq"] for alert in opened(run(values).alerts)] == [1_000, 1_060]


def test_a_counter_is_judged_by_its_rate_and_may_restart(rng):
    totals = np.cumsum(rng.poisson(100, 6_000) * np.where(np.arange(6_000) < 5_000, 1.0, 3.0))
    for restart in (1_500, 3_200):
        totals[restart:] -= totals[restart - 1]
    assert [alert["seq"] for alert in opened(run(totals, 60).alerts)] == [5_000]


def test_a_spike_in_a_zero_inflated_field(rng):
    values = rng.poisson(5, 4_000) * (rng.random(4_000) < 0.2) * 1.0
    values[3_000] = 80
    assert [alert["seq"] for alert in opened(since(run(values), 1_000))] == [3_000]


def test_a_constant_that_moves_a_little_can_be_muted():
    def last(value, **settings):
        return run(np.array([[5, 10, 2]] * 1_000 + [[5, 10, value]]), **settings).scores["auto"].anomaly[-1]

    assert (last(3), last(3, min_deviation=2), last(300, min_deviation=2)) == (True, False, True)


@pytest.mark.parametrize("memory", [0, 0.8])
def test_a_fault_on_a_frozen_stream_is_one_incident_for_ever(rng, memory):
    values = lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=15_000))
    values[5_000:] += 6
    result = run(values, freeze_after=3_000)
    assert result.scores["auto"].anomaly[5_030:].all()
    assert [alert["state"] for alert in result.alerts if alert["state"] != "updated"] == ["open"]


def test_sparse_and_irregular_times_end_the_warm_up_when_promised(rng):
    times = MONDAY + np.cumsum(rng.exponential(5 * 86_400, 200)).astype("timedelta64[s]")
    pipeline, values = Pipeline(), rng.normal(size=200)
    pipeline.process({"time": times[:10], "value": values[:10]})
    left = pipeline.status()["warm_up_left"]
    result = pipeline.process({"time": times[10:], "value": values[10:]})
    assert np.isnan(result.scores["auto"].score).tolist() == [True] * left + [False] * (190 - left)
    assert not result.alerts


def test_one_fields_alerts_lie_outside_their_band(rng):
    values = lfilter([1], [1, -0.5], rng.normal(size=20_000))
    for start in range(1_000, 20_000, 1_500):
        values[start : start + rng.choice([1, 5, 30])] += rng.choice([-1, 1]) * rng.uniform(3, 10)
    result = run(values)
    bands = result.bands["auto"][:, 0]
    outside = (values < bands["low"]) | (values > bands["high"])
    assert result.scores["auto"].anomaly[outside].all()
    assert len(alerts := opened(result.alerts, "outlier")) > 5
    assert all(outside[alert["seq"]] for alert in alerts)


def test_a_key_of_one_field_takes_at_most_nine_kilobytes():
    assert Pipeline().snapshots.key_bytes(1) <= 9_000


def test_the_household_opens_few_incidents_and_the_august_holiday_is_among_them(data_dir):
    pipeline, alerts, times = Pipeline(), [], []
    with open_records(str(data_dir / "household/household_power_consumption.txt.gz"), pipeline.settings) as records:
        for batch, _ in records:
            alerts += pipeline.process(batch).alerts
            times.append(batch.times)
    assert len(opened(alerts)) <= 400
    starts = np.concatenate(times)[[alert["start_seq"] for alert in alerts if alert["kind"] == "change"]]
    for day in ("2008-08-06", "2008-08-31"):
        assert np.abs(starts.view("datetime64[us]") - np.datetime64(day)).min() <= np.timedelta64(2, "D")


@pytest.mark.parametrize(("suite", "least"), [("nab", 70), ("tcpd", 0.75), ("skab", 0.77), ("tabular", 0.6)])
def test_quality_on_labelled_data_does_not_fall_back(data_dir, suite, least):
    """These are guards against regression. The targets are in `benchmarks/quality.py`."""
    found = list(outcomes(data_dir / "labelled" / suite))
    assert MEASURES[suite](found) >= least
    assert suite != "skab" or skab_false_alarms(found) < 0.17
