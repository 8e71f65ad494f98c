"""Writes the fixture of the current format: `python -m tests.store.make_fixture`. Never renew a released one."""

import json
import lzma
import tempfile
from pathlib import Path

from streamdetect.store.database import FORMAT_VERSION
from streamdetect.synthetic import generate
from tests.samples import noise, opened, records, spiked
from tests.servers import Server, run_cli, wait_for


def visible(server):
    """All that the API shows of what is stored."""
    names = [stream["name"] for stream in server.http.get("/v1/streams").json()["streams"]]
    return {
        "records": {name: server.http.get(f"/v1/streams/{name}/records?limit=100000").json() for name in names},
        "alerts": server.http.get("/v1/alerts?limit=1000").json()["alerts"],
        "incidents": server.http.get("/v1/incidents?limit=1000").json()["incidents"],
        "settings": {name: server.client.status(name)["settings"] for name in names},
    }


def fill(server):
    client = server.client
    client.post("plain", records(spiked()), backfill=True)
    client.configure("judged", {"key_field": "host"})
    rows = [row | {"host": "é", "note": None} for row in records(spiked())]
    rows[7] |= {"cpu": "broken", "note": "a word among numbers"}
    [alert] = opened(client.post("judged", rows, backfill=True)["alerts"])
    client.feedback(alert["incident"], "contaminated")
    client.configure("judged", {"key_field": "host", "sensitivity": "high"})
    client.configure("buckets", {"interval": "1h", "detectors": [{"type": "auto"}, {"type": "mahalanobis"}]})
    client.post("buckets", generate("seasonal", 1_500).columns)
    client.post(
        "sparse",
        [dict.fromkeys("abcdefghijklmnopqrstuvwxyz", 1), *records(noise(60), "a")],
        backfill=True,
        batch_size=20,
    )
    client.configure("expired", {"retention": "1s"})
    client.post("expired", records(noise(300)), backfill=True)
    wait_for(lambda: client.status("expired")["kept_from"] == 300)
    client.configure("expired", {})
    client.post("plain", records([*noise(100, seed=1), 99]), backfill=True)  # after the checkpoint, and left open


def main():
    with tempfile.TemporaryDirectory() as name, Server(Path(name), checkpoint_interval="1s") as server:
        fill(server)
        run_cli("backup", copy := Path(name) / "copy", "--data-dir", server.data_dir).check_returncode()
        contents = {"sqlite": (copy / "store.sqlite").read_bytes(), "json": json.dumps(visible(server)).encode()}
    for suffix, content in contents.items():
        Path(__file__).with_name(f"format-{FORMAT_VERSION}.{suffix}.xz").write_bytes(lzma.compress(content))


if __name__ == "__main__":
    main()
