"""A small job for each group of kernels. `python -m tests.jobs` prints their results as JSON."""

import json
from functools import partial

import numpy as np
import pyarrow as pa

from streamdetect import Pipeline
from streamdetect.analysis import outliers
from streamdetect.integrations.prometheus.remote_write import read
from streamdetect.pipeline.keys.index import KeyIndex
from streamdetect.records import Decoder
from streamdetect.records.assembly import PackedKeys
from streamdetect.records.formats import json_parts
from streamdetect.records.writing.export import to_dicts
from streamdetect.settings import StreamSettings
from tests.detectors.variants import VARIANTS
from tests.integrations import prompb
from tests.samples import START, noise, records


def awkward(count=400):
    """Timed records with a spike, a shift, gaps, a constant field and values whose squares overflow."""
    values = noise(count)
    values[count - 60] += 40
    values[count - 30 :] += 15
    rows = records(values, timed=True, idle=0.0)
    for row, other in zip(rows, noise(count, seed=1), strict=True):
        row["mem"] = None if other > 51.5 else float(other)
    rows[-3]["cpu"], rows[-2]["mem"] = 1e300, -1e300
    return rows


def summary(alerts):
    return [[alert[name] for name in ("seq", "key", "kind", "state")] for alert in alerts]


def detector(options):
    result = Pipeline({"detectors": [options]}).process(awkward())
    [scores] = result.scores.values()
    assert np.isfinite(scores.score).any(), "the job ends during warm-up"
    return [scores.score.tolist(), scores.anomaly.tolist(), summary(result.alerts)]


def buckets():
    rng, count = np.random.default_rng(0), 3000
    times = np.datetime64("2026-01-05", "us") + np.arange(count) * np.timedelta64(4, "s")
    values = rng.normal(1, 2, count) + 50 * (np.arange(count) > 2800)
    events = {"time": times, "host": ["a"] * count, "value": values}
    sensors = events | {"sensor": ["rpm", "heat"] * (count // 2)}
    results = [
        Pipeline({"key_field": "host", "interval": "1m"}).process(events),
        Pipeline({"key_field": "host", "interval": "1m", "align": {"sensor_field": "sensor"}}).process(sensors),
    ]
    return [[result.buckets.columns(), summary(result.alerts)] for result in results]


def json_text():
    times = ["2026-03-01T10:00:00.5+01:00", 1_700_000_000, 1.7e9 + 0.25, 1_700_000_000_123, 1_700_000_000_123_456_789]
    numbers = [1.5, -0.0, 1e-200, 0.1234567890123456, 2**58 + 1, None, True]
    rows = [{"ts": times[n % 5], "host": f"hôte-{n % 3}", "cpu": {"user": numbers[n % 7]}} for n in range(35)]
    decoder = Decoder(StreamSettings()).table(rows[0])[1]
    scanned = decoder._known.json(json.dumps(rows).encode())  # None if the scanner gave up
    cut = [part.records() for part in json_parts.parts([json.dumps(row).encode() for row in rows], None)]
    return [to_dicts(scanned, decoder.schema), cut]


def key_index():
    keys = PackedKeys.of("host", pa.array([f"hôte-{number}" * (1 + number % 40) for number in range(100)]))
    index = KeyIndex(100)
    index.learn(keys, np.arange(100) - 10)
    return index.find(keys)


def remote_write():
    histogram = {"labels": prompb.labelled({"__name__": "wait"}), "histograms": [{"count_int": 2**63, "sum": -1.5}]}
    series = [prompb.sample("up", -1, -2.5, job="é"), prompb.sample("up", 2, prompb.STALE), histogram]
    request = read(prompb.body(series))
    return [[request.labels(sample), *sample.tolist()] for sample in request.samples]


def analysis():
    return [outliers(awkward()[:150], method).score for method in ("mve", "lof")]


def served(server):
    """Posts, a chart and remote write."""
    rows = awkward()[:-3]
    replies = [server.client.post("posted", part) for part in (rows[:10], rows[10:])]
    samples = [
        prompb.sample(metric, START.timestamp() + 15 * step, value, job="é")
        for step in range(300)  # more than a byte can count
        for metric, value in (("hits_total", step % 280 * 3.0), ("unnamed", step * 2.0), ("heat", -(step % 7)))
    ]
    written = server.http.post("/v1/streams/written/write", content=prompb.body(samples), headers=prompb.HEADERS)
    written.raise_for_status()
    keys = server.http.get("/v1/streams/written/keys").json()["keys"]
    charts = [
        server.http.get(f"/v1/streams/{stream}/chart", params={"key": key}).raise_for_status().json()
        for stream, key in [("posted", ""), *(("written", key) for key in keys)]
    ]
    assert len(keys) >= 3
    assert all(chart["records"] for chart in charts)
    charts = [[chart[part] for part in ("key", "x", "counts", "fields", "detectors")] for chart in charts]
    return [[summary(reply["alerts"]) for reply in replies], charts]


JOBS = {name: partial(detector, options) for name, options in VARIANTS.items()}
JOBS |= {job.__name__: job for job in (buckets, json_text, key_index, remote_write, analysis)}


def as_json(result):
    return json.dumps(result, default=lambda value: value.tolist() if isinstance(value, np.ndarray) else str(value))


if __name__ == "__main__":
    print(as_json({name: job() for name, job in JOBS.items()}))
