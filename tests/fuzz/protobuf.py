"""Remote write against the protobuf library, and the series' states against other splits into requests."""

import math

import numpy as np
from google.protobuf.message import DecodeError

from streamdetect.integrations.prometheus import remote_write
from streamdetect.integrations.prometheus.metric_types import MetricTypes
from streamdetect.integrations.prometheus.series import SeriesTable
from streamdetect.records import Schema
from tests.fuzz.common import mutated, or_refusal, records_of
from tests.integrations.prometheus.test_series import NOW, convert, records
from tests.integrations.prompb import GAUGE, STALE, WriteRequest, compressed, labelled, sample

BITS = [b"\0", b"\x0a\0", b"\x12\0", b"\x22\0", b"\x1a\x02\x08\x02", b"\x7f", b"\x80", b"\xff" * 9 + b"\1", b"\x0b\x0c"]
METRICS = ["a", "a_total", "b_count", "a_bucket", "", 'é"', "n" * 2_045]
ODD_VALUES = [0.0, -1.0, 1e308, -1e308, 5e-324, math.inf, math.nan, STALE]


def any_series(rng):
    def some(make):
        return [make() for _ in range(rng.randint(0, 2))]

    def time():
        return rng.choice([0, -1, rng.randrange(10**6), 2**63 - 1, -(2**63)])

    def histogram():
        count = rng.choice([{"count_int": rng.getrandbits(rng.choice([4, 64]))}, {"count_float": rng.random()}])
        return count | {"sum": rng.choice(ODD_VALUES), "timestamp": time(), "reset_hint": rng.randrange(4)}

    labels = {"__name__": rng.choice(METRICS[:-1]), rng.choice(["le", "job", ""]): rng.choice(["", "1", "\n"])}
    samples = some(lambda: {"timestamp": time(), "value": rng.choice(ODD_VALUES)})
    return {"labels": labelled(labels), "samples": samples, "histograms": some(histogram)}


def wire(rng):
    metadata = [{"type": rng.randrange(7), "metric_family_name": rng.choice(METRICS[:3])}] * rng.randint(0, 2)
    sent = WriteRequest(timeseries=[any_series(rng) for _ in range(rng.randint(0, 3))], metadata=metadata)
    data = mutated(rng, sent.SerializeToString(), BITS)
    or_refusal(remote_write.read, mutated(rng, compressed(data), BITS))
    if (request := or_refusal(remote_write.read, compressed(data))) is None:
        assert data != sent.SerializeToString()
        return
    records_of(SeriesTable(MetricTypes()).convert(request, NOW).batch, Schema())
    try:
        parsed = WriteRequest.FromString(data)
    except DecodeError:  # it also checks the fields that we pass over
        return
    plain = request.samples[request.samples["suffix"] == 0].view(np.recarray)
    assert repr([(request.labels(each), int(each.time), float(each.value)) for each in plain]) == repr(
        [
            ({label.name: label.value for label in series.labels if label.value}, each.timestamp, each.value)
            for series in parsed.timeseries
            for each in series.samples
        ]
    ), data
    times = [histogram.timestamp for series in parsed.timeseries for histogram in series.histograms]
    assert request.samples["time"][request.samples["suffix"] > 0][::2].tolist() == times, data
    assert request.gauges == {family.metric_family_name for family in parsed.metadata if family.type == GAUGE}, data


def series(rng):
    """Late, repeated and stale samples give the same records in one request as in many, with restarts between."""
    samples, time, value = [], rng.choice([0, 1000]), 0.0
    metrics, unrest = rng.sample(METRICS, 2), rng.choice([0.02, 0.2, 0.6])
    for _ in range(rng.randint(1, 120)):
        time += rng.choice([0, 0.001, 1, 100, 90_000]) if rng.random() < unrest else 15
        value += rng.choice([0, -value, -1, 5]) if rng.random() < unrest else len(metrics[0]) % 2
        late = rng.choice([15, 7.5]) * rng.randrange(40) * (rng.random() < unrest)
        odd = rng.random() < unrest / 2
        samples.append(sample(rng.choice(metrics), time - late, rng.choice(ODD_VALUES) if odd else value))
    whole, found, table = convert(SeriesTable(MetricTypes()), samples), [], SeriesTable(MetricTypes())
    records_of(whole.batch, Schema())
    while samples:
        size, saved = rng.choice([1, 5, 40]), list(table.save())
        conversion, samples = convert(table, samples[:size]), samples[size:]
        found += records(conversion)
        if rng.random() < 0.3:
            table = SeriesTable(MetricTypes())
            for part in saved:
                table.restore(part)
            table.replay([conversion.taken.tobytes()])
    assert found == records(whole)
