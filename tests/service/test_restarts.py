"""What a restart must not lose, and must not hold up."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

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


def test_a_put_or_a_deletion_does_not_wait_for_a_rebuild(server, stream):
    server.client.post(stream, {"cpu": noise(1_000_000)}, batch_size=500_000)
    with ThreadPoolExecutor(1) as pool:
        for generation, undo in (
            (2, lambda: server.client.configure(stream, {})),
            (4, lambda: server.client.delete(stream)),
        ):
            pool.submit(server.http.put, f"/v1/streams/{stream}", json=SLOW)
            wait_for(lambda generation=generation: server.client.status(stream)["generation"] == generation)
            assert server.client.status(stream)["busy"]
            undo()
    assert server.http.get(f"/v1/streams/{stream}").status_code == 404
