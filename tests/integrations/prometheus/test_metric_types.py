"""Telling counters from gauges."""

import pytest

from streamdetect.integrations.prometheus.metric_types import MetricTypes
from streamdetect.integrations.prometheus.series import SeriesTable
from tests.integrations.prometheus.test_series import convert, records, scraped
from tests.integrations.prompb import sample

JITTER = [*range(1, 54), *[53.9, 53.9 + 1e-14] * 25]


@pytest.mark.parametrize(
    "values",
    [
        pytest.param(JITTER, id="rounding"),
        pytest.param([*range(1_000, 1_100), *[1_000] * 500, *[990] * 500, *[980] * 500], id="falls far apart"),
        pytest.param([100, 110, 120, 119.99, 119.99, 119.99, 130], id="one fall while young"),
    ],
)
def test_small_falls_make_no_gauge(values):
    assert list(scraped(SeriesTable(MetricTypes()), values)[0]) == ["rate(x_total)"]


def test_rounding_is_no_reset():
    assert None not in scraped(SeriesTable(MetricTypes()), JITTER)[0]["rate(x_total)"]


def test_a_long_climb_makes_a_counter_again_whatever_the_requests_and_restarts():
    values = [9, 10, 9, 8, *range(10, 210), *range(200, 500)]
    samples = [sample("x_total", 10 * step, value) for step, value in enumerate(values)]
    whole = convert(SeriesTable(MetricTypes()), samples)
    assert [value for key, _, value in records(whole) if key == "x_total"] == values[:-50]
    assert records(whole)[-50:] == [("rate(x_total)", 10 * step, 0.1) for step in range(454, 504)]
    assert whole.ended == ["x_total"]

    journal, found = [], []
    for begin in range(0, len(samples), 7):
        table = SeriesTable(MetricTypes())
        table.replay(journal)
        conversion = convert(table, samples[begin : begin + 7])
        journal.append(conversion.taken.tobytes())
        found += records(conversion)
    assert found == records(whole)


def test_only_an_exact_name_brings_back_a_skipped_metric():
    table = SeriesTable(MetricTypes())
    table.types.override({"jobs_created": "gauge", "*jobs_created*": "counter", "*": "gauge"})
    conversion = convert(table, [sample(name, 1, 1) for name in ("jobs_created", "http_created")])
    assert (records(conversion), conversion.counts["unwatched"]) == ([("jobs_created", 1, 1)], 1)
