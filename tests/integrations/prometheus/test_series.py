"""Reading remote write requests, and turning their samples into records."""

import math
import struct

import cramjam
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamdetect.errors import InputError
from streamdetect.integrations.prometheus import remote_write
from streamdetect.integrations.prometheus.metric_types import MetricTypes
from streamdetect.integrations.prometheus.selectors import as_rate, labels_of, selector
from streamdetect.integrations.prometheus.series import SeriesTable
from tests.integrations.prompb import COUNTER, GAUGE, STALE, WriteRequest, body, compressed, labelled, sample

NOW = 1_000_000.0
LABELS = st.dictionaries(st.text(min_size=1, max_size=6), st.text(min_size=1, max_size=200), min_size=1, max_size=4)


def convert(table, timeseries, metadata=(), now=NOW):
    request = remote_write.read(body(timeseries, metadata))
    if news := table.types.learn(request.gauges, request.counters):
        table.rename(news)
    conversion = table.convert(request, now)
    table.keep(conversion)
    return conversion


def records(conversion):
    batch = conversion.batch
    values = [None if math.isnan(value) else value for value in batch.values[:, 0].tolist()]
    return [(batch.texts["series"].at(row), batch.times[row] / 1e6, value) for row, value in enumerate(values)]


@pytest.fixture
def table():
    return SeriesTable(MetricTypes())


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


def test_fingerprints_are_those_that_existing_stores_hold():
    request = remote_write.read(
        body([sample("up", 1, 1), sample("http_requests_total", 1, 1, job="api", city="Zürich")])
    )
    assert request.samples["fingerprint"].tolist() == [9097967324463106110, 13309196489586652402]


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
        pytest.param(compressed(b"\x1a\x02\x08\x02" * 1_000_001), 413, id="much metadata"),
    ],
)
def test_refusals(data, status):
    with pytest.raises(InputError) as refusal:
        remote_write.read(data)
    assert refusal.value.status == status


@pytest.mark.parametrize("labels", [{"a": "é" * 10**6}, {"a" * 10**6: "b"}, {f"a{n}": "b" for n in range(10**5)}])
def test_labels_far_too_long_for_a_key_are_not_all_read(table, labels):
    timeseries = [sample("up", 1, 1, **labels)]
    request = remote_write.read(body(timeseries))
    assert len(selector(request.labels(request.samples[0]))) < 40_000
    assert convert(table, timeseries).counts["invalid"] == 1


@given(LABELS, st.sampled_from(["up", "a:b", "dotted.name"]))
def test_a_key_gives_back_its_labels(labels, name):
    labels = labels | {"__name__": name}
    assert labels_of(selector(labels)) == labels_of(as_rate(selector(labels))) == labels


def test_label_order_and_empty_labels_make_no_new_series(table):
    conversion = convert(table, [sample("t", 1, 1, a="1", b="2"), sample("t", 2, 2, b="2", c="", a="1")])
    assert conversion.batch.texts["series"].labels == ['t{a="1",b="2"}']
    assert len(table) == 1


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


@given(st.lists(st.tuples(st.integers(1, 60), st.integers(0, 60), st.booleans(), st.booleans()), max_size=30))
def test_regrouping_repeats_and_restarts_change_nothing(steps):
    shapes = {
        "level": lambda time: time**2 % 500,
        "hits_total": lambda time: time**2 % 500,
        "idle_total": lambda time: 100 if time < 30 else 3,
        "wobbly_total": lambda time: 100 + time**2 % 7,
    }
    times = [1, 0, *range(4, 12), *range(14, 60), 13, 2, 12, 3]
    samples = [sample(name, t, STALE if t == 20 else shape(t)) for t in times for name, shape in shapes.items()]
    expected = records(convert(SeriesTable(MetricTypes()), samples))
    assert {key for key, _, _ in expected} >= {"level", "rate(hits_total)", "idle_total", "wobbly_total"}
    table, saved, journal, found, end = SeriesTable(MetricTypes()), [], [], [], 0
    for forward, back, save, restart in [*steps, (len(samples), 0, False, False)]:
        if save:
            table.prune()
            saved, journal = list(table.save()), []
        if restart:
            table = SeriesTable(MetricTypes())
            for part in saved:
                table.restore(part)
            table.replay(journal)
        conversion = convert(table, samples[max(end - back, 0) : end + forward])
        journal.append(conversion.taken.tobytes())
        found += records(conversion)
        end += forward
    assert found == expected


def test_series_that_are_long_gone_are_forgotten(table):
    convert(table, [sample("old", 1, 1)], now=NOW)
    convert(table, [sample("new", 1, 1)], now=NOW + 90_000)
    table.prune()
    assert records(convert(table, [sample("old", 1, 1), sample("new", 1, 1)])) == [("old", 1, 1)]


def scraped(table, values, name="x_total"):
    """Each key's values, given samples ten seconds apart; None stands for a scrape that is missing."""
    samples = [sample(name, 10 * step, value) for step, value in enumerate(values) if value is not None]
    conversion, by_key = convert(table, samples), {}
    for key, _, value in records(conversion):
        by_key.setdefault(key, []).append(value)
    return by_key, conversion.ended


def counter(lives, seed, rate=50, at_start=0):
    """A process that lives for each number of scrapes in turn, and starts at any time between two of them."""
    random = np.random.default_rng(seed)
    shares = [np.r_[random.random(), np.ones(life - 1)] for life in lives]
    return np.concatenate([at_start * random.uniform(0.8, 1) + random.poisson(rate * s).cumsum() for s in shares])


COUNTERS = {
    "restarts": lambda seed: counter([100, 60, 200], seed),
    "rare events": lambda seed: counter([100] * 5, seed, rate=0.3),
    "a crash loop from the start": lambda seed: counter([2, 3, 4, 2] * 100, seed),
    "a restart at every scrape": lambda seed: counter([30, *[1] * 500], seed),
    "a crash loop that counts much at each start": lambda seed: counter([2_000, *[2] * 100], seed, at_start=2_000),
    "the same, seen by its failed scrapes": lambda seed: [
        value for life in counter([3] * 99, seed, at_start=2_000).reshape(-1, 3) for value in (*life, None)
    ],
    "a rare step back": lambda seed: counter([2_000], seed) - 200 * (np.arange(2_000) % 100 == 99),
}


@pytest.mark.parametrize("shape", COUNTERS)
def test_a_counter_stays_one(shape):
    for seed in range(10):
        by_key, ended = scraped(SeriesTable(MetricTypes()), COUNTERS[shape](seed))
        assert "rate(x_total)" not in ended
        assert len(set(by_key.get("x_total", []))) <= 1


@pytest.mark.parametrize("after", [[0] * 9, [3, 6, 9, 12, 12, 12], [None, 3, 3, 3, 3], [STALE, 3, 3, 3, 3], [101] * 9])
def test_an_idle_counter_stays_one_when_it_restarts_or_counts(table, after):
    by_key, ended = scraped(table, [100] * 30 + after)
    assert (by_key["x_total"], ended) == ([100] * 30, ["x_total"])
    assert len(by_key["rate(x_total)"]) == 29 + sum(value is not None and value >= 0 for value in after)


def test_a_counter_that_stays_at_zero_has_one_key(table):
    assert scraped(table, [0] * 30) == ({"rate(x_total)": [0] * 29}, [])


@pytest.mark.parametrize(
    "values",
    [
        [100] * 50 + [3] * 5,
        [100] * 50 + [3, 4, 2, 3, 4],
        [100] * 50 + [3] + [100] * 5,
        [100, 100, 101, 100, 100, 100, 100, 3],
        [100, 102, 99, 101, 98, 100, 3],
        list(range(100, 0, -1)),
        [0, -1, 1, -2, 0],
    ],
)
def test_a_gauge_is_known_by_its_values_and_keeps_them_all(table, values):
    by_key, ended = scraped(table, values)
    assert by_key["x_total"] == values
    assert ended == ["rate(x_total)"] * ("rate(x_total)" in by_key)


@pytest.mark.parametrize(("mean", "ramp"), [(100, 0), (100, 50), (10, 0), (3, 0)])
def test_a_noisy_gauge_is_found_out(mean, ramp):
    for seed in range(10):
        values = [*np.linspace(0, mean, ramp), *np.random.default_rng(seed).poisson(mean, 300)]
        assert scraped(SeriesTable(MetricTypes()), values)[0]["x_total"][-200:] == values[-200:]


@pytest.mark.parametrize(("type", "family", "name"), [(COUNTER, "x_total", "x_total"), (5, "x", "x_sum")])
def test_what_metadata_calls_a_counter_is_one_whatever_its_values(table, type, family, name):
    convert(table, [], [{"type": type, "metric_family_name": family}])
    assert list(scraped(table, [100] * 20 + [3] * 9, name)[0]) == [f"rate({name})"]


def test_the_setting_overrides_names_and_metadata_both_ways_and_the_longest_pattern_applies(table):
    convert(table, [], [{"type": GAUGE, "metric_family_name": "net_drop_count"}])
    table.types.override({"net_*": "counter", "net_links_total": "gauge"})
    names = ["net_bytes", "net_drop_count", "net_links_total", "other"]
    conversion = convert(table, [sample(name, time, time) for name in names for time in (1, 2)])
    keys = {"rate(net_bytes)", "rate(net_drop_count)", "net_links_total", "other"}
    assert {key for key, _, _ in records(conversion)} == keys


def test_a_restart_ends_again_the_key_that_a_crash_may_have_left(table):
    conversion = convert(table, [sample("x_total", time, value) for time, value in enumerate([9, 10, 9, 8])])
    restarted = SeriesTable(MetricTypes())
    restarted.replay([conversion.taken.tobytes()])
    assert [convert(restarted, [sample("x_total", time, 9)]).ended for time in (4, 5)] == [["rate(x_total)"], []]


@given(st.permutations(range(19)), st.integers(1, 18))
def test_a_counter_in_any_order_gives_its_true_rate_and_stays_a_counter(order, repeated):
    samples = [sample("x_total", 10 * step, 1_000 + 30 * step) for step in order]
    conversion = convert(SeriesTable(MetricTypes()), samples + samples[:repeated])
    assert sorted(records(conversion)) == [("rate(x_total)", 10 * step, 3) for step in range(1, 19)]
    assert conversion.counts["repeated"] == repeated


def test_a_late_sample_is_a_reset_only_if_the_counter_was_reset_just_before_it(table):
    totals = {0: 500, 10: 530, 50: 70, 40: 40, 20: 560, 30: 10, 60: 100}
    conversion = convert(table, [sample("x_total", time, total) for time, total in totals.items()])
    rates = {time: rate for _, time, rate in records(conversion)}
    assert rates == {10: 3, 50: None, 40: None, 20: 3, 30: None, 60: 3}


@given(st.randoms(use_true_random=False))
def test_batches_that_are_held_back_for_long_are_stored_once(random):
    times = [15 * step + random.uniform(0, 0.05) for step in range(400)]
    batches = [[sample("level", time, 1) for time in times[begin : begin + 2]] for begin in range(0, 400, 2)]
    held = [batches.pop(index) for index in (150, 60, 13, 12, 11, 10)]
    random.shuffle(held)
    samples = [each for batch in batches + held for each in batch]
    counts = convert(SeriesTable(MetricTypes()), samples + samples).counts
    assert (counts["stored"], counts["repeated"] + counts["too_late"]) == (400, 400)


@given(st.lists(st.integers(0, 150), max_size=300))
def test_no_time_is_stored_twice(times):
    found = records(convert(SeriesTable(MetricTypes()), [sample("level", time, time) for time in times]))
    assert len(set(found)) == len(found) >= min(len(set(times)), 19)


def test_a_sample_among_forgotten_ones_is_too_late_unless_it_is_one_of_them(table):
    convert(table, [sample("level", 10 * step, 1) for step in range(500)])
    counts = convert(table, [sample("level", time, 1) for time in (100, 110, 115)]).counts
    assert (counts["stored"], counts["repeated"], counts["too_late"]) == (0, 2, 1)


def test_a_late_sample_does_not_bring_back_a_series_that_has_ended(table):
    convert(table, [sample("up", 1, 1), sample("up", 3, STALE)])
    conversion = convert(table, [sample("up", 2, 1)])
    assert (records(conversion), conversion.ended) == ([("up", 2, 1)], ["up"])
    assert convert(table, [sample("up", 5, 1), sample("up", 4, STALE)]).ended == []
