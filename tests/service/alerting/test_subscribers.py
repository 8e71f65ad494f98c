import asyncio
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, closing

import pytest
from websockets.asyncio.client import connect

from streamdetect import Client, InputError
from tests.servers import Server, unique_name

INVALID_ON_DEMAND = {"key_field": "host", "valid_range": {"cpu": [0, 1]}, "silence_after": "never"}


def raise_alerts(server, stream, first, count, padding=""):
    rows = [{"host": f"h{number}{padding}", "cpu": 9} for number in range(first, first + count)]
    return server.client.post(stream, rows)["alerts"]


def test_the_backlog_runs_into_live_alerts_with_no_gap_or_repeat(server, stream):
    other = unique_name()
    for name in (stream, other):
        server.client.configure(name, INVALID_ON_DEMAND)
    backlog = raise_alerts(server, stream, 0, 5000)  # more than is kept in memory
    with ThreadPoolExecutor(2) as pool:
        for name in (stream, other):
            pool.submit(lambda name=name: [raise_alerts(server, name, 5000 + 5 * step, 5) for step in range(40)])
        with closing(server.client.subscribe(stream, after=backlog[9]["id"])) as alerts:
            received = [next(alerts) for _ in range(5190)]
    assert received == server.client.alerts(stream)[10:]
    page = server.http.get("/v1/alerts", params={"stream": stream, "after": backlog[0]["id"], "limit": 2}).json()
    assert page == {"alerts": backlog[1:3]}


def test_without_after_only_new_alerts_come(server, stream):
    server.client.configure(stream, INVALID_ON_DEMAND)
    raise_alerts(server, stream, 0, 1)
    with closing(server.client.subscribe(stream)) as alerts:
        assert raise_alerts(server, stream, 1, 1) == [next(alerts)]


def test_subscribers_who_never_read_hold_up_none_of_500(tmp_path):
    async def run(server):
        url = f"{server.url.replace('http', 'ws')}/v1/alerts/ws?after=0&stream="
        async with AsyncExitStack() as stack:

            async def subscribe(stream, **options):
                return await stack.enter_async_context(connect(url + stream, proxy=None, ping_interval=None, **options))

            hung = []
            for _ in range(20):
                small = socket.socket()
                small.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
                small.connect(("127.0.0.1", server.settings["port"]))
                hung.append(await subscribe("", sock=small))
                hung[-1].transport.pause_reading()
            readers = [await subscribe("s", max_queue=None) for _ in range(480)]
            with pytest.raises(InputError, match="too many subscribers"):
                await asyncio.to_thread(impatient.subscribe)

            await asyncio.to_thread(raise_alerts, server, "flood", 0, 3000, "x" * 2000)  # fills the hung ones' buffers
            for vanishing in hung[:10]:
                vanishing.transport.abort()
            expected = [alert["id"] for alert in await asyncio.to_thread(raise_alerts, server, "s", 0, 40)]
            for reader in readers:
                assert [json.loads(await reader.recv())["id"] for _ in expected] == expected

            hung[-1].transport.resume_reading()
            assert [json.loads(await hung[-1].recv())["id"] for _ in range(3040)] == list(range(1, 3041))
            for each in hung:
                each.transport.abort()

    with Server(tmp_path, max_subscribers=500) as server, Client(server.url, retry_for=0) as impatient:
        for stream in ("s", "flood"):
            server.client.configure(stream, INVALID_ON_DEMAND)
        asyncio.run(run(server))
        assert [entry for entry in server.log() if entry["level"] == "error"] == []
