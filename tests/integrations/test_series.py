"""Reading remote write requests, and turning their samples into records."""

import math
import struct

import cramjam
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamdetect.errors import InputError
from streamdetect.integrations import remote_write
from streamdetect.integrations.selectors import as_rate, labels_of, selector
from streamdetect.integrations.series import SeriesTable
from tests.integrations.prompb import COUNTER, GAUGE, STALE, WriteRequest, body, compressed, labelled, sample

NOW = 1_000_000.0
LABELS = st.dictionaries(st.text(min_size=1, max_size=6), st.text(min_size=1, max_size=200), min_size=1, max_size=4)


def convert(table, timeseries, metadata=(), now=NOW):
    request = remote_write.read(body(timeseries, metadata))
    table.learn_gauges(request.gauges)
    conversion = table.convert(request, now)
    table.keep(conversion)
    return conversion


def records(conversion):
    batch = conversion.batch
    values = [None if math.isnan(value) else value for value in batch.values[:, 0].tolist()]
    return [(batch.texts["series"].at(row), batch.times[row] / 1e6, value) for row, value in enumerate(values)]


@pytest.fixture
def table():
    return SeriesTable((), ())


@given(st.lists(st.tuples(LABELS, st.lists(st.tuples(st.integers(-(2**63), 2**63 - 1), st.floats()), max_size=3))))
def test_reads_what_the_protobuf_library_wrote(given):
    timeseries = [
        {
            "labels": labelled(labels),
            "samples": [{"timestamp": time, "value": value} for time, value in samples],
            "exemplars": [{"labels": labelled({"trace": "x"}), "value": 7, "timestamp": 7}],
        }
        for labels, samples in given
    ]
    request = remote_write.read(body(timeseries))
    read = [(request.labels(each), each.time, struct.pack("d", each.value)) for each in request.samples]
    assert read == [(labels, time, struct.pack("d", value)) for labels, samples in given for time, value in samples]
    assert len(set(request.samples["fingerprint"])) == len({frozenset(labels.items()) for labels, _, _ in read})


def test_damaged_requests_are_refused_or_read_as_the_library_reads_them(table):
    whole = bytes(cramjam.snappy.decompress_raw(body([sample("a_total", t, t, job="x") for t in range(5)])))
    random = np.random.default_rng(0)
    outcomes = set()
    for _ in range(2_000):
        damaged = bytearray(whole[: random.integers(100, 2 * len(whole))])
        damaged[random.integers(len(damaged))] = random.integers(128)
        try:
            request = remote_write.read(compressed(damaged))
        except InputError as error:
            outcomes.add(error.status)
            continue
        table.convert(request, NOW)
        try:
            expected = [s.timestamp for t in WriteRequest.FromString(bytes(damaged)).timeseries for s in t.samples]
        except Exception:  # it also checks the fields that we pass over
            continue
        if not request.samples["suffix"].any():
            assert request.samples["time"].tolist() == expected
            outcomes.add(200)
    assert outcomes == {200, 400}


@pytest.mark.parametrize(
    ("data", "status"),
    [
        pytest.param(b"not snappy", 400, id="text"),
        pytest.param(b"\xff\xff\xff\xff\x0f\x00", 413, id="4 GB"),
        pytest.param(compressed(b"\x0a\x02\x12\x00" * 1_000_001), 413, id="many samples"),
    ],
)
def test_refusals(data, status):
    with pytest.raises(InputError) as refusal:
        remote_write.read(data)
    assert refusal.value.status == status


@given(LABELS, st.sampled_from(["up", "a:b", "dotted.name"]))
def test_a_key_gives_back_its_labels(labels, name):
    labels = labels | {"__name__": name}
    assert labels_of(selector(labels)) == labels_of(as_rate(selector(labels))) == labels


def test_label_order_and_empty_labels_make_no_new_series(table):
    conversion = convert(table, [sample("t", 1, 1, a="1", b="2"), sample("t", 2, 2, b="2", c="", a="1")])
    assert conversion.batch.texts["series"].labels == ['t{a="1",b="2"}']
    assert len(table.states) == 1


def test_a_counter_becomes_its_rate_and_a_reset_is_no_dip(table):
    totals = {0: 100, 10: 150, 30: 250, 40: 3, 50: 53, 60: STALE, 70: 153}
    conversion = convert(table, [sample("hits_total", time, total) for time, total in totals.items()])
    rates = {10: 5, 30: 5, 40: None, 50: 5, 70: 5}
    assert records(conversion) == [("rate(hits_total)", time, rate) for time, rate in rates.items()]
    assert conversion.ended == []


def test_a_stale_marker_ends_a_series_and_is_no_record(table):
    conversion = convert(table, [sample("up", 1, 1), sample("up", 2, STALE), sample("never", 2, STALE)])
    assert (records(conversion), conversion.ended) == ([("up", 1, 1)], ["up"])


def test_a_series_gets_no_key_before_its_first_value(table):
    values = [math.nan, math.inf, 3, math.nan]
    conversion = convert(table, [sample("latency", t, value, quantile="0.9") for t, value in enumerate(values)])
    assert [record[1:] for record in records(conversion)] == [(2, 3), (3, None)]
    assert conversion.counts["no_value"] == 2


def test_histograms_give_the_rates_of_their_count_and_sum(table):
    classic = [
        sample(name, time, time * 2, **labels)
        for time in (1, 2)
        for name, labels in [("h_bucket", {"le": "1"}), ("h_count", {}), ("h_sum", {}), ("h_created", {})]
    ]
    native = {
        "labels": labelled({"__name__": "n"}),
        "histograms": [
            {"count_int": 10, "sum": 1.0, "schema": -1, "timestamp": 1000},
            {"count_float": 14, "sum": 1.5, "timestamp": 2000},
            {"sum": STALE, "timestamp": 3000},
        ],
    }
    conversion = convert(table, [*classic, native])
    expected = {"rate(h_count)": 2, "rate(h_sum)": 2, "rate(n_count)": 4, "rate(n_sum)": 0.5}
    assert {key: value for key, _, value in records(conversion)} == expected
    assert (conversion.counts["unwatched"], sorted(conversion.ended)) == (4, ["rate(n_count)", "rate(n_sum)"])


def test_metadata_corrects_a_gauge_that_is_named_like_a_counter(table):
    convert(table, [sample(name, time, 5) for time in (1, 2) for name in ("thread_count", "hits_total")])
    metadata = [{"type": GAUGE, "metric_family_name": "thread_count"}, {"type": COUNTER, "metric_family_name": "hits"}]
    convert(table, [], metadata)
    conversion = convert(table, [sample("thread_count", 3, 4), sample("hits_total", 3, 6)])
    assert records(conversion) == [("thread_count", 3, 4), ("rate(hits_total)", 3, 1)]
    assert conversion.ended == ["rate(thread_count)"]
    assert convert(table, [sample("thread_count", 4, 4)]).ended == []


def test_an_invalid_sample_harms_no_other(table):
    far = NOW + 2 * 86_400
    conversion = convert(table, [sample("a", far, 1), sample("a", 5, 2), sample("b", 5, 2, long="x" * 3000)])
    assert (records(conversion), conversion.counts["invalid"]) == ([("a", 5, 2)], 2)
    assert "a day ahead" in conversion.fault


@given(st.lists(st.tuples(st.integers(1, 30), st.integers(0, 30), st.booleans()), min_size=1, max_size=20))
def test_regrouping_repeats_and_restarts_change_nothing(steps):
    samples = [
        sample(name, time, STALE if time == 20 else time**2 % 500, job=job)
        for time in range(40)
        for name in ("level", "hits_total")
        for job in "ab"
    ]
    expected = records(convert(SeriesTable((), ()), samples))
    table, saved, found, end = SeriesTable((), ()), [], [], 0
    for forward, back, restart in [*steps, (len(samples), 0, False)]:
        if restart:
            table = SeriesTable(saved, ())
        conversion = convert(table, samples[max(end - back, 0) : end + forward])
        saved.append(conversion.states.tobytes())
        found += records(conversion)
        end += forward
    assert found == expected


def test_series_that_are_long_gone_are_forgotten(table):
    convert(table, [sample("old", 1, 1)], now=NOW)
    convert(table, [sample("new", 1, 1)], now=NOW + 90_000)
    table.prune(100)
    assert records(convert(table, [sample("old", 1, 1), sample("new", 1, 1)])) == [("old", 1, 1)]
