"""A store of each released format opens whole, and its streams carry on."""

import json
import lzma
import pkgutil
from pathlib import Path

import numpy as np
import pytest

from streamdetect import Pipeline
from streamdetect.store.database import FORMAT_VERSION
from tests.samples import as_array, noise, opened, records
from tests.servers import Server
from tests.store.make_fixture import visible


def fixture(version, suffix):
    return lzma.decompress(Path(__file__).with_name(f"format-{version}.{suffix}.xz").read_bytes())


def includes(now, then):
    """A later release may show more members, but no fewer and no others."""
    if isinstance(then, dict):
        return all(name in now and includes(now[name], value) for name, value in then.items())
    if isinstance(then, list):
        return len(now) >= len(then) and all(map(includes, now, then))
    return now == then


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_released_store_opens_whole_and_carries_on(tmp_path, version):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/store.sqlite").write_bytes(fixture(version, "sqlite"))
    stored = json.loads(fixture(version, "json"))
    with Server(tmp_path) as server:
        shown = visible(server)
        assert shown["records"] == stored["records"]
        assert includes(shown["alerts"], stored["alerts"])
        assert includes(shown["settings"], stored["settings"])
        assert includes(shown["incidents"], stored["incidents"])

        history, later = stored["records"]["plain"]["records"], records([*noise(200, seed=5), 500])
        reply = server.client.post("plain", later, scores=True)
        expected = Pipeline().process(history + later).scores["auto"].score[len(history) :]
        np.testing.assert_allclose(as_array(reply["scores"]["auto"]["score"]), expected, rtol=1e-3, atol=1e-3)
        assert reply["alerts"][0]["id"] > stored["alerts"][-1]["id"]
        for stream, labels in (("judged", {"host": "é"}), ("expired", {})):
            assert opened(server.client.post(stream, [{"cpu": 500, **labels}])["alerts"])
        assert server.http.get("/v1/streams/buckets/chart?all=true").is_success
        assert not [entry for entry in server.log() if entry["level"] == "error"]


def test_models_that_the_first_release_saved_need_no_rebuild():
    """A rebuild would lose what expired records have taught."""
    assert (
        Pipeline({"detectors": [{"type": "mahalanobis"}], "interval": "1m"}).snapshots.signature == "ce66c672164a40af"
    )


@pytest.mark.parametrize(
    "name",
    [
        "detectors.river_models.AnomalyModel",
        "detectors.river_models.DriftModel",
        "pipeline.progress.Progress",
        "records.schema.Schema",
    ],
)
def test_classes_that_released_pickles_name_are_where_they_were(name):
    assert isinstance(pkgutil.resolve_name(f"streamdetect.{name}"), type)
