"""A long request takes little memory, and is stored whole or not at all."""

import gzip
import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import pytest

from streamdetect import Pipeline
from tests.samples import as_array, comparable, noise, records, spiked
from tests.servers import Server, query, wait_for
from tests.service.streams.test_durability import assert_continues


def as_csv(values):
    return ("cpu\n" + "\n".join(map(repr, np.round(values, 3).tolist()))).encode()


def staged(server, stream):
    counts = "SELECT (SELECT count(*) FROM batches WHERE stream = ?1), count(*) FROM stored_batches WHERE stream = ?1"
    [(written, stored)] = query(server, counts, stream)
    return written - stored


def test_a_long_request_gives_the_results_of_the_library(server, stream):
    values = np.round(spiked(600_000, at=(1_000, 300_000, 599_000)), 3)
    reply = server.client.post_body(stream, as_csv(values) + b"\noops", "text/csv", scores=True)
    expected = Pipeline(stream=stream).process({"cpu": np.append(values, np.nan)})
    np.testing.assert_array_equal(as_array(reply["scores"]["auto"]["score"]), expected.scores["auto"].score)
    assert comparable(reply["alerts"]) == comparable(expected.alerts) == comparable(server.client.alerts(stream))
    assert reply["warnings"][0].startswith("record 600000, field 'cpu'")
    last = server.http.get(f"/v1/streams/{stream}/records?from_seq=599999").json()["records"]
    assert last == [{"cpu": values[-1]}, {"cpu": "oops"}]
    trial = server.http.post(f"/v1/streams/{stream}/score", content=as_csv(values)).json()["scores"]["auto"]
    assert np.flatnonzero(as_array(trial["score"]) > 6).tolist() == [1_000, 300_000, 599_000]


def test_long_texts_are_stored_in_short_batches(server, stream):
    texts = [f"{number} " + "x" * 10_000 for number in range(2_000)]
    server.client.post(stream, {"cpu": noise(2_000), "message": texts})
    assert query(server, "SELECT max(count) FROM batches WHERE stream = ?", stream)[0][0] < 200


def test_a_long_reply_is_repeated_whole(server, stream):
    options = {"content": as_csv(spiked(100_000)), "headers": {"Idempotency-Key": "k"}}
    first, again = (server.http.post(f"/v1/streams/{stream}/records?scores=true", **options) for _ in range(2))
    assert first.content == again.content
    assert (len(again.json()["scores"]["auto"]["score"]), server.client.status(stream)["records"]) == (100_000,) * 2


def test_too_many_scores_are_refused(server, stream):
    server.client.post(stream, {"cpu": 1})
    for route in ("records?scores=true", "score"):
        response = server.http.post(f"/v1/streams/{stream}/{route}", content=b"cpu\n" + b"1\n" * 1_000_001)
        assert (response.status_code, response.json()["error"]["code"]) == (413, "too_many_scores")
    assert server.client.status(stream)["records"] == 1


def test_a_kill_leaves_nothing_of_a_long_request_or_an_upload(tmp_path):
    earlier, body = records(noise(500)), as_csv(spiked(4_000_000))
    with Server(tmp_path) as server, ThreadPoolExecutor(1) as pool:
        server.client.post("s", earlier)
        for stream, route in (("s", "records"), ("new", "records"), ("upload", "file")):
            sending = pool.submit(server.http.post, f"/v1/streams/{stream}/{route}", content=body)
            wait_for(lambda stream=stream: staged(server, stream))
            assert [each["name"] for each in server.http.get("/v1/streams").json()["streams"]] == ["s"]
            assert len(server.http.get("/v1/streams/s/records").json()["records"]) == 500
            server.kill()
            assert isinstance(sending.exception(), httpx.TransportError)
            server.start()
        assert [each["name"] for each in server.http.get("/v1/streams").json()["streams"]] == ["s"]
        assert server.client.alerts() == []
        assert_continues(server, "s", earlier, records(noise(100, seed=1)))
        wait_for(lambda: query(server, "SELECT stream, sum(count) FROM batches GROUP BY 1") == [("s", 600)])


def test_an_upload_appears_whole_and_a_deletion_meanwhile_finds_no_stream(server, stream):
    with ThreadPoolExecutor(2) as pool:
        url = f"/v1/streams/{stream}"
        sending = pool.submit(server.http.post, f"{url}/file?timezone=Asia/Tokyo", content=as_csv(noise(3_000_000)))
        wait_for(lambda: staged(server, stream))
        assert server.http.delete(url).status_code == 404
        after = pool.submit(server.client.post, stream, {"cpu": 1})
    status = server.client.status(stream)
    assert (sending.result().json()["accepted"], after.result()["first_seq"]) == (3_000_000, 3_000_000)
    assert (status["records"], status["settings"]["timezone"]) == (3_000_001, "Asia/Tokyo")
    server.client.delete(stream)


def test_an_upload_that_fails_late_leaves_no_stream_and_no_alert(server, stream):
    alerts = server.http.get("/v1/alerts?limit=1").headers["Last-Alert-Id"]
    response = server.http.post(f"/v1/streams/{stream}/file", content=as_csv(spiked(1_500_000)) + b'\n"open')
    assert "quote" in response.json()["error"]["message"]
    assert server.http.get(f"/v1/streams/{stream}").status_code == 404
    assert [alert for alert in server.client.alerts(after=int(alerts)) if alert["stream"] == stream] == []
    assert query(server, "SELECT count(*) FROM batches WHERE stream = ?", stream) == [(0,)]
    assert server.client.post(stream, {"mem": 1})["first_seq"] == 0


def test_a_deletion_that_a_kill_cut_short_is_finished(tmp_path):
    with Server(tmp_path) as server:
        [opening] = server.client.post("s", records([*noise(800), 500]))["alerts"]
        server.stop()
        query(server, "UPDATE streams SET settings = NULL, schema = NULL")
        query(server, "INSERT INTO unfinished VALUES ('s', 0, 1)")
        server.start()
        wait_for(lambda: not query(server, "SELECT * FROM unfinished"))
        [ending] = server.client.alerts("s")
        assert (ending["incident"], ending["state"]) == (opening["incident"], "resolved")
        assert query(server, "SELECT stream FROM batches UNION SELECT stream FROM snapshots") == []


def test_memory_follows_the_body_and_not_the_number_of_values(tmp_path):
    """Read whole, each of these takes over half a gigabyte."""
    nested = json.dumps({"a": {"b": [1, 2], "c": {"d": {"e": 1}}}}).encode()
    bodies = {
        "words": b"cpu\n1\n" + b"offline\n" * 3_000_000,
        "nested": b'{"records": [' + b",".join([nested] * 500_000) + b"]}",
        "sparse": json.dumps([dict.fromkeys(map(str, range(990)), "text"), *[{"cpu": 1}] * 40_000]).encode(),
    }
    with Server(tmp_path) as server:
        server.client.post("warm", np.zeros((50, 2)))
        idle = server.peak_memory()
        for stream, body in bodies.items():
            options = {"content": gzip.compress(body, 1), "headers": {"Content-Encoding": "gzip"}}
            assert server.http.post(f"/v1/streams/{stream}/records", **options).json()["accepted"] > 40_000
        with server.http.stream("GET", "/v1/streams/sparse/records?limit=10000") as response:
            assert sum(map(len, response.iter_raw())) > 10**8
        assert server.peak_memory() - idle < 300e6


@pytest.mark.parametrize("extra", [1, "text"])
@pytest.mark.parametrize("size", [1, 300])
def test_a_record_takes_room_only_for_the_fields_that_it_has(server, stream, size, extra):
    def room():
        return query(server, "SELECT sum(length(records) + length(traces)) FROM batches WHERE stream = ?", stream)[0][0]

    server.client.post(stream, {"cpu": 1, "mem": 1} | {f"f{number}": extra for number in range(990)})
    before, rows = room(), records(noise(300), mem=2.5)
    server.client.post(stream, rows, batch_size=size)
    assert (room() - before) / 300 < (200 if size == 1 else 40)
    read = server.http.get(f"/v1/streams/{stream}/records?from_seq=1").json()["records"]
    assert [{name: value for name, value in row.items() if value is not None} for row in read] == rows
    assert server.http.get(f"/v1/streams/{stream}/chart?field=cpu&field=f7").is_success
    assert server.http.get(f"/v1/streams/{stream}/now").is_success


def test_worker_threads_that_end_leave_no_connection_open(tmp_path):
    with Server(tmp_path) as server, ThreadPoolExecutor(30) as pool:
        server.client.post("s", records(noise(20_000)))
        for _ in range(3):
            assert all(r.is_success for r in pool.map(server.http.get, ["/v1/streams/s/records?limit=5000"] * 60))
            time.sleep(10.5)  # after which the framework ends idle workers
        files = [path.readlink().name for path in Path(f"/proc/{server.process.pid}/fd").iterdir()]
        assert files.count("store.sqlite-wal") <= 10


def test_a_long_body_of_alerts_is_refused_unparsed(server):
    response = server.http.post("/v1/alerts", content=b'{"alerts": [' + b"{}," * 3_000_000 + b"{}]}")
    assert (response.status_code, response.json()["error"]["code"]) == (413, "body_too_large")
