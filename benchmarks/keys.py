"""A server with 100,000 resident keys: its memory, and how long a checkpoint holds up ingestion."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.measure import compare, heading
from tests.servers import Server, query

_KEYS = 100_000


def main() -> None:
    heading(f"A server with {_KEYS:,} one-field keys on `auto`, against the stated limits")
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server:
        server.client.configure("s", {"key_field": "host", "silence_after": "1h"})
        waits: list[float] = []
        for seed in range(100):
            server.client.post("s", _keyed_table(1_000_000, seed), batch_size=20_000)
            # Single records, for as long as a checkpoint is under way or due.
            deadline = time.monotonic() + 2
            saved = _saved(server)
            while saved < _KEYS and time.monotonic() < deadline:
                for _ in range(50):
                    began = time.perf_counter()
                    server.http.post("/v1/streams/s/records", json={"host": "host-1", "value": 50}).raise_for_status()
                    waits.append(time.perf_counter() - began)
                before, saved = saved, _saved(server)
                if saved > before:
                    deadline = time.monotonic() + 2
            if saved == _KEYS:
                break
        assert server.client.status("s")["keys_in_memory"] == saved == _KEYS
        compare("Peak memory", server.peak_memory() / 1e9, "The limit", 2, "GB", at_most=1)
        compare(
            "Slowest one-record POST during a checkpoint of all keys",
            max(waits) * 1e3,
            "The limit",
            100,
            "ms",
            at_most=1,
        )


def _keyed_table(count: int, seed: int) -> pa.Table:
    rng = np.random.default_rng(seed)
    names = pa.array([f"host-{number}" for number in range(_KEYS)])
    return pa.table({"host": names.take(rng.integers(_KEYS, size=count)), "value": rng.normal(50, 1, count)})


def _saved(server: Server) -> int:
    return query(server, "SELECT count(*) FROM snapshots")[0][0]


if __name__ == "__main__":
    main()
