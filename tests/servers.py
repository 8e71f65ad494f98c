"""Real server processes on loopback."""

import json
import os
import re
import signal
import socket
import sqlite3
import subprocess
import sys
import time
import uuid
from contextlib import closing
from pathlib import Path

import httpx

from streamdetect import Client


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def unique_name():
    return f"s{uuid.uuid4().hex[:10]}"


def wait_for(condition, seconds=60):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return outcome


def cli_environment(**settings):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("STREAMDETECT_")}
    return environment | {f"STREAMDETECT_{name.upper()}": str(value) for name, value in settings.items()}


def run_cli(*arguments, **settings):
    command = [sys.executable, "-m", "streamdetect", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=cli_environment(**settings), timeout=500)


def query(server, statement, *parameters):
    """Run SQL on the server's store, to see or to damage what it keeps."""
    with closing(sqlite3.connect(server.data_dir / "store.sqlite")) as database, database:
        return database.execute(statement, parameters).fetchall()


class Server:
    """`settings` become STREAMDETECT_* variables. A restart keeps the port and the data folder."""

    def __init__(self, folder, *arguments, environment=None, **settings):
        self.data_dir = folder / "data"
        self.log_file = folder / "server.log"
        self.settings = {"data_dir": self.data_dir, "port": free_port(), **settings}
        self.environment = environment or {}
        self.arguments = [str(argument) for argument in arguments]
        self.url = f"http://127.0.0.1:{self.settings['port']}"
        self.http = httpx.Client(base_url=self.url, timeout=300, trust_env=False)
        self.client = Client(self.url, settings.get("token"), retry_for=300)
        self.process = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
        self.http.close()
        self.client.close()

    def start(self):
        starts = self._starts()
        with self.log_file.open("a") as log:
            command = [sys.executable, "-m", "streamdetect", "serve", *self.arguments]
            environment = cli_environment(**self.settings) | self.environment
            self.process = subprocess.Popen(command, stderr=log, env=environment)
        wait_for(lambda: self.process.poll() is not None or self._starts() > starts, 400)
        assert self.process.poll() is None, self.log_file.read_text()
        return self

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(120)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def peak_memory(self):
        """In bytes."""
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1])

    def log(self):
        lines = self.log_file.read_text().splitlines(keepends=True) if self.log_file.exists() else []
        return [json.loads(line) for line in lines if line.startswith("{") and line.endswith("\n")]

    def _starts(self):
        return sum(entry["message"] == "ready" for entry in self.log())
