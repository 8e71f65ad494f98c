"""HTTP and websocket beside the baseline service. Needs `wrk`."""

import asyncio
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
from websockets.asyncio.client import connect

from benchmarks.inputs import as_dicts, metrics
from benchmarks.measure import compare, heading
from tests.servers import Server, free_port, unique_name, wait_for

_SECONDS = 5
_PROBES = 1_000
_OUT_OF_RANGE = {**as_dicts(metrics(1, 7))[0], "f0": 1e6}


def main() -> None:
    with tempfile.TemporaryDirectory() as name, Server(folder := Path(name)) as ours, _baseline() as baseline:
        heading("HTTP, with every commit synced, against FastAPI and HalfSpaceTrees storing nothing")

        def throughput(width: int, size: int, connections: int, target: float | None, missing: float = 0.0) -> float:
            bodies = _write_bodies(folder, metrics(max(size * 10, 700_000 // width), width, missing=missing), size)
            stream = unique_name()
            our_rate, their_rate = (size * _rate(url, stream, bodies, connections) for url in (ours.url, baseline))
            ours.client.delete(stream)
            work = f"{width} field(s){f', {missing:.0%} missing' * bool(missing)}, {size:,} a POST"
            compare(f"{work}, {connections} connections", our_rate, their_rate, "records/s", at_least=target)
            return our_rate

        throughput(7, 1_000, 8, 10)
        throughput(7, 1_000, 8, None, missing=0.05)
        for width, size in ((7, 100), (7, 10_000), (1, 1_000), (100, 1_000)):
            throughput(width, size, 8, None)
        peak = throughput(7, 1, 32, 1.2)

        bodies, stream = folder / "bodies", unique_name()
        ours.client.configure(stream, {"valid_range": {"f0": [None, 1e5]}})
        with _paced_load(ours.url, stream, bodies, peak / 2):
            to_alert = asyncio.run(_p99_to_alert(ours.settings["port"], stream))
        with _paced_load(baseline, stream, bodies, peak / 2):
            to_reply = asyncio.run(_p99(httpx.URL(baseline).port, stream, lambda: asyncio.sleep(0)))
        allowed = to_reply + 2 * _synced_commit(folder) + 0.002
        work = f"POST to websocket alert, p99 at {peak / 2:,.0f} POSTs a second; baseline's p99 + 2 commits + 2 ms"
        compare(work, to_alert * 1e3, allowed * 1e3, "ms", at_most=1)


@contextmanager
def _baseline() -> Iterator[str]:
    url = f"http://127.0.0.1:{(port := free_port())}"

    def answers() -> bool:
        with suppress(httpx.TransportError):
            return httpx.get(f"{url}/docs", trust_env=False).is_success
        return False

    with subprocess.Popen([sys.executable, "-m", "benchmarks.baseline", str(port)]) as process:
        try:
            wait_for(answers)
            yield url
        finally:
            process.kill()


def _write_bodies(folder: Path, values: np.ndarray, size: int) -> Path:
    records = as_dicts(values)
    bodies = records if size == 1 else [records[begin : begin + size] for begin in range(0, len(records), size)]
    (path := folder / "bodies").write_text("\n".join(map(json.dumps, bodies)))
    return path


def _wrk(url: str, stream: str, bodies: Path, connections: int, seconds: int, pause: float = 0) -> list[str]:
    script, target = Path(__file__).with_name("load.lua"), f"{url}/v1/streams/{stream}/records"
    options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "60s", "-s", str(script)]
    return ["wrk", *options, target, "--", str(bodies), str(pause * 1e3)]


def _rate(url: str, stream: str, bodies: Path, connections: int, pause: float = 0, seconds: int = _SECONDS) -> float:
    """Requests a second, after a second of warming up."""
    for duration in (1, seconds):
        command, environment = _wrk(url, stream, bodies, connections, duration, pause), _environment(pause)
        output = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout
        httpx.post(f"{url}/v1/streams/{stream}/records", json=[], timeout=120, trust_env=False)  # waits out the queue
    requests, microseconds, failures = map(int, output.rpartition("RESULT")[2].split())
    assert not failures, output
    return requests / microseconds * 1e6


def _environment(pause: float) -> dict[str, str]:
    return dict(os.environ) | ({"PACED": "1"} if pause else {})


@contextmanager
def _paced_load(url: str, stream: str, bodies: Path, rate: float) -> Iterator[None]:
    """Single records from 32 connections, with pauses set so that they come at `rate`, or as fast as answered."""
    pause = 32 / rate
    for _ in range(2):  # a connection also waits for each reply
        pause = max(pause - 32 / _rate(url, stream, bodies, 32, pause, seconds=1) + 32 / rate, 1e-4)
    command = _wrk(url, stream, bodies, 32, 600, pause)
    with subprocess.Popen(command, env=_environment(pause), stdout=subprocess.DEVNULL) as load:
        try:
            time.sleep(1)
            yield
        finally:
            load.kill()


async def _p99(port: int, stream: str, alerted: Callable[[], Awaitable[object]]) -> float:
    """The time from sending a record until both its reply and `alerted` have come."""
    body = json.dumps(_OUT_OF_RANGE)
    head = f"POST /v1/streams/{stream}/records HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    waits = []
    with closing(writer):
        for _ in range(_PROBES):
            await asyncio.sleep(0.02)  # for enough valid records to resolve the last incident
            began = time.perf_counter()
            writer.write((head + body).encode())
            headers = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(headers.partition(b"content-length:")[2].split()[0]))
            await alerted()
            waits.append(time.perf_counter() - began)
    return float(np.percentile(waits, 99))


async def _p99_to_alert(port: int, stream: str) -> float:
    async with connect(f"ws://127.0.0.1:{port}/v1/alerts/ws?stream={stream}", proxy=None) as socket:

        async def alerted() -> None:
            async with asyncio.timeout(10):
                while (alert := json.loads(await socket.recv()))["state"] != "open" or alert["kind"] != "invalid":
                    pass

        return await _p99(port, stream, alerted)


def _synced_commit(folder: Path) -> float:
    """The median time of a small commit to SQLite on the same disk."""
    with closing(sqlite3.connect(folder / "commits.sqlite", isolation_level=None)) as database:
        database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE t (x)")
        times = [time.perf_counter()]
        for _ in range(300):
            database.execute("INSERT INTO t VALUES (zeroblob(1000))")
            times.append(time.perf_counter())
    return float(np.median(np.diff(times)))


if __name__ == "__main__":
    main()
