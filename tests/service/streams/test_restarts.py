"""What a restart must not lose, and must not hold up."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from streamdetect import Pipeline
from tests.samples import as_array, noise, opened
from tests.servers import Server, query, wait_for

SLOW = {"detectors": [{"type": "lof", "scope": "sliding", "window": 1000}]}


def silent_keys(server, stream):
    return {alert["key"] for alert in opened(server.client.alerts(stream), "silence")}


def test_keys_that_stay_quiet_after_a_kill_raise_silence(tmp_path):
    hosts = [f"host-{number}" for number in range(3_000)]
    with Server(tmp_path, checkpoint_interval="1h") as server:
        server.client.configure("s", {"key_field": "host"})
        server.client.post("s", [{"host": "history", "cpu": 1}] * 30, backfill=True, batch_size=1)
        for _ in range(30):
            server.client.post("s", [{"host": host, "cpu": 1} for host in hosts])
            time.sleep(0.02)
        server.kill()
        server.start()
        assert silent_keys(server, "s") == set()
        assert wait_for(lambda: silent_keys(server, "s")) == set(hosts)


def test_a_rebuild_holds_up_no_other_stream_and_carries_on_after_a_restart(tmp_path):
    values = noise(400_000)

    def saved_to():
        marks = query(server, "SELECT mark FROM checkpoints WHERE stream = 's' AND tier = 'live'")
        return int(marks[0][0].partition(b'"replay_from":')[2].partition(b",")[0]) if marks else 0

    with Server(tmp_path, checkpoint_interval="1ms") as server, ThreadPoolExecutor(1) as pool:
        server.client.post("s", {"cpu": values})
        wait_for(lambda: saved_to() == len(values))
        pool.submit(server.http.put, "/v1/streams/s", json=SLOW)
        wait_for(lambda: 0 < saved_to() < len(values), 300)
        server.kill()
        killed_at = saved_to()
        query(server, "UPDATE batches SET records = x'00' WHERE first_seq + count < ?", killed_at)

        server.start()
        assert server.client.post("other", {"cpu": 1})["accepted"] == 1
        status = server.client.status("s")
        assert (status["busy"], status["records"]) == (True, len(values))
        assert server.stop() == 0
        assert killed_at < saved_to() < len(values)
        server.start()
        later = noise(50, seed=1)
        reply = server.client.post("s", {"cpu": later}, scores=True)
    expected = Pipeline(SLOW).process({"cpu": np.append(values, later)}).scores["lof"].score[-50:]
    np.testing.assert_array_equal(as_array(reply["scores"]["lof"]["score"]), expected)


@pytest.mark.parametrize("undo", ["PUT", "DELETE"])
def test_a_put_or_a_deletion_goes_ahead_of_the_records_that_wait_for_a_rebuild(server, stream, undo):
    server.client.post(stream, {"cpu": noise(1_000_000)}, batch_size=500_000)
    with ThreadPoolExecutor(2) as pool:
        pool.submit(server.http.put, f"/v1/streams/{stream}", json=SLOW)
        wait_for(lambda: server.client.status(stream)["generation"] == 2)
        waiting = pool.submit(server.client.post, stream, {"cpu": 1}, scores=True)
        wait_for(lambda: server.client.status(stream)["queued"])
        assert server.http.request(undo, f"/v1/streams/{stream}").is_success
    assert list(waiting.result()["scores"]) == ["auto"]


def test_a_replay_does_not_take_the_servers_downtime_for_a_keys_usual_gap(tmp_path):
    with Server(tmp_path, checkpoint_interval="1h") as server:
        server.client.post("s", {"cpu": 1})
        server.stop()
        time.sleep(5)
        server.start().client.post("s", [{"cpu": 1}] * 8, batch_size=1)
        server.kill()
        server.start()
        [silence] = wait_for(lambda: server.client.alerts("s"))
    assert float(silence["message"].split()[-2]) < 5


def test_requests_that_fail_do_not_put_off_a_silence(server, stream):
    server.client.configure(stream, {"silence_after": "2s", "detectors": [{"type": "mahalanobis", "window": 10**6}]})
    server.client.post(stream, {"cpu": 1})

    def refused_and_silent():
        response = server.http.post(f"/v1/streams/{stream}/records", json=dict.fromkeys(map(str, range(200)), 1))
        assert response.status_code == 422
        return opened(server.client.alerts(stream), "silence")

    assert wait_for(refused_and_silent)


def test_requests_that_fail_do_not_put_off_checkpoints(tmp_path):
    with Server(tmp_path, checkpoint_interval="3s") as server:
        server.client.configure("s", {"detectors": [{"type": "mahalanobis", "window": 200_000}]})
        server.client.post("s", {"cpu": noise(150_000)}, batch_size=150_000)

        def refused_and_saved():
            assert server.http.post(
                "/v1/streams/s/records", json=dict.fromkeys(map(str, range(900)), 1)
            ).is_client_error
            time.sleep(1.5)
            return query(server, "SELECT 1 FROM snapshots")

        assert wait_for(refused_and_saved)
