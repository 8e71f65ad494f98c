"""Raw events in buckets, separate sensors in vectors, and machines that stop."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from streamdetect import Pipeline
from streamdetect.synthetic import fleets, generate
from tests.samples import as_array, comparable, opened
from tests.servers import Server

FLEET = {"key_field": "host", "interval": "1m"}
PLANT = {
    "key_field": "machine",
    "align": {"sensor_field": "sensor"},
    "active_when": {"field": "rpm", "above": 500, "settle": "20m"},
}
START = np.datetime64("2026-01-05T00:00:00", "us")


def at(seconds):
    return START + (np.asarray(seconds) * 1e6).astype("timedelta64[us]")


def healthy_alerts(settings, seconds, rate):
    rng, pipeline, step = np.random.default_rng(0), Pipeline(settings), 1_500_000 // rate
    parts = (fleets.request_events(rng, begin, step, rng.poisson(step * rate)) for begin in range(0, seconds, step))
    return [alert for part in parts for alert in pipeline.process(part.columns).alerts]


def test_forty_healthy_hosts_open_at_most_one_incident_in_an_hour_of_raw_events():
    assert len(opened(healthy_alerts({"key_field": "host"}, 3_600, 5_000))) <= 1


def test_forty_healthy_hosts_open_at_most_one_incident_a_day_in_buckets():
    assert len(opened(healthy_alerts(FLEET, 86_400, 250))) <= 1


def test_a_doubled_p99_and_halved_traffic_alert_within_three_minutes():
    stream = generate("requests", 6_000_000)
    times = stream.columns["time"]
    alerts = [
        alert for alert in opened(Pipeline(FLEET).process(stream.columns).alerts) if alert["seq"] > stream.changes[0]
    ]
    assert {alert["key"]: alert["fields"][0]["name"] for alert in alerts} == {
        fleets.SLOW_HOST: "latency_ms.p99",
        fleets.STARVED_HOST: "count",
    }
    for alert in alerts:
        assert alert["key"] in alert["message"]
        assert times[alert["seq"]] - times[stream.changes[0]] <= np.timedelta64(3, "m")


def test_a_plant_is_quiet_through_its_stops_but_a_dropout_and_a_parted_pair_alert():
    stream = generate("plant", 2_000_000)
    times = stream.columns["time"]
    alerts = opened(Pipeline(PLANT).process(stream.columns).alerts)
    dropout, parting = (alert for alert in alerts if times[alert["seq"]] > START + np.timedelta64(7, "D"))
    assert (dropout["kind"], dropout["fields"][0]["name"]) == ("silence", fleets.DROPPED_SENSOR)
    assert {field["name"] for field in parting["fields"][:2]} <= set(fleets.PARTED_SENSORS)
    delays = times[[dropout["seq"], parting["seq"]]] - times[stream.changes]
    assert (delays > np.timedelta64(0)).all()
    assert (delays < np.timedelta64(30, "m")).all()


def test_the_measures_are_those_of_pandas():
    rng = np.random.default_rng(0)
    seconds = np.sort(rng.uniform(0, 600, 50_000))
    frame = pd.DataFrame({"time": at(seconds), "ms": rng.lognormal(3, 1, len(seconds)), "sent": 7 * seconds})
    columns = Pipeline({"interval": "1m"}).process(frame).buckets.columns()
    buckets = pd.DataFrame(columns | {"key": None}).set_index("time")
    # The first bucket may have been joined part of the way through, and the last is still open.
    grouped = frame.set_index("time")["ms"].resample("1min")
    assert buckets.index.tolist() == grouped.count().index[1:-1].tolist()
    np.testing.assert_array_equal(buckets["count"], grouped.count()[1:-1])
    np.testing.assert_allclose(buckets["ms.mean"], grouped.mean()[1:-1])
    np.testing.assert_allclose(buckets["ms.median"], grouped.median()[1:-1], rtol=0.02)
    np.testing.assert_allclose(buckets["ms.p99"], grouped.quantile(0.99)[1:-1], rtol=0.04)
    np.testing.assert_allclose(buckets["sent.rate"], 7, rtol=1e-4)


def test_an_empty_bucket_is_zero_traffic_and_a_late_record_counts_within_the_grace():
    seconds = [*range(0, 120, 20), 125, 110, 170, 115, 300, 400]
    pipeline = Pipeline({"interval": "1m"})
    buckets = pipeline.process({"time": at(seconds), "ms": np.ones(len(seconds))}).buckets.columns()
    assert buckets["count"].tolist() == [4, 2, 0, 0, 1]
    assert pipeline.status()["late"] == 1


def scenario(name):
    settings, rows = {"requests": (FLEET, 120_000), "plant": (PLANT, 150_000)}[name]
    return settings, pd.DataFrame(generate(name, rows).columns)


@pytest.mark.parametrize("name", ["requests", "plant"])
def test_batch_boundaries_change_nothing(name):
    settings, frame = scenario(name)
    whole, pipeline = Pipeline(settings).process(frame), Pipeline(settings)
    cuts = np.unique([*range(20), *np.random.default_rng(0).integers(len(frame), size=60), len(frame)])
    parts = [pipeline.process(frame[begin:end]) for begin, end in pairwise(cuts)]
    assert np.isfinite(whole.scores["auto"].score).sum() > 100
    np.testing.assert_array_equal(np.concatenate([p.scores["auto"].score for p in parts]), whole.scores["auto"].score)
    assert [alert for part in parts for alert in part.alerts] == whole.alerts


@pytest.mark.parametrize("name", ["requests", "plant"])
def test_a_crash_and_a_restart_change_nothing(name, tmp_path):
    settings, frame = scenario(name)
    whole, scores = Pipeline(settings, stream="s").process(frame), []
    with Server(tmp_path) as server:
        server.client.configure("s", settings)
        for part, end in zip(np.array_split(frame.index, 3), (server.kill, server.stop, None), strict=True):
            scores += server.client.post("s", frame.loc[part], backfill=True, scores=True)["scores"]["auto"]["score"]
            if end:
                end()
                server.start()
        assert comparable(server.client.alerts("s")) == comparable(whole.alerts)
        chart = server.http.get("/v1/streams/s/chart", params={"key": frame.iloc[0, 1], "all": True}).json()
    np.testing.assert_array_equal(as_array(scores), whole.scores["auto"].score)
    own = whole.buckets.records.texts["key"]
    assert chart["records"] == (own.codes == own.labels.index(frame.iloc[0, 1])).sum()


def test_a_schedule_pauses_learning_and_alerts():
    minutes = np.arange(10 * 1_440)
    at_work = (minutes % 1_440 >= 8 * 60) & (minutes % 1_440 < 18 * 60) & (minutes // 1_440 % 7 < 5)
    rng = np.random.default_rng(0)
    values = np.where(at_work, 70, rng.choice([0, 500], len(minutes))) + rng.normal(size=len(minutes))
    values[spike := 9 * 1_440 + 12 * 60] = 90
    pipeline = Pipeline({"active_when": {"schedule": ["mon-fri 08:00-18:00"]}})
    result = pipeline.process({"time": at(60 * minutes), "heat": values})
    assert [alert["seq"] for alert in opened(result.alerts)] == [spike]
    assert np.isnan(result.scores["auto"].score[~at_work]).all()
    assert pipeline.status()["paused"] == (~at_work).sum()


def test_keys_that_come_and_go_are_retired_with_their_incidents():
    minutes = np.arange(20_000)
    values = np.random.default_rng(0).normal(size=len(minutes))
    values[199] = 50
    pipeline = Pipeline({"key_field": "pod", "retire_after": "2h"})
    alerts = pipeline.process({"time": at(60 * minutes), "pod": (minutes // 200).astype(str), "cpu": values}).alerts
    assert [(alert["key"], alert["state"]) for alert in alerts[:2]] == [("0", "open"), ("0", "resolved")]
    assert "retired" in alerts[1]["message"]
    assert pipeline.status()["keys"] <= 3
    assert pipeline.status()["retired"] >= 97
    assert len(pipeline.models.keys.names) <= 4


@pytest.mark.parametrize("settings", [{}, {"interval": "1m"}])
def test_an_alert_is_backfill_if_the_record_that_raised_it_is(settings):
    minutes = np.arange(2_000)
    values = np.where(minutes % 200 == 197, 50.0, 0.0)
    pipeline = Pipeline({"key_field": "pod", "retire_after": "2h", "valid_range": {"cpu": [0, 1]}} | settings)
    table = {"time": at(60 * minutes), "pod": (minutes // 200).astype(str), "cpu": values}
    alerts = pipeline.process(table, live=minutes >= 1_000).alerts
    assert {alert["backfill"] for alert in alerts if "retired" in alert["message"]} == {True, False}
    assert [alert["backfill"] for alert in alerts] == [alert["seq"] < 1_000 for alert in alerts]
