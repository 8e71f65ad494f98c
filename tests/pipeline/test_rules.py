from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from streamdetect import InputError, Pipeline
from streamdetect.pipeline.zones import offset_table
from streamdetect.settings import StreamSettings
from tests.samples import START, noise, opened, records, spiked


def up_and_down():
    values = noise(3000)
    values[1000] += 30
    values[2000] -= 60
    return records(values)


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ({}, [1000, 2000]),
        ({"direction": "up"}, [1000]),
        ({"direction": {"cpu": "down"}}, [2000]),
        ({"direction": {"other": "down"}}, [1000, 2000]),
        ({"min_deviation": 45}, [2000]),
        ({"min_deviation": {"cpu": 100}}, []),
    ],
)
def test_direction_and_minimum_deviation(rules, expected):
    result = Pipeline(rules).process(up_and_down())
    assert [alert["seq"] for alert in opened(result.alerts)] == expected
    assert [seq for seq in (1000, 2000) if result.scores["auto"].anomaly[seq]] == expected


def test_sensitivity_moves_the_threshold_by_its_factor():
    values = noise(60_000)
    flagged = [Pipeline({"sensitivity": each}).process(values).scores["auto"].anomaly.sum() for each in ("low", 1, 100)]
    assert flagged[0] <= flagged[1] <= 30
    assert 200 <= flagged[2] <= 2000


def test_an_override_applies_to_matching_keys_and_inherits_the_rest():
    settings = {"key_field": "host", "min_deviation": 45, "overrides": [{"keys": "db[1]-*", "direction": "up"}]}
    pipeline = Pipeline(StreamSettings.read(settings).model_dump(mode="json"))
    rows = [row | {"host": host} for row in up_and_down() for host in ("db[1]-a", "db1-a")]
    assert [(alert["key"], alert["seq"] // 2) for alert in opened(pipeline.process(rows).alerts)] == [("db1-a", 2000)]


def test_a_value_outside_its_range_raises_invalid_and_is_not_learnt():
    rows, without = records(noise(1500)), records(noise(1500))
    for index in (700, 703):
        rows[index]["cpu"], without[index]["cpu"] = -999.0, None
    pipeline = Pipeline({"valid_range": {"cpu": [0, 100]}})
    result = pipeline.process(rows)
    first, last = result.alerts
    assert (first["kind"], first["seq"], last["state"], last["end_seq"]) == ("invalid", 700, "resolved", 703)
    assert first["message"] == "cpu is -999, outside its valid range (0 to 100)"
    assert result.scores["auto"].anomaly[[700, 703]].all()
    assert pipeline.status()["invalid"] == 2
    np.testing.assert_array_equal(result.scores["auto"].score, Pipeline().process(without).scores["auto"].score)


def test_maintenance_neither_alerts_nor_teaches():
    values = spiked(3000, at=[2500], size=15)
    values[1000:1300] += 30 * noise(300, seed=1, mean=0)
    local = [(START + timedelta(minutes=minute + 60)).replace(tzinfo=None).isoformat() for minute in (1000, 1400)]
    settings = {"timezone": "Europe/Paris", "maintenance": [dict(zip(("start", "end"), local, strict=True))]}
    rows = records(values, timed=True)
    assert opened(Pipeline().process(rows).alerts)[0]["seq"] < 1300
    assert [alert["seq"] for alert in opened(Pipeline(settings).process(rows).alerts)] == [2500]


def test_freezing_keeps_a_fault_open_and_unfreezing_accepts_it():
    pipeline = Pipeline()
    pipeline.process(records(noise(2000)))
    pipeline.configure({"frozen": True})
    frozen = pipeline.process(records(noise(3000, seed=1, mean=70)))
    assert frozen.scores["auto"].anomaly[-100:].all()
    assert len(opened(frozen.alerts)) == 1
    pipeline.configure({})
    thawed = pipeline.process(records(noise(3000, seed=2, mean=70)))
    assert not thawed.scores["auto"].anomaly[-100:].any()
    assert thawed.alerts[-1]["state"] == "resolved"


def test_a_running_pipeline_keeps_its_detectors():
    with pytest.raises(InputError, match="detectors"):
        Pipeline().configure({"detectors": [{"type": "mahalanobis"}]})


@pytest.mark.parametrize("name", ["UTC", "Europe/Paris", "Australia/Lord_Howe", "America/Sao_Paulo", "Asia/Kolkata"])
def test_the_offset_table_agrees_with_zoneinfo(name):
    changes, offsets = offset_table(name)
    edges = [edge // 10**6 + step for edge in changes[1:].tolist() for step in (-1, 0)]
    for second in [*np.random.default_rng(0).integers(0, 4 * 10**9, 500).tolist(), *edges]:
        expected = (datetime.fromtimestamp(0, UTC) + timedelta(seconds=second)).astimezone(ZoneInfo(name)).utcoffset()
        assert offsets[changes.searchsorted(second * 10**6, "right") - 1] == expected.total_seconds() * 10**6


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"sensitivty": 2}, "sensitivty: unknown name"),
        ({"timezone": "../../etc/passwd"}, "not a time zone"),
        ({"retention": "soon"}, 'like "10s"'),
        ({"valid_range": {"cpu": [9, 1]}}, "valid_range.cpu"),
        ({"detectors": [{"type": "auto"}, {"type": "auto"}]}, "two are called 'auto'"),
        ({"fields": ["a"], "key_field": "a"}, "twice"),
        ({"maintenance": [{"start": "2026-01-02T00:00", "end": "2026-01-01T00:00"}]}, "after start"),
    ],
)
def test_bad_settings_are_named(settings, named):
    with pytest.raises(InputError, match=named):
        Pipeline(settings)
