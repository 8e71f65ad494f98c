import itertools

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamdetect import InputError, Pipeline
from tests.samples import comparable, fleet, noise, opened, records, spiked

SETTINGS = {
    "key_field": "host",
    "detectors": [{"type": "auto"}, {"type": "mahalanobis", "scope": "sliding", "window": 100}],
    "valid_range": {"mem": [5, None]},
}
RECORDS = fleet(2400, hosts=3)


def run(parts, settings=SETTINGS, **options):
    pipeline = Pipeline(settings, **options)
    results = [pipeline.process(part) for part in parts]
    scores = {name: np.concatenate([each.scores[name].score for each in results]) for name in results[0].scores}
    return scores, [alert for each in results for alert in each.alerts], pipeline.status()


@settings(max_examples=15)
@given(st.lists(st.integers(0, len(RECORDS)), max_size=12))
def test_batch_boundaries_change_nothing(cuts):
    edges = [0, *sorted(cuts), len(RECORDS)]
    whole = run([RECORDS])
    assert {"outlier", "invalid"} <= {alert["kind"] for alert in whole[1]}
    np.testing.assert_equal(run([RECORDS[a:b] for a, b in itertools.pairwise(edges)]), whole)


def test_one_record_a_call_changes_nothing():
    np.testing.assert_equal(run([[record] for record in RECORDS]), run([RECORDS]))


def test_other_keys_change_nothing():
    mine = np.array([record["host"] == "host-1" for record in RECORDS])
    scores, alerts, _ = run([RECORDS])
    alone, own_alerts, _ = run([[record for record in RECORDS if record["host"] == "host-1"]])
    np.testing.assert_equal({name: score[mine] for name, score in scores.items()}, alone)
    said = [(alert["incident"], alert["message"]) for alert in own_alerts]
    assert said
    assert [(alert["incident"], alert["message"]) for alert in alerts if alert["key"] == "host-1"] == said


@pytest.mark.parametrize(
    "convert",
    [
        lambda rows: [dict(reversed(row.items())) for row in rows],
        pd.DataFrame,
        lambda rows: pl.DataFrame(rows, infer_schema_length=None),
        lambda rows: pa.table(pd.DataFrame(rows)),
    ],
    ids=["reordered", "pandas", "polars", "arrow"],
)
def test_the_kind_of_table_changes_nothing(convert):
    np.testing.assert_equal(run([convert(RECORDS)]), run([RECORDS]))


def test_an_array_is_scored_like_records():
    values = spiked()
    np.testing.assert_equal(run([values], {})[0], run([records(values)], {})[0])


def test_snapshots_and_progress_are_all_of_the_state():
    first, second = Pipeline(SETTINGS), Pipeline(SETTINGS)
    first.process(RECORDS[:1500])
    second.resume(first.progress())
    second.snapshots.load_from({key: first.snapshots.get(key) for key in first.snapshots.in_memory})
    expected, result = first.process(RECORDS[1500:]), second.process(RECORDS[1500:])
    np.testing.assert_array_equal(result.scores["auto"].score, expected.scores["auto"].score)
    assert comparable(result.alerts) == comparable(expected.alerts)
    assert second.status() == first.status()


def test_scoring_only_changes_nothing():
    plain, probed = Pipeline(), Pipeline()
    for pipeline in (plain, probed):
        pipeline.process(records(noise(800)))
    trial = probed.score([{"cpu": 50.0}, {"cpu": 500.0, "new": 1}])
    assert trial.scores["auto"].anomaly.tolist() == [False, True]
    later = records(noise(200, seed=1))
    np.testing.assert_array_equal(probed.process(later).scores["auto"].score, plain.process(later).scores["auto"].score)
    assert probed.status() == plain.status()


def test_keys_past_the_limit_are_counted_and_known_keys_carry_on():
    first_two = list(dict.fromkeys(record["host"] for record in RECORDS))[:2]
    known = np.array([record["host"] in first_two for record in RECORDS])
    scores, _, status = run([RECORDS], max_keys=2)
    assert (status["keys"], status["unscored"]) == (2, (~known).sum())
    assert np.isnan(scores["auto"][~known]).all()
    np.testing.assert_array_equal(scores["auto"][known], run([RECORDS])[0]["auto"][known])


def test_the_parts_of_a_key_cannot_run_together():
    pipeline = Pipeline({"key_field": ["a", "b"]})
    pipeline.process([{"a": "x/y", "b": "z", "v": 1}, {"a": "x", "b": "y/z", "v": 1}, {"a": "x", "b": "z", "v": 1}])
    assert set(pipeline.snapshots.in_memory) == {"x\\/y/z", "x/y\\/z", "x/z"}


def test_missing_late_and_unreadable_values_are_counted():
    rows = records(noise(10), timed=True)
    rows[3]["cpu"], rows[4]["cpu"], rows[5]["cpu"] = None, "broken", float("inf")
    rows[7]["ts"], rows[8]["ts"] = rows[0]["ts"], rows[6]["ts"]
    pipeline = Pipeline()
    [warning] = pipeline.process(rows).warnings
    assert "record 4" in warning
    assert "'broken'" in warning
    status = pipeline.status()
    assert (status["records"], status["missing"], status["late"], status["unreadable"]) == (10, {"cpu": 3}, 2, 1)
    assert status["warm_up_left"] > 0


def test_an_alert_explains_itself():
    rows = records(spiked(), timed=True, region="eu")
    for row, other in zip(rows, noise(len(rows), seed=1), strict=True):
        row["mem"] = other
    first, last = Pipeline(stream="web").process(rows).alerts
    assert (first["state"], first["kind"], first["seq"], first["start_seq"]) == ("open", "outlier", 1000, 1000)
    assert (first["stream"], first["time"], first["labels"]) == ("web", "2026-01-01T16:40:00Z", {"region": "eu"})
    field = first["fields"][0]
    assert (field["name"], field["value"]) == ("cpu", rows[1000]["cpu"])
    assert field["low"] < field["expected"] < field["high"] < field["value"]
    assert field["share"] > 0.8
    assert first["message"].startswith(f"cpu is {field['value']:.3g}, expected {field['low']:.3g} to ")
    assert (last["state"], last["incident"]) == ("resolved", first["incident"])
    assert 1000 <= last["end_seq"] < last["seq"]


def test_too_much_state_is_refused_before_it_is_allocated():
    pipeline = Pipeline({"detectors": [{"type": "mahalanobis", "scope": "sliding", "window": 1_000_000}]})
    with pytest.raises(InputError, match="MiB a key"):
        pipeline.process(np.ones((2, 500)))
    assert pipeline.status()["records"] == 0
    assert not opened(pipeline.process(np.ones(2)).alerts)
