from typing import get_args

import numpy as np
import pytest

from streamdetect.analysis import outliers
from streamdetect.settings.analysis import Method
from tests.servers import unique_name


def records(count, seed=0):
    values = np.random.default_rng(seed).normal(size=(count, 3)).round(3).tolist()
    return [
        {"time": f"2026-03-01T{row // 60:02}:{row % 60:02}:00", "unit": "ab"[row % 2], "x": x, "y": y, "z": z}
        for row, (x, y, z) in enumerate(values)
    ]


@pytest.fixture(scope="module")
def posted(server):
    name, table = unique_name(), records(240)
    table[130]["y"] = 30
    settings = {
        "timezone": "Europe/Paris",
        "key_field": "unit",
        "fields": ["x", "y"],
        "detectors": [{"type": "mahalanobis"}],
    }
    server.http.put(f"/v1/streams/{name}", json=settings).raise_for_status()
    for part in (table[:100], table[100:]):
        server.http.post(f"/v1/streams/{name}/records", json=part).raise_for_status()
    return name, table, settings


@pytest.mark.parametrize("method", [method for method in get_args(Method) if method not in ("ocsvm", "molic")])
def test_the_route_ranks_the_streams_fields_as_the_library_does(server, posted, method):
    name, table, settings = posted
    reply = server.client.outliers(name, method=method, top=5)
    expected = outliers(table, method, settings=settings, fields="x,y")
    assert [row.pop("seq") + 1 for row in reply["outliers"]] == [row["row"] for row in expected.top(5)]
    assert reply == expected.summary() | {"outliers": expected.top(5)}
    if method != "projections":  # which is blind to how far out a value is
        assert (reply["outliers"][0]["row"], reply["outliers"][0]["name"]) == (131, "a")


def test_fields_and_filters_with_times_in_the_streams_zone(server, posted):
    options = {"fields": "y,z", "where": ["unit=a", "x>-100"], "since": "2026-03-01T02:00:00", "flagged": True}
    reply = server.client.outliers(posted[0], method="grubbs", **options)
    assert (reply["fields"], reply["analysed"]) == (["y", "z"], 60)
    assert [(row["seq"], row["time"]) for row in reply["outliers"]] == [(130, "2026-03-01T01:10:00Z")]


def test_groups_are_repeated(server, posted):
    reply = server.client.outliers(posted[0], groups=["x,y", "unit,z"], graph="tree")
    assert reply["details"]["cliques"] == [["x", "y"], ["unit", "z"]]


def test_another_stream_is_the_reference(server, posted, stream):
    server.http.put(f"/v1/streams/{stream}", json=posted[2]).raise_for_status()
    server.http.post(f"/v1/streams/{stream}/records", json=records(200, seed=1)).raise_for_status()
    reply = server.client.outliers(posted[0], reference=stream)
    assert (reply["method"], reply["outliers"][0]["seq"]) == ("ocsvm", 130)
    assert reply["details"]["false_alarm_rate"] <= 0.05


def test_part_of_the_stream_is_the_reference(server, posted):
    name, table, settings = posted
    options = {"where": "unit=a", "reference_where": "unit=b", "fields": "x,y"}
    reply = server.client.outliers(name, top=1, **options)
    assert reply["outliers"] == [{"seq": 130, **outliers(table, settings=settings, **options).top(1)[0]}]


def test_molic_is_the_default_for_a_stream_of_categories(server, stream):
    table = [{"service": "web", "protocol": "tcp"}, {"service": "dns", "protocol": "udp"}] * 100
    table[77] = {"service": "dns", "protocol": "tcp"}
    server.http.post(f"/v1/streams/{stream}/records", json=table).raise_for_status()
    reply = server.client.outliers(stream, flagged=True)
    assert (reply["method"], reply["details"]["cliques"]) == ("molic", [["protocol", "service"]])
    assert [(row["seq"], row["cliques"][0]["values"]) for row in reply["outliers"]] == [(77, table[77])]


def test_from_seq_keeps_the_streams_numbers(server, posted):
    reply = server.client.outliers(posted[0], from_seq=120, top=1)
    assert (reply["analysed"], reply["outliers"][0]["seq"]) == (120, 130)


def test_a_field_that_began_with_a_word_is_analysed(server, stream):
    for body in ({"x": 0, "y": "starting"}, [{"x": row["x"], "y": row["y"]} for row in records(50)]):
        server.http.post(f"/v1/streams/{stream}/records", json=body).raise_for_status()
    assert server.client.outliers(stream)["fields"] == ["x", "y"]


@pytest.mark.parametrize(
    ("query", "status", "field"),
    [
        ("method=magic", 422, "method"),
        ("top=0", 422, "top"),
        ("metod=lof", 422, "metod"),
        ("fields=w", 422, "w"),
        ("where=w=1", 422, "w"),
        ("since=2030-01-01", 422, None),
        ("method=ocsvm", 422, "reference"),
        ("reference=nowhere", 404, None),
    ],
)
def test_refusals(server, posted, query, status, field):
    reply = server.http.get(f"/v1/streams/{posted[0]}/outliers?{query}")
    assert (reply.status_code, reply.json()["error"]["field"]) == (status, field)


def test_the_options_are_documented(server):
    operation = server.http.get("/openapi.json").json()["paths"]["/v1/streams/{name}/outliers"]["get"]
    assert {"method", "top", "where", "reference", "nu"} <= {parameter["name"] for parameter in operation["parameters"]}
