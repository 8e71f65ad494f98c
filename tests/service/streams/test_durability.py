import resource
import shutil
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import numpy as np
import pytest

from streamdetect import InputError, Pipeline
from tests.crashes import survive_kills
from tests.samples import as_array, fleet, noise, opened, records, spiked
from tests.servers import Server, query, run_cli, wait_for


def assert_continues(server, stream, earlier, later, settings=None):
    reply = server.client.post(stream, later, scores=True)
    expected = Pipeline(settings).process(earlier + later).scores["auto"].score[len(earlier) :]
    assert reply["first_seq"] == len(earlier)
    np.testing.assert_array_equal(as_array(reply["scores"]["auto"]["score"]), expected)


def test_kills_lose_and_change_nothing(tmp_path):
    compared_records, compared_alerts = survive_kills(tmp_path, kills=6)
    assert compared_records > 1000
    assert compared_alerts > 0


def test_sigterm_finishes_what_it_accepted_and_a_key_outlives_the_restart(tmp_path):
    with Server(tmp_path) as server, ThreadPoolExecutor(4) as pool:

        def post_until_refused():
            accepted = 0
            with suppress(httpx.TransportError):
                while True:
                    accepted += server.http.post("/v1/streams/s/records", json=records(noise(50))).json()["accepted"]
            return accepted

        def keyed_post():
            return server.http.post("/v1/streams/k/records", json=records(spiked()), headers={"Idempotency-Key": "1"})

        first = keyed_post()
        alerts = server.client.subscribe("k", after=0)
        loads = [pool.submit(post_until_refused) for _ in range(4)]
        wait_for(lambda: server.http.get("/v1/streams/s").json().get("records", 0) > 2000)
        assert server.stop() == 0
        accepted = sum(load.result() for load in loads)
        assert all(b'"replay_from":0' not in mark for (mark,) in query(server, "SELECT mark FROM checkpoints"))
        server.start()
        assert server.client.status("s")["records"] == accepted
        assert keyed_post().content == first.content
        more = server.client.post("k", {"cpu": -900})["alerts"]
        assert [next(alerts) for _ in range(3)] == first.json()["alerts"] + more
        alerts.close()


def test_a_restart_needs_only_the_records_after_the_checkpoint(tmp_path):
    earlier = records(noise(5000))
    with Server(tmp_path, checkpoint_interval="1ms") as server:
        server.client.post("s", earlier[:4000])
        wait_for(lambda: any(b'"replay_from":4000' in row[0] for row in query(server, "SELECT mark FROM checkpoints")))
        server.client.post("s", earlier[4000:])
        server.kill()
        query(server, "UPDATE batches SET records = x'00' WHERE first_seq = 0")
        assert_continues(server.start(), "s", earlier, records(noise(100, seed=1)))


def test_the_data_folder_is_private_and_has_one_server(server):
    assert stat.S_IMODE(server.data_dir.stat().st_mode) == 0o700
    assert {stat.S_IMODE(path.stat().st_mode) for path in server.data_dir.iterdir()} == {0o600}
    second = run_cli("serve", "--port", 0, "--data-dir", server.data_dir)
    assert second.returncode == 1
    assert "another streamdetect server" in second.stderr.splitlines()[-1]


@pytest.fixture(params=["small disk", "file size limit"])
def cramped(request, tmp_path):
    """A server, and a function that takes away or gives back its room on disk."""
    if request.param == "file size limit":
        with Server(tmp_path) as server:
            yield (
                server,
                lambda full: resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (400_000 if full else -1, -1)),
            )
        return
    disk = tmp_path / "data"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("needs the right to mount a small file system")
    try:
        with Server(tmp_path) as server:
            ballast = disk / "ballast"
            yield server, lambda full: ballast.write_bytes(bytes(shutil.disk_usage(disk).free - 90_000 if full else 0))
    finally:
        subprocess.run(["umount", disk], check=True)


def test_a_full_disk_gives_507_with_nothing_half_stored_and_service_resumes(cramped):
    server, set_full = cramped
    stored = records(noise(500))
    server.client.post("s", stored)
    set_full(True)
    for seed in range(3):
        response = server.http.post("/v1/streams/s/records", json=records(spiked(60_000, seed=seed)))
        assert (response.status_code, response.json()["error"]["code"]) == (507, "disk_full")
    assert server.client.alerts("s") == []
    assert server.client.status("s")["records"] == 500
    set_full(False)
    assert_continues(server, "s", stored, records(spiked()))


def test_retention_frees_disk_and_keeps_a_base_to_rebuild_from(tmp_path):
    old, recent = records(spiked(150_000)), records(spiked(seed=1, size=90))
    with Server(tmp_path, checkpoint_interval="1ms") as server:
        [expired, *_] = server.client.post("s", old)["alerts"]
        status = server.client.status("s")
        assert status["kept_from"] == 0
        assert status["days_until_disk_full"] > 0
        pages = query(server, "PRAGMA page_count")[0][0]
        server.client.configure("s", {"retention": "1s"})
        wait_for(lambda: server.client.status("s")["kept_from"] == len(old))
        wait_for(lambda: query(server, "PRAGMA page_count")[0][0] < pages / 3)
        assert server.http.get("/v1/streams/s/records").json() == {"first_seq": len(old), "records": []}
        with pytest.raises(InputError, match="retention") as refusal:
            server.client.feedback(expired["incident"], "contaminated")
        assert refusal.value.status == 409

        server.client.configure("s", {})
        assert opened(server.client.post("s", recent)["alerts"])
        server.stop()
        query(server, "UPDATE checkpoints SET mark = x'0102' WHERE tier = 'live'")
        assert_continues(server.start(), "s", old + recent, records(noise(100, seed=2)))


def test_single_records_are_compacted(server, stream):
    rows = records(noise(400), timed=True)
    server.client.post(stream, rows, batch_size=1)
    wait_for(lambda: query(server, "SELECT count(*) FROM batches WHERE stream = ?", stream)[0][0] < 135)
    stored = server.http.get(f"/v1/streams/{stream}/records").json()["records"]
    assert [row["cpu"] for row in stored] == [row["cpu"] for row in rows]


def test_idle_keys_move_to_disk_and_come_back_the_same(tmp_path):
    rows, settings = fleet(30_000, hosts=300), {"key_field": "host"}
    with Server(tmp_path, model_memory="1MB", max_keys=300) as server:
        server.client.configure("s", settings)
        server.client.post("s", rows[:-500], batch_size=2000)
        refused = server.client.post("s", {"host": "one too many", "cpu": 1}, scores=True)
        assert refused["scores"]["auto"]["score"] == [None]
        assert "limit of 300" in refused["warnings"][0]
        status = wait_for(lambda: (status := server.client.status("s"))["keys_in_memory"] < 150 and status)
        assert (status["keys"], status["unscored"]) == (300, 1)
        assert status["evictions"] > 300
        assert_continues(server, "s", [*rows[:-500], {"host": "one too many", "cpu": 1}], rows[-500:], settings)


def test_a_backup_of_a_live_store_carries_on_and_a_newer_format_is_refused(server, stream, tmp_path):
    rows = records(spiked())
    server.client.post(stream, rows)
    assert run_cli("backup", tmp_path / "data", "--data-dir", server.data_dir).returncode == 0
    assert "already holds" in run_cli("backup", tmp_path / "data", "--data-dir", server.data_dir).stderr
    with Server(tmp_path) as copy:
        assert copy.client.alerts(stream) == server.client.alerts(stream)
        assert_continues(copy, stream, rows, records(noise(50, seed=1)))
        copy.stop()
        query(copy, "PRAGMA user_version = 99")
    refused = run_cli("serve", "--port", 0, "--data-dir", copy.data_dir)
    assert refused.returncode == 1
    assert "format 99" in refused.stderr.splitlines()[-1]
