"""On a full disk, users can still look, start the server, and make room."""

import subprocess
from contextlib import suppress

import pytest

from tests.samples import noise
from tests.servers import Server, wait_for


@pytest.fixture
def disk(tmp_path):
    (disk := tmp_path / "data").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=40m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("needs the right to mount a small file system")
    yield disk
    subprocess.run(["umount", disk], check=True)


def post(server, stream, count=20_000, keys=50):
    rows = "".join(f"h{number % keys},{value}\n" for number, value in enumerate(noise(count)))
    return server.http.post(f"/v1/streams/{stream}/records", content="host,cpu\n" + rows).status_code


def use_up(disk):
    """As another program would, such as one that writes a log."""
    with suppress(OSError), (disk / "log").open("ab", buffering=0) as log:
        while log.write(bytes(4096)):
            pass


@pytest.mark.parametrize("ending", ["stop", "kill"])
@pytest.mark.parametrize("remedy", ["delete", "retention"])
def test_a_full_disk_can_be_looked_at_and_emptied(tmp_path, disk, remedy, ending):
    with Server(tmp_path) as server:
        assert post(server, "small", 100) == 200
        stored = 0
        while (status := post(server, "large")) == 200:
            stored += 20_000
        assert status == 507
        use_up(disk)
        assert post(server, "new", 500_000) == 507
        getattr(server, ending)()
        use_up(disk)
        server.start()
        use_up(disk)
        assert post(server, "small", 500_000) == 507
        streams = server.http.get("/v1/streams").json()["streams"]
        assert [(each["name"], each["records"]) for each in streams] == [("large", stored), ("small", 100)]
        for path in ("/v1/streams/large/records", "/v1/streams/large/keys", "/v1/incidents", "/metrics"):
            assert server.http.get(path).status_code == 200

        if remedy == "delete":
            assert server.http.delete("/v1/streams/large").status_code == 204
        else:
            assert server.http.put("/v1/streams/large", json={"retention": "1s"}).status_code == 200
        wait_for(lambda: post(server, "small", 100) == 200)
        assert server.client.status("small")["records"] == 200
        assert (disk / "reserve").stat().st_size == 10 * 2**20


def test_retention_that_finds_no_room_leaves_enough_to_start_and_delete(tmp_path, disk):
    with Server(tmp_path, checkpoint_interval="1h") as server:
        while post(server, "large", keys=10_000) == 200:
            pass
        server.client.configure("large", {"retention": "1s"})

        def expiry_has_failed():
            use_up(disk)  # again, since the server frees what it can
            post(server, "large", keys=10_000)
            return any(entry["message"] == "upkeep failed" for entry in server.log())

        wait_for(expiry_has_failed)
        use_up(disk)
        server.kill()
        use_up(disk)
        assert server.start().http.delete("/v1/streams/large").status_code == 204
        wait_for(lambda: post(server, "small", 100) == 200)
