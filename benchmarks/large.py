"""Requests that are as large or as costly as the limits allow: the server's memory, and other streams' waits."""

import gzip
import io
import json
import re
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import pyarrow as pa

from benchmarks.measure import figure, missed, row, table
from tests.servers import Server, wait_for

_MOST_MEGABYTES = 1_500
_LONGEST_WAIT = 250  # milliseconds
_RECORDS = "/v1/streams/s/records"

Send = Callable[[], httpx.Response]


def _packed(server: Server, body: bytes, path: str = _RECORDS) -> Send:
    packed = gzip.compress(body, 1)
    headers = {"Content-Encoding": "gzip", "Idempotency-Key": str(len(body))}
    return lambda: server.http.post(path, content=packed, headers=headers, timeout=900)


def _words(server: Server) -> Send:
    server.client.post("s", {"value": 1})
    return _packed(server, b"value\n" + b"offline\n" * 20_000_000)


def _numbers(count: int, path: str = _RECORDS) -> Callable[[Server], Send]:
    digits = np.full((count, 2), ord("\n"), np.uint8)
    digits[:, 0] = ord("0") + np.random.default_rng(0).binomial(9, 0.5, count)
    return lambda server: _packed(server, b"value\n" + digits.tobytes(), path)


def _nested(start: bytes, end: bytes) -> Callable[[Server], Send]:
    record = {"cpu": {"load": [0.5, 0.25], "by": {"user": {"now": 1.5}}}, "tags": {"zone": {"name": "a"}}}
    text = json.dumps(record).encode()
    return lambda server: _packed(server, start + b",".join([text] * (208_000_000 // len(text))) + end)


def _one_value(server: Server) -> Send:
    return _packed(server, b'{"a":[' + b"[[1]]," * 35_000_000 + b"1]}")


def _arrow_lists(server: Server) -> Send:
    values = pa.FixedSizeListArray.from_arrays(pa.array(np.zeros(20_000_000, np.int8)), 10)
    lists, sink = pa.table({"load": values}), io.BytesIO()
    with pa.ipc.new_stream(sink, lists.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(lists)
    return lambda: server.http.post(_RECORDS, content=sink.getvalue())


def _wide_read(server: Server) -> Send:
    server.client.configure("s", {"detectors": [{"type": "robust_z"}]})
    server.client.post("s", np.random.default_rng(0).normal(size=(100_000, 500)).round(2))

    def read() -> httpx.Response:
        with server.http.stream("GET", f"{_RECORDS}?limit=100000") as response:
            for _ in response.iter_raw():
                pass
        return response

    return read


def _deletion(server: Server) -> Send:
    _numbers(20_000_000)(server)()

    def delete() -> httpx.Response:
        response = server.http.delete("/v1/streams/s")
        wait_for(lambda: (server.data_dir / "store.sqlite").stat().st_size < 2**24)
        return response

    return delete


_CASES: dict[str, Callable[[], Callable[[Server], Send]]] = {
    "20 million words in a numeric field": lambda: _words,
    "48 million numbers": lambda: _numbers(48_000_000),
    "48 million numbers with `scores=true`": lambda: _numbers(48_000_000, f"{_RECORDS}?scores=true"),
    "A million numbers with `scores=true`": lambda: _numbers(1_000_000, f"{_RECORDS}?scores=true"),
    "A file of 20 million numbers": lambda: _numbers(20_000_000, "/v1/streams/s/file"),
    "208 MB of nested JSON": lambda: _nested(b"[", b"]"),
    "The same in an envelope": lambda: _nested(b'{"records":[', b'],"site":"a"}'),
    "210 MB of JSON that is one record": lambda: _one_value,
    "20 million numbers in Arrow lists": lambda: _arrow_lists,
    "Reading 100,000 records of 500 fields": lambda: _wide_read,
    "Deleting 20 million records, until the space is free": lambda: _deletion,
}


def _slowest_post(server: Server, done: threading.Event) -> float:
    slowest = 0.0
    with httpx.Client(base_url=server.url, trust_env=False, timeout=900) as http:
        while not done.wait(0.01):
            began = time.perf_counter()
            http.post("/v1/streams/other/records", json={"cpu": 1}).raise_for_status()
            slowest = max(slowest, time.perf_counter() - began)
    return slowest


def main() -> None:
    table("Large requests", ["Request", "Answer", "Time", "Peak memory", "The other stream's slowest POST"])
    for work, case in _CASES.items():
        if not re.search("|".join(sys.argv[1:]), work):
            continue
        with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server, ThreadPoolExecutor(1) as pool:
            send, done = case()(server), threading.Event()
            server.client.post("other", {"cpu": 1})
            slowest, began = pool.submit(_slowest_post, server, done), time.perf_counter()
            try:
                status = send().status_code
            finally:
                done.set()
            spent, peak, wait = time.perf_counter() - began, server.peak_memory() / 1e6, slowest.result() * 1e3
            memory = figure(peak, "MB") + missed(peak > _MOST_MEGABYTES)
            row([work, status, figure(spent, "s"), memory, figure(wait, "ms") + missed(wait > _LONGEST_WAIT)])


if __name__ == "__main__":
    main()
