"""Each detector on its defaults, as users meet it: in a pipeline, through `scan` and over HTTP."""

import json
import tracemalloc

import numpy as np
import pytest

from streamdetect import InputError, Pipeline
from streamdetect.detectors.needs import unmet_need
from streamdetect.household import SLICE
from streamdetect.records.files.reader import open_records
from streamdetect.settings import StreamSettings
from tests.detectors.harness import correlated
from tests.servers import Server, run_cli

COMPILED = [
    *({"type": kind} for kind in ("mixture", "smartsifter", "changefinder")),
    {"type": "changefinder", "learner": "sdar", "name": "sdar"},
    *({"type": kind} for kind in ("mahalanobis", "lof", "distance", "grubbs", "robust_z")),
    *({"type": kind, "window": 1000, "name": f"recent-{kind}"} for kind in ("mahalanobis", "grubbs", "robust_z")),
]
EVERY = [*COMPILED, {"type": "river"}]


def label(options):
    return options.get("name", options["type"])


def opened(alerts):
    return [alert for alert in alerts if alert["state"] == "open"]


def spiked():
    values = correlated(900, 2)
    values[800, 1] += 30
    return [{"cpu": cpu, "mem": mem, "role": "web"} for cpu, mem in values.tolist()]


def test_scan_and_the_service_give_the_same_alerts(server, stream, tmp_path):
    (tmp_path / "settings.json").write_text(json.dumps({"detectors": EVERY}))
    (tmp_path / "records.json").write_text(json.dumps(spiked()))
    scan = run_cli("scan", tmp_path / "records.json", "--settings", tmp_path / "settings.json", "--json")
    assert scan.returncode == 0, scan.stderr
    server.http.put(f"/v1/streams/{stream}", json={"detectors": EVERY}).raise_for_status()
    posted = server.http.post(f"/v1/streams/{stream}/records", json=spiked()).json()["alerts"]

    def gist(alerts):
        return [(alert["detector"], alert["seq"], alert["score"], alert["fields"]) for alert in opened(alerts)]

    assert gist(map(json.loads, scan.stdout.splitlines())) == gist(posted)
    found = [(alert["detector"], alert["start_seq"], alert["fields"][0]["name"]) for alert in opened(posted)]
    assert sorted(found) == sorted((label(options), 800, "mem") for options in EVERY)


def test_the_service_rebuilds_rivers_models_when_rivers_version_differs(tmp_path, monkeypatch):
    settings, records = {"detectors": [{"type": "river", "params": {"height": 4}}]}, spiked()
    with Server(tmp_path) as server:
        server.http.put("/v1/streams/s", json=settings).raise_for_status()
        server.http.post("/v1/streams/s/records", json=records[:400]).raise_for_status()
        server.stop()
        (tmp_path / "sitecustomize.py").write_text("import river\nriver.__version__ = '99.0'\n")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
        server.start()
        scores = server.http.post("/v1/streams/s/records?scores=true", json=records[400:]).json()["scores"]
        assert any("rebuilding" in entry["message"] for entry in server.log())
    assert scores["river"]["score"] == Pipeline(settings).process(records).scores["river"].score[400:].tolist()


@pytest.fixture(scope="module")
def household():
    with open_records(str(SLICE), StreamSettings.read({})) as file:
        return [batch for batch, _ in file]


@pytest.mark.parametrize("options", COMPILED, ids=label)
def test_three_months_of_the_household_give_few_incidents(options, household):
    pipeline = Pipeline({"detectors": [options]})
    incidents = opened(alert for batch in household for alert in pipeline.process(batch).alerts)
    # ChangeFinder takes a large appliance that starts for a change, which it is.
    assert 1 <= len(incidents) <= (60 if options["type"] == "changefinder" else 15)


@pytest.mark.parametrize("options", COMPILED, ids=label)
@pytest.mark.parametrize("fields", [1, 5])
def test_noise_gives_next_to_no_incidents(options, fields):
    assert len(opened(Pipeline({"detectors": [options]}).process(correlated(30_000, fields)).alerts)) <= 2


@pytest.mark.parametrize("kind", ["mahalanobis", "grubbs"])
def test_a_field_that_idles_for_longer_than_the_window_may_wake(kind):
    values = correlated(8000, 2)
    values[np.arange(8000) % 800 >= 200, 1] = 0
    values[7800, 1] = 5000
    alerts = opened(Pipeline({"detectors": [{"type": kind, "window": 300}]}).process(values).alerts)
    assert [alert["seq"] for alert in alerts if alert["seq"] > 300] == [7800]


@pytest.mark.parametrize(
    ("options", "fields"),
    [
        ({"type": "mahalanobis", "window": 1_000_000}, 100),
        ({"type": "grubbs", "window": 1_000_000}, 100),
        ({"type": "robust_z", "window": 1_000_000}, 100),
        ({"type": "smartsifter", "cells": 1024}, 300),
        ({"type": "river", "model": "LocalOutlierFactor", "params": {"window_size": 2000}}, 1000),
    ],
    ids=lambda case: case["type"] if isinstance(case, dict) else "",
)
def test_oversize_state_is_refused_before_it_is_allocated(options, fields):
    pipeline = Pipeline({"detectors": [options, {**options, "name": "twin"}]})
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="MiB a key"):
            pipeline.process(np.zeros((1, fields)))
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()
    assert pipeline.records == 0


@pytest.mark.parametrize(
    ("options", "numbers", "texts", "need"),
    [
        ({"type": "lof"}, "", "t", "a numeric field, and there has been none; for text alone, choose `smartsifter`"),
        ({"type": "smartsifter"}, "ab", "", "a text field"),
        ({"type": "smartsifter", "categorical": ["port"]}, "ab", "t", "the field 'port'"),
        ({"type": "mahalanobis", "window": 10}, "abcdef", "", "a window of 12 or more for 6 fields"),
        ({"type": "mahalanobis", "window": 10}, "abcde", "", None),
        ({"type": "smartsifter"}, "", "t", None),
    ],
)
def test_a_detector_says_what_it_needs(options, numbers, texts, need):
    said = unmet_need(StreamSettings.read({"detectors": [options]}).detectors[0], list(numbers), list(texts))
    assert said is None if need is None else f"{options['type']!r} needs {need}" in said
