"""Other programs for the service to talk to, all on loopback."""

import json
import os
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import numpy as np
import pytest

from tests.servers import Server, free_port, wait_for


def configured(folder, toml, **settings):
    (folder / "server.toml").write_text(toml)
    return Server(folder, "--config", folder / "server.toml", **settings)


def noise(count, seed=0):
    return (50 + np.random.default_rng(seed).normal(size=count)).tolist()


def get_json(url):
    """None while nothing answers."""
    try:
        reply = httpx.get(url, trust_env=False, timeout=30)
    except httpx.TransportError:
        return None
    return reply.json() if reply.is_success else None


def find_program(*names):
    path = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
    return next(filter(None, (shutil.which(name, path=path) for name in names)), None) or pytest.skip(
        f"needs the program {names[0]}"
    )


class Program:
    def __init__(self, folder, command, is_ready):
        self._log = folder / f"{command[0].rpartition('/')[2]}.log"
        self._command, self._is_ready = list(map(str, command)), is_ready

    def __enter__(self):
        with self._log.open("a") as log:
            self._process = subprocess.Popen(self._command, stdout=log, stderr=log)
        try:
            wait_for(lambda: self._process.poll() is not None or self._is_ready(), 120)
            assert self._process.poll() is None, self._log.read_text()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def restart(self):
        self.__exit__()
        self.__enter__()


class Site:
    """Keeps what is POSTed to it, by path, unless `statuses` has a failure for the path. A GET gets `page()`."""

    def __init__(self, page=str):
        self.statuses = {}
        self.posts = []
        self.refusals = 0
        site = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                status = site.statuses.get(self.path, 200)
                if status == 200:
                    site.posts.append((self.path, self.headers, body))
                else:
                    site.refusals += 1
                self._answer(status, b"")

            def do_GET(self):
                self._answer(200, page().encode())

            def _answer(self, status, body):
                self.send_response(status)
                self.send_header("Content-Type", "text/plain; version=0.0.4")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None  # clients get killed
        self.address = f"127.0.0.1:{self._server.server_port}"
        self.url = f"http://{self.address}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,)).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def got(self, path):
        return [json.loads(body) for at, _, body in self.posts if at == path and body]


def alertmanager(folder, webhook_url, **route):
    """Returns the program, not yet started, and its URL."""
    address = f"127.0.0.1:{free_port()}"
    config = {
        "route": route | {"receiver": "test"},
        "receivers": [{"name": "test", "webhook_configs": [{"url": webhook_url}]}],
    }
    (folder / "alertmanager.yml").write_text(json.dumps(config))
    command = [
        find_program("prometheus-alertmanager", "alertmanager"),
        f"--config.file={folder / 'alertmanager.yml'}",
        f"--storage.path={folder / 'alertmanager'}",
        f"--web.listen-address={address}",
        "--cluster.listen-address=",
    ]
    return Program(folder, command, lambda: get_json(f"http://{address}/api/v2/status")), f"http://{address}"


def prometheus(folder, target, remote_write):
    """Returns the program, not yet started, and its URL."""
    address = f"127.0.0.1:{free_port()}"
    config = {
        "global": {"scrape_interval": "100ms", "scrape_timeout": "100ms"},
        "scrape_configs": [{"job_name": "shop", "static_configs": [{"targets": [target]}]}],
        "remote_write": [remote_write],
    }
    (folder / "prometheus.yml").write_text(json.dumps(config))
    command = [
        find_program("prometheus"),
        f"--config.file={folder / 'prometheus.yml'}",
        f"--storage.tsdb.path={folder / 'prometheus'}",
        f"--web.listen-address={address}",
    ]
    return Program(folder, command, lambda: get_json(f"http://{address}/api/v1/query?query=1")), f"http://{address}"
