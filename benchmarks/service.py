"""HTTP and websocket beside the baseline service. Needs `wrk`."""

import asyncio
import json
import os
import re
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from statistics import median

import httpx
import numpy as np
import pyarrow as pa
from websockets.asyncio.client import connect

from benchmarks import peers
from benchmarks.inputs import DAY, HOSTS, START, STEP, Fleet
from benchmarks.measure import SMALL, compare_rounds, fields, interleave, rounds_heading
from benchmarks.ours import WARM_UP
from tests.servers import Server, free_port, unique_name, wait_for

_PROBES = 10 if SMALL else 200  # in a round
_PEER = "FastAPI and HalfSpaceTrees"
# The records' times are years ago, so that they have room to move on. They are to count as live all the same.
_SETTINGS = {"key_field": "host", "backfill_after": "2000w", "silence_after": "1h"}
_PROBED = Fleet(7, hosts=1, missing=0)
_CALM = 32  # valid records, which are enough to resolve an incident
_UNTIL_SECONDS = len('{"time":"2010-01-01T00:00')


class _Load:
    """A fleet's records for one stream of one server. Each run of `wrk` carries on in time where the last one ended."""

    def __init__(self, url: str, stream: str, lines: Path) -> None:
        self.stream, self.port = stream, httpx.URL(url).port
        self._url, self._lines = f"{url}/v1/streams/{stream}", lines
        self._sent = WARM_UP * HOSTS
        self._http = httpx.Client(timeout=120, trust_env=False, limits=httpx.Limits(max_keepalive_connections=0))

    def status(self) -> dict:
        """Once the requests that are waiting have been dealt with."""
        self._http.post(f"{self._url}/records", json=[]).raise_for_status()
        return self._http.get(self._url).raise_for_status().json()

    def rate(self, size: int, connections: int, seconds: int, pause: float = 0) -> float:
        """Records a second, by the server's count.

        `wrk` leaves out the requests that are under way when it stops, which for a slow server are most of them. So
        those are counted, and so is the time until they are done.
        """
        before = self.status()["records"]
        spent = self._finish(self._start(size, connections, seconds, pause), size, connections)
        began = time.perf_counter()
        records = self.status()["records"] - before
        return records / (spent + time.perf_counter() - began)

    def pause_for(self, rate: float) -> float:
        """The pause at which 32 connections post single records at `rate`, or as fast as they are answered."""
        pause = 32 / rate
        for _ in range(2):  # a connection also waits for each reply
            pause = max(pause - 32 / self.rate(1, 32, 1, pause) + 32 / rate, 1e-4)
        return pause

    @contextmanager
    def paced(self, pause: float) -> Iterator[None]:
        wrk = self._start(1, 32, 600, pause)
        try:
            time.sleep(0.5)
            yield
        finally:
            wrk.send_signal(signal.SIGINT)
            self._finish(wrk, 1, 32)

    def _start(self, size: int, connections: int, seconds: int, pause: float) -> subprocess.Popen:
        script = Path(__file__).with_name("load.lua")
        options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "60s", "-s", script]
        arguments = [self._lines, self._sent, size, HOSTS, START, STEP, pause * 1e3]
        command = ["wrk", *options, f"{self._url}/records", "--", *arguments]
        environment = os.environ | ({"PACED": "1"} if pause else {})
        return subprocess.Popen(list(map(str, command)), env=environment, stdout=subprocess.PIPE, text=True)

    def _finish(self, wrk: subprocess.Popen, size: int, connections: int) -> float:
        """The seconds for which it ran."""
        output = wrk.communicate()[0]
        requests, microseconds, failures = map(int, output.rpartition("RESULT")[2].split())
        assert not failures, output
        self._sent += (requests + connections + 1) * size  # wrk also makes one request that it only inspects
        return microseconds / 1e6


def main() -> None:
    with tempfile.TemporaryDirectory() as name, Server(folder := Path(name)) as server, _baseline() as baseline:
        rounds_heading(f"HTTP, {HOSTS} hosts")
        late = []

        def measure(loads: list[_Load], what: str, size: int, connections: int, target: float | None = None) -> float:
            before = loads[0].status()
            seconds = 2 if target and not SMALL else 1
            ours, theirs = interleave(*(partial(load.rate, size, connections, seconds) for load in loads))
            after = loads[0].status()
            assert (after["keys"], after["untimed"], after["warm_up_left"]) == (HOSTS, 0, 0), after
            late.append((after["late"] - before["late"]) / (after["records"] - before["records"]))
            work = f"{what}, {size:,} a POST, {connections} connections"
            compare_rounds(work, ours, _PEER, theirs, at_least=target)
            return median(ours)

        usual = _warm_loads(server, baseline, folder, Fleet(7))
        for size, target in (1_000, 10), (100, None), (10_000, None):
            measure(usual, "7 fields", size, 8, target)
        peak = measure(usual, "7 fields", 1, 32, 1.2)
        for width, missing, note in (7, 0.05, ", 5% missing"), (1, 0.02, ""), (100, 0.02, ""):
            measure(
                _warm_loads(server, baseline, folder, Fleet(width, missing=missing)), fields(width) + note, 1_000, 8
            )
        _latency(server, *usual, folder, peak / 2)
        shares = ", ".join(f"{share:.1%}" for share in late)
        print(f"\nRecords that were late because one connection overtook another, in each row of rates: {shares}.")


def _warm_loads(server: Server, baseline: str, folder: Path, fleet: Fleet) -> list[_Load]:
    """A new stream on our server and on the baseline, with every model past its warm-up."""
    stream = unique_name()
    server.client.configure(stream, _SETTINGS)
    history = fleet.table(WARM_UP * HOSTS)
    server.client.post(stream, history, backfill=True)
    body = f"[{','.join(_as_json(history.slice(0, peers.WARM_UP * HOSTS)))}]"
    httpx.post(f"{baseline}/v1/streams/{stream}/records", content=body, timeout=120, trust_env=False).raise_for_status()
    # Whole days, so that the daily pattern runs on when the lines are used again.
    records = _as_json(fleet.table((2 if fleet.width > 7 else 4) * DAY * HOSTS))
    (lines := folder / stream).write_text("\n".join(record[_UNTIL_SECONDS:] for record in records))
    return [_Load(url, stream, lines) for url in (server.url, baseline)]


def _as_json(table: pa.Table) -> list[str]:
    """Each record, without its missing values."""
    return re.sub(r',"f\d+":null', "", table.to_pandas().to_json(orient="records", lines=True)).splitlines()


def _latency(server: Server, ours: _Load, theirs: _Load, folder: Path, rate: float) -> None:
    server.client.configure(ours.stream, _SETTINGS | {"valid_range": {"f0": [None, 1e5]}})
    our_pause, their_pause = ours.pause_for(rate), theirs.pause_for(rate)

    def to_alert() -> float:
        with ours.paced(our_pause):
            return 1e3 * asyncio.run(_p99_to_alert(ours.port, ours.stream))

    def allowed() -> float:
        with theirs.paced(their_pause):
            to_reply = asyncio.run(_p99(theirs.port, theirs.stream, lambda: asyncio.sleep(0)))
        return 1e3 * (to_reply + 2 * _synced_commit(folder) + 0.002)

    waits, limits = interleave(to_alert, allowed)
    work = f"POST to websocket alert, p99 at {rate:,.0f} POSTs a second"
    compare_rounds(work, waits, "The peer's p99 to its reply, plus two commits and 2 ms", limits, "ms", at_most=1)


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


def _post(stream: str, records: list[dict]) -> bytes:
    body = json.dumps(records)
    head = f"POST /v1/streams/{stream}/records HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    return (head + body).encode()


def _probe_records(count: int) -> list[dict]:
    """The next records of a host that only the probes report for."""
    return [record | {"host": "probe"} for record in _PROBED.dicts(count)]


async def _p99(port: int, stream: str, alerted: Callable[[], Awaitable[object]]) -> float:
    """The time from sending a record until both its reply and `alerted` have come."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)

    async def send(request: bytes) -> None:
        writer.write(request)
        headers = await reader.readuntil(b"\r\n\r\n")
        assert headers.startswith(b"HTTP/1.1 200"), headers
        await reader.readexactly(int(headers.partition(b"content-length:")[2].split()[0]))

    waits = []
    with closing(writer):
        await send(_post(stream, _probe_records(peers.WARM_UP)))
        for _ in range(_PROBES):
            *calm, last = _probe_records(_CALM + 1)
            await send(_post(stream, calm))
            out_of_range = _post(stream, [last | {"f0": 1e6}])
            await asyncio.sleep(0.01)
            began = time.perf_counter()
            await send(out_of_range)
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
        database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE IF NOT EXISTS t (x)")
        times = [time.perf_counter()]
        for _ in range(300):
            database.execute("INSERT INTO t VALUES (zeroblob(1000))")
            times.append(time.perf_counter())
    return float(np.median(np.diff(times)))


if __name__ == "__main__":
    main()
