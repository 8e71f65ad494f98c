import gzip
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from streamdetect import InputError, Pipeline
from tests.samples import as_array, comparable, fleet, noise, records
from tests.servers import unique_name

RECORDS = fleet(2000, hosts=2)
KEYED = {"key_field": "host"}


def as_arrow(rows):
    table, sink = pa.table(pd.DataFrame(rows)), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


BODIES = {
    "json": ({"Content-Type": "application/json"}, lambda rows: json.dumps(rows).encode()),
    "ndjson": ({"Content-Type": "application/x-ndjson"}, lambda rows: "\n".join(map(json.dumps, rows)).encode()),
    "csv": ({"Content-Type": "text/csv"}, lambda rows: pd.DataFrame(rows).to_csv(index=False).encode()),
    "arrow": ({"Content-Type": "application/vnd.apache.arrow.stream"}, as_arrow),
    "gzip": ({"Content-Encoding": "gzip"}, lambda rows: gzip.compress(json.dumps(rows).encode())),
}


@pytest.mark.parametrize("form", BODIES)
def test_every_body_gives_the_results_of_the_library(server, stream, form):
    headers, encode = BODIES[form]
    server.client.configure(stream, KEYED)
    replies = [
        server.http.post(f"/v1/streams/{stream}/records?scores=true", content=encode(part), headers=headers).json()
        for part in (RECORDS[:700], RECORDS[700:])
    ]
    expected = Pipeline(KEYED, stream=stream).process(RECORDS)
    assert [(reply["accepted"], reply["first_seq"]) for reply in replies] == [(700, 0), (1300, 700)]
    for part in ("score", "raw", "anomaly"):
        got = [value for reply in replies for value in reply["scores"]["auto"][part]]
        np.testing.assert_array_equal(as_array(got), getattr(expected.scores["auto"], part))
    alerts = [alert for reply in replies for alert in reply["alerts"]]
    assert comparable(alerts) == comparable(expected.alerts) != []
    assert server.client.alerts(stream) == alerts


def test_the_client_posts_frames_and_arrays_in_batches(server, stream):
    server.client.configure(stream, KEYED)
    reply = server.client.post(stream, pd.DataFrame(RECORDS), scores=True, batch_size=300)
    expected = Pipeline(KEYED).process(RECORDS).scores["auto"].score
    np.testing.assert_array_equal(as_array(reply["scores"]["auto"]["score"]), expected)
    assert server.client.post(unique_name(), np.ones((5, 2)))["accepted"] == 5
    assert server.client.post(unique_name(), {"x": np.float32(1), "ts": pd.Timestamp("2026-01-01")})["accepted"] == 1


def test_posting_makes_the_stream_and_everything_posted_can_be_read_back(server, stream):
    rows = [
        {"ts": "2026-01-01T00:00:00Z", "cpu": 1.5, "note": "fine"},
        {"ts": "2026-01-01T00:01:00Z", "cpu": "n.c.", "note": None},
        {"ts": "2026-01-01T00:00:30Z", "cpu": None, "note": "late"},
    ]
    replies = [server.http.post(f"/v1/streams/{stream}/records", json=row).json() for row in rows]
    assert replies[0] == {"accepted": 1, "first_seq": 0, "alerts": [], "warnings": []}
    assert "'n.c.'" in replies[1]["warnings"][0]
    assert server.http.get(f"/v1/streams/{stream}/records").json() == {"first_seq": 0, "records": rows}
    page = server.http.get(f"/v1/streams/{stream}/records?from_seq=1&limit=1").json()
    assert (page["first_seq"], page["records"][0]["cpu"], len(page["records"])) == (1, "n.c.", 1)
    status = server.client.status(stream)
    assert (status["records"], status["keys"], status["missing"], status["late"]) == (3, 1, {"cpu": 2}, 1)
    assert stream in [each["name"] for each in server.http.get("/v1/streams").json()["streams"]]


@pytest.mark.parametrize(
    ("body", "headers", "status", "where"),
    [
        (b'[{"cpu": 1}, ', {}, 400, (None, None)),
        (b'[{"cpu": 1, "new": 2}, {"ts": "never", "cpu": 2}]', {}, 422, (1, "ts")),
        (b'[{"cpu": 1}, 7]', {}, 422, (1, None)),
        (b"<a/>", {"Content-Type": "application/xml"}, 415, (None, None)),
        (gzip.compress(b'{"cpu": 1}')[:-9], {"Content-Encoding": "gzip"}, 400, (None, None)),
        (b'{"cpu": 1}', {"Content-Encoding": "br"}, 415, (None, None)),
    ],
)
def test_a_bad_request_is_named_and_changes_nothing(server, stream, body, headers, status, where):
    server.client.post(stream, records(noise(3), timed=True))
    before = server.client.status(stream)
    response = server.http.post(f"/v1/streams/{stream}/records", content=body, headers=headers)
    error = response.json()["error"]
    assert (response.status_code, list(error)) == (status, ["code", "message", "record", "field"])
    assert (error["record"], error["field"]) == where
    after = server.client.status(stream)
    assert (after["records"], after["schema"]) == (before["records"], before["schema"])


def test_a_bad_first_request_makes_no_stream(server, stream):
    assert server.http.post(f"/v1/streams/{stream}/records", content=b"{").status_code == 400
    assert server.http.put(f"/v1/streams/{stream}", json={"detectors": []}).json()["error"]["field"] == "detectors"
    assert server.http.get(f"/v1/streams/{stream}").json()["error"]["code"] == "unknown_stream"


def test_every_error_has_one_shape(server):
    for response in (
        server.http.get("/v1/nothing"),
        server.http.get("/v1/alerts?after=x"),
        server.http.put("/healthz"),
    ):
        assert 400 <= response.status_code < 500
        assert list(response.json()["error"]) == ["code", "message", "record", "field"]


def test_concurrent_requests_are_each_stored_whole_and_a_bad_one_fails_alone(server, stream):
    def post(number):
        body = b"[oops" if number % 10 == 9 else json.dumps([{"n": number, "i": i} for i in range(7)])
        return server.http.post(f"/v1/streams/{stream}/records", content=body)

    with ThreadPoolExecutor(16) as pool:
        responses = list(pool.map(post, range(200)))
    stored = server.http.get(f"/v1/streams/{stream}/records?limit=9999").json()["records"]
    assert len(stored) == 180 * 7
    for number, response in enumerate(responses):
        if number % 10 == 9:
            assert response.status_code == 400
        else:
            first = response.json()["first_seq"]
            assert stored[first : first + 7] == [{"n": number, "i": i} for i in range(7)]


def test_a_repeated_key_gets_the_first_reply_and_another_body_is_refused(server, stream):
    def post(body, to=stream):
        return server.http.post(f"/v1/streams/{to}/records", json=body, headers={"Idempotency-Key": "k"})

    with ThreadPoolExecutor(8) as pool:
        replies = {response.content for response in pool.map(post, [RECORDS] * 8)}
    assert replies == {post(RECORDS).content}
    assert post(RECORDS[:1]).status_code == 409
    assert server.client.status(stream)["records"] == len(RECORDS)
    assert post(RECORDS[:1], to=unique_name()).json()["accepted"] == 1


def test_scoring_only_stores_and_learns_nothing(server, stream):
    rows = records(noise(900))
    server.client.post(stream, rows[:800])
    trial = server.http.post(f"/v1/streams/{stream}/score", json=[{"cpu": 50}, {"cpu": 900}]).json()
    assert trial["scores"]["auto"]["anomaly"] == [False, True]
    later = server.client.post(stream, rows[800:], scores=True)
    assert later["first_seq"] == 800
    assert later["scores"]["auto"]["score"] == Pipeline().process(rows).scores["auto"].score[800:].tolist()


def test_a_stream_made_anew_starts_afresh_and_its_old_incidents_end(server, stream):
    rows = records([*noise(800), 500])
    [first] = server.client.post(stream, rows)["alerts"]
    server.client.delete(stream)
    with pytest.raises(InputError, match="no stream"):
        server.client.status(stream)
    [ending] = server.client.alerts(stream)
    assert (ending["incident"], ending["state"]) == (first["incident"], "resolved")
    [again] = server.client.post(stream, rows)["alerts"]
    assert again["seq"] == first["seq"]
    assert again["incident"] != first["incident"]
    assert again["id"] > ending["id"]


def test_backfill_is_told_by_flag_or_by_age(server):
    rows = [*noise(800), 500]
    flags = [
        server.client.post(unique_name(), records(rows, timed=timed), backfill=flagged)["alerts"][0]["backfill"]
        for timed, flagged in ((False, False), (False, True), (True, False))
    ]
    assert flags == [False, True, True]


def test_the_metrics_count_records(server, stream):
    def stored():
        line = next(
            line
            for line in server.http.get("/metrics").text.splitlines()
            if line.startswith("streamdetect_records_total")
        )
        return float(line.split()[1])

    before = stored()
    server.client.post(stream, records(noise(12)))
    assert stored() == before + 12
    assert stream not in server.http.get("/metrics").text
