import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import takewhile

from streamdetect.household import SLICE
from tests.samples import comparable, records, spiked
from tests.servers import Server, cli_environment, free_port, run_cli


def write_records(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_the_bundled_slice_gives_the_alerts_of_scan_as_backfill(server, stream):
    replayed = run_cli("replay", "household", "--url", server.url, "--stream", stream)
    assert replayed.returncode == 0, replayed.stderr
    assert server.client.status(stream)["records"] == 92 * 24 * 60
    served = server.client.alerts(stream)
    scanned = [json.loads(line) for line in run_cli("scan", SLICE, "--json").stdout.splitlines()]
    same = ("state", "kind", "seq", "start_seq", "time", "score", "fields", "message")
    assert served
    assert all(alert["backfill"] for alert in served)
    assert [[alert[name] for name in same] for alert in served] == [[alert[name] for name in same] for alert in scanned]


def test_the_whole_household_file_is_accepted_while_a_subscriber_gets_exactly_the_stored_alerts(data_dir, tmp_path):
    [file] = (data_dir / "household").glob("household_power_consumption*")
    with Server(tmp_path) as server, ThreadPoolExecutor(1) as pool, closing(server.client.subscribe()) as alerts:
        received = pool.submit(list, takewhile(lambda alert: alert["stream"] != "the-end", alerts))
        replayed = run_cli("replay", file, "--url", server.url, "--stream", "all")
        server.client.configure("the-end", {"valid_range": {"x": [0, 1]}})
        server.client.post("the-end", {"x": 2})
        assert replayed.returncode == 0, replayed.stderr
        status = server.client.status("all")
        assert status["records"] == 2_075_259
        assert list(status["missing"].values()) == [25_979] * 7
        assert received.result() == server.client.alerts("all") != []


def test_speed_paces_by_the_records_own_times(server, stream, tmp_path):
    file = write_records(tmp_path / "short.ndjson", records([1, 2, 3, 4], timed=True))
    began = time.monotonic()
    assert run_cli("replay", file, "--url", server.url, "--stream", stream, "--speed", 30).returncode == 0
    assert time.monotonic() - began >= 6
    assert server.client.status(stream)["records"] == 4


def test_a_missing_service_is_one_clear_line():
    for command in (["replay", "household"], ["watch"]):
        failed = run_cli(*command, "--url", f"http://127.0.0.1:{free_port()}")
        assert failed.returncode == 1
        assert [line.split(" at ")[0] for line in failed.stderr.splitlines()] == ["Error: cannot reach streamdetect"]


def test_watch_misses_nothing_across_a_crash(tmp_path):
    with Server(tmp_path) as server:
        command = [sys.executable, "-m", "streamdetect", "watch", "--url", server.url, "--json"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=cli_environment(), **pipes) as watch:
            try:
                assert watch.stderr.readline().startswith("Watching")
                raised = server.client.post("s", records(spiked()))["alerts"]
                server.kill()
                raised += server.start().client.post("s", records(spiked(seed=1, size=90)))["alerts"]
                printed = [json.loads(watch.stdout.readline()) for _ in raised]
            finally:
                watch.kill()
    assert len(raised) >= 4
    assert comparable(printed) == comparable(raised)
