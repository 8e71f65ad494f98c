"""Choosing rows, fields and the method, and naming rows."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from streamdetect import InputError
from streamdetect.analysis import outliers


@pytest.fixture
def metrics():
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "time": pd.date_range("2026-03-01", periods=300, freq="min", tz="UTC"),
            "host": ["web", "db", "cache"] * 100,
            "cpu": random.normal(np.tile([20, 80, 50], 100), 2),
            "mem": random.normal(50, 2, 300),
        }
    )
    table.loc[150, "cpu"] = 80  # ordinary for db, but not for web
    return table


def test_a_filter_keeps_the_row_numbers_of_the_whole_table(metrics):
    ranking = outliers(metrics, where="host=web")
    (first,) = ranking.top(1)
    assert (len(ranking), first["row"], first["time"]) == (100, 151, "2026-03-01T02:30:00Z")
    assert first["name"] == "web"


@pytest.mark.parametrize(
    ("options", "rows"),
    [
        ({"where": ["host=web", "host=db"]}, 200),
        ({"where": ["host != web", "cpu>65"]}, 100),
        ({"since": "2026-03-01T01:00", "until": "2026-03-01T03:00+01:00"}, 60),
    ],
)
def test_filters(metrics, options, rows):
    assert len(outliers(metrics, **options)) == rows


def test_rows_out_of_time_order_keep_their_numbers(metrics):
    assert outliers(metrics[::-1], where="host=web").top(1)[0]["row"] == 150


def test_every_kind_of_table_gives_the_same_ranking(metrics):
    expected = outliers(metrics).top()
    records = metrics.assign(time=metrics["time"].map(pd.Timestamp.isoformat)).to_dict("records")
    for table in (pa.table(metrics), pl.from_pandas(metrics), records):
        assert outliers(table).top() == expected


def test_the_default_method_follows_the_fields(metrics):
    codes = np.random.default_rng(0).integers(4, size=(200, 3))
    assert outliers(metrics).method == outliers(codes[:20]).method == "mve"
    assert outliers(metrics, fields="host,cpu").method == outliers(codes).method == "molic"
    assert outliers(metrics, reference=metrics).method == "ocsvm"


def test_an_identifier_names_rows_and_is_not_analysed():
    table = pd.DataFrame({"sample": [f"s{n}" for n in range(30)], "colour": ["red"] * 29 + ["blue"]})
    ranking = outliers(table)
    assert (ranking.fields, ranking.top(1)[0]["name"]) == (("colour",), "s29")


def test_a_chosen_field_of_numbers_is_numeric_whatever_its_name(metrics):
    ranking = outliers(metrics.assign(user_id=[*range(299), 5_000]), fields="mem,user_id")
    assert (ranking.method, ranking.top(1)[0]["row"]) == ("mve", 300)


def test_what_is_left_out_is_said(metrics):
    metrics.loc[:4, ["cpu", "mem"]] = np.nan
    ranking = outliers(metrics)
    assert ranking.index[0] == 5
    assert ranking.notes == ["Left out, being text: host.", "Left out 5 rows with no values."]


def test_part_of_a_table_can_be_the_reference_for_the_rest(metrics):
    assert outliers(metrics, reference_where="host=web", where="host=db").outlier.all()


def test_a_threshold_replaces_the_methods_own(metrics):
    ranking = outliers(metrics, "grubbs", threshold=2)
    np.testing.assert_array_equal(ranking.outlier, ranking.score > 2)


def test_the_top_is_the_start_of_the_whole_ranking(metrics):
    ranking = outliers(metrics.round({"cpu": 0, "mem": 0}), "robust_z")
    everything = list(ranking)
    assert [row["score"] for row in everything] == sorted(ranking.score, reverse=True)
    assert ranking.top(37) == everything[:37]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fields": "cpu,disk"}, "no field 'disk'; it has cpu, mem, host"),
        ({"fields": "cpu,cpu"}, "twice"),
        ({"method": "lof", "fields": "host"}, "lof needs numbers, and host holds text"),
        ({"method": "magic"}, "method: "),
        ({"neighbors": 5}, "neighbors: unknown name"),
        ({"nu": 0.1}, "nu is an option of ocsvm, not of mve"),
        ({"where": "host"}, "write a filter like"),
        ({"where": "host>a"}, "filter it with = or !="),
        ({"where": "cpu=high"}, "'high' is not one"),
        ({"where": "host=mail"}, "none of the 300 rows"),
        ({"method": "mve", "reference_where": "host=web"}, "only ocsvm and molic"),
    ],
)
def test_a_refusal_says_what_to_do(metrics, options, message):
    with pytest.raises(InputError, match=message):
        outliers(metrics, **options)


def test_a_few_new_rows_that_all_differ_are_not_taken_for_identifiers():
    known = pd.DataFrame({"service": ["web", "dns", "mail"] * 40, "protocol": ["tcp", "udp", "tcp"] * 40})
    new = pd.DataFrame({"service": ["web", "dns", "mail"], "protocol": ["tcp", "udp", "udp"]})
    assert outliers(new, reference=known).flagged == [3]


def test_a_year_alone_is_not_read_as_seconds_since_1970(metrics):
    with pytest.raises(InputError, match="write a time like"):
        outliers(metrics, since="2027")
