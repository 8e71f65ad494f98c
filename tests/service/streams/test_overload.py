import gzip
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.samples import noise, records
from tests.servers import Server, run_cli, wait_for

SLOW = {"detectors": [{"type": "lof", "scope": "sliding", "window": 1000}]}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    limits = {"max_body": "2MB", "max_queued_requests": 2, "max_streams": 1010}
    with Server(tmp_path_factory.mktemp("small"), **limits) as running:
        yield running


def test_a_full_queue_gives_429_which_clients_wait_out_while_other_streams_carry_on(small, tmp_path):
    small.client.configure("slow", SLOW)
    body, replay_file = json.dumps(records(noise(8_000))), tmp_path / "more.csv"
    replay_file.write_text("cpu\n" + "1\n" * 77)
    enough = threading.Event()
    responses = []

    def flood():
        while not enough.is_set():
            responses.append(response := small.http.post("/v1/streams/slow/records", content=body))
            enough.wait(0.05 * (response.status_code == 429))

    with ThreadPoolExecutor(8) as pool:
        try:
            for _ in range(6):
                pool.submit(flood)
            refused = wait_for(lambda: [response for response in responses if response.status_code == 429])[0]
            patient = pool.submit(small.client.post, "slow", records(noise(33)))
            replay = pool.submit(run_cli, "replay", replay_file, "--stream", "slow", "--url", small.url)
            assert small.http.get("/healthz").status_code == 200
            assert small.client.post("other", {"cpu": 1})["accepted"] == 1
            enough.wait(3)
        finally:
            enough.set()
    assert (refused.headers["Retry-After"], refused.json()["error"]["code"]) == ("1", "overloaded")
    assert (patient.result()["accepted"], replay.result().returncode) == (33, 0)
    accepted = sum(response.status_code == 200 for response in responses)
    assert small.client.status("slow")["records"] == 8_000 * accepted + 33 + 77


def test_a_body_past_the_limit_is_refused_before_it_is_sent(small):
    with socket.create_connection(("127.0.0.1", small.settings["port"])) as connection:
        connection.sendall(
            b"POST /v1/streams/s/records HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999999999\r\n\r\n"
        )
        assert connection.recv(99).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"content": gzip.compress(b" " * 10**8), "headers": {"Content-Encoding": "gzip"}}, "over the limit"),
        ({"content": iter([b" " * 10**6] * 3)}, "over the limit"),
        ({"content": b'{"a":' * 100 + b"1" + b"}" * 100}, "nest"),
        ({"json": {f"f{number}": 1 for number in range(1001)}}, "1,000"),
    ],
)
def test_input_past_a_limit_is_refused(small, options, cause):
    response = small.http.post("/v1/streams/limits/records", **options)
    assert response.status_code in (400, 413, 422)
    assert cause in response.json()["error"]["message"]
    assert small.http.get("/v1/streams/limits").status_code == 404


def test_settings_past_a_limit_are_refused(small):
    wide = {"fields": [f"f{number}" for number in range(900)]}
    for window, more in ((10**9, {}), (10**6, wide)):
        settings = {"detectors": [{"type": "mahalanobis", "scope": "sliding", "window": window}], **more}
        assert small.http.put("/v1/streams/limits", json=settings).status_code == 422


def test_a_thousand_streams_work_and_survive_a_restart(small):
    with ThreadPoolExecutor(8) as pool:
        posts = pool.map(
            lambda n: small.http.post(f"/v1/streams/n{n}/records", json=records(noise(60, n))), range(1020)
        )
        codes = [response.status_code for response in posts]
    assert set(codes) == {200, 409}
    small.kill()
    streams = small.start().http.get("/v1/streams").json()["streams"]
    assert len(streams) == 1010
    assert [each["records"] for each in streams if each["name"][0] == "n"] == [60] * codes.count(200)
