"""Clean environments with the package in them, and the main job of each extra."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from contextlib import contextmanager
from pathlib import Path

import httpx
import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest
from paho.mqtt import publish

from streamdetect import Client
from tests.integrations.mqtt.test_mqtt import mosquitto
from tests.integrations.stack import find_program, get_json
from tests.samples import opened, records, spiked
from tests.servers import cli_environment, free_port, wait_for

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
SPIKE = 1000
ROWS = records(spiked(at=[SPIKE]), timed=True)


def package_name(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def declared(*extras):
    """The names of the packages that an install with these extras asks for."""
    optional = [requirement for extra in extras for requirement in PROJECT["optional-dependencies"][extra]]
    return set(map(package_name, PROJECT["dependencies"] + optional))


def uv(*arguments):
    program = shutil.which("uv", path=Path(sys.executable).parent) or find_program("uv")
    done = subprocess.run([program, "--quiet", *map(str, arguments)], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


class Installation:
    """A virtual environment. Its commands run in another folder than the source, and see none of our packages."""

    def __init__(self, venv, **variables):
        self.venv = venv
        inherited = cli_environment().items()
        self._variables = {name: value for name, value in inherited if not re.match("PYTHON|PYSPARK_|SPARK_", name)}
        self._variables |= {"PATH": f"{venv}/bin:{os.environ['PATH']}", **variables}

    @classmethod
    def create(cls, venv, *pip_arguments):
        uv("venv", "--python", sys.executable, venv)
        uv("pip", "install", "--python", venv, *pip_arguments)
        return cls(venv)

    @contextmanager
    def start(self, folder, *arguments, **streams):
        command = [self.venv / "bin/streamdetect", *map(str, arguments)]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
        with subprocess.Popen(command, cwd=folder, env=self._variables, text=True, **streams) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(self, folder, *arguments, status=0):
        """What the command printed: its output, or its complaint if it is meant to fail."""
        with self.start(folder, *arguments) as process:
            output, errors = process.communicate(timeout=500)
        assert process.returncode == status, errors
        return errors if status else output

    @contextmanager
    def serve(self, folder, *arguments):
        """Yields the server's URL."""
        port, log_file = free_port(), folder / "server.log"
        url = f"http://127.0.0.1:{port}"
        with log_file.open("w") as log, self.start(folder, "serve", "--port", port, *arguments, stderr=log) as server:
            wait_for(lambda: server.poll() is not None or get_json(f"{url}/healthz"), 400)
            assert server.poll() is None, log_file.read_text()
            yield url


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def finds_the_spike(alerts):
    return ROWS[SPIKE]["cpu"] in [alert["fields"][0]["value"] for alert in opened(alerts, "outlier")]


def check_service(installed, folder):
    with installed.serve(folder) as url, httpx.Client(base_url=url, timeout=300, trust_env=False) as http:
        alerts = http.post("/v1/streams/s/records", json=ROWS).json()["alerts"]
        assert finds_the_spike(alerts)
        # Before 0.21, msgspec's errors were not ValueErrors, and this gave a 500.
        assert http.post("/v1/streams/s/records", content="{").status_code == 400
        assert f"streamdetect_records_total {len(ROWS)}.0" in http.get("/metrics").text
        for page in ("/", "/static/plotly.js", "/openapi.json"):
            assert http.get(page).status_code == 200, page
        with installed.start(folder, "watch", "--url", url, "--after", 0, "--json") as watch:
            assert json_lines(watch.stdout.readline()) == alerts[:1]


def check_files(installed, folder):
    book = openpyxl.Workbook()
    for row in [ROWS[0].keys(), *(row.values() for row in ROWS)]:
        book.active.append(list(row))
    book.save(folder / "in.xlsx")
    (folder / "river.json").write_text('{"detectors": [{"type": "auto"}, {"type": "river"}]}')
    scan = installed.run(folder, "scan", "in.xlsx", "--settings", "river.json", "--json", "-o", "out.parquet")
    assert pyarrow.parquet.read_metadata(folder / "out.parquet").num_rows == len(ROWS)
    assert any(ROWS[SPIKE]["cpu"] == pytest.approx(alert["fields"][0]["value"]) for alert in json_lines(scan))

    pyarrow.parquet.write_table(pa.Table.from_pylist(ROWS), folder / "in.parquet")
    # birch is one of the methods that come from scikit-learn.
    [top] = json_lines(installed.run(folder, "outliers", "in.parquet", "--method", "birch", "--top", 1, "--json"))
    assert top["row"] == SPIKE + 1

    # A table of categories gets a graph, which scipy before 1.15 could not lay out.
    (folder / "kinds.csv").write_text("service,protocol\n" + "web,tcp\ndns,udp\n" * 100 + "web,udp\n")
    installed.run(folder, "report", "kinds.csv", "-o", "report.html")
    assert '"graph":' in (folder / "report.html").read_text()


def check_mqtt(installed, folder):
    port = free_port()
    subscriptions = 'subscriptions = [{topic = "heat", stream = "heat"}]'
    (folder / "server.toml").write_text(f'[mqtt]\nurl = "mqtt://127.0.0.1:{port}"\n{subscriptions}')
    with mosquitto(folder, port), installed.serve(folder, "--config", "server.toml") as url, Client(url) as client:
        wait_for(lambda: get_json(f"{url}/v1/integrations")["mqtt"]["healthy"])
        publish.multiple([("heat", json.dumps(row), 1, False) for row in ROWS], "127.0.0.1", port)
        wait_for(lambda: finds_the_spike(client.alerts("heat")))


def check_spark(installed, folder):
    find_program("java")
    (folder / "in").mkdir()
    pyarrow.parquet.write_table(pa.Table.from_pylist(ROWS), folder / "in/0.parquet")
    options = ["--checkpoint", "checkpoint", "--master", "local[1]", "--shards", 1, "--once", "--json"]
    printed = installed.run(folder, "spark", "in", *options, "--conf=spark.sql.shuffle.partitions=1")
    assert finds_the_spike(json_lines(printed))
