"""`streamdetect demo`."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import click

from streamdetect.errors import InputError

if TYPE_CHECKING:
    from streamdetect.client import Client

_STREAM = "household"
_SETTINGS = {
    "detectors": [
        {"type": "auto"},
        {"type": "mahalanobis", "scope": "cumulative", "name": "cumulative"},
        {"type": "mahalanobis", "scope": "sliding", "window": 10_080, "name": "sliding"},
        {"type": "mixture"},
        {"type": "changefinder"},
    ]
}
_WATCHABLE_SPEED = 2 * 86_400.0


@click.command("demo")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="[default: a free one]")
@click.option("--speed", type=click.FloatRange(0, min_open=True), help="Times real time.  [default: two days a second]")
@click.option("--exit", "then_exit", is_flag=True, help="Replay at full speed, unless --speed is given, and exit.")
def command(port: int, speed: float | None, then_exit: bool) -> None:
    """Start a service, replay three months of one household's power use through it, and show the alerts.

    It then keeps serving the dashboard until interrupted. Its data goes in a temporary folder.
    """
    from streamdetect import household
    from streamdetect.cli.outliers import print_ranking
    from streamdetect.cli.replay import replay
    from streamdetect.client import Client
    from streamdetect.settings import StreamSettings

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    click.echo("Starting the service. The first run compiles the detectors, which takes about a minute.")
    settings = StreamSettings.read(_SETTINGS)
    with suppress(KeyboardInterrupt), _service(port) as url, Client(url) as client:
        client.configure(_STREAM, settings)
        click.secho(f"\nDashboard: {url}/\n", bold=True)
        click.echo("Replaying July to September 2008 of the UCI household power data (Hebrail and Berard, CC BY 4.0).")
        with _showing_alerts(client):
            replay(client, _STREAM, str(household.SLICE), settings, speed or (None if then_exit else _WATCHABLE_SPEED))
        click.secho("\nGlobal Analysis: the records farthest from all the others", bold=True)
        ranking = client.outliers(_STREAM, method="mahalanobis", top=10)
        print_ranking(ranking, ranking["outliers"])
        if not then_exit:
            click.secho(f"\nStill serving {url}/ until you press Ctrl-C.", bold=True)
            threading.Event().wait()


@contextmanager
def _service(port: int) -> Iterator[str]:
    """A server of our own, which none of the user's settings reach. Yields its URL."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("STREAMDETECT_")}
    with tempfile.TemporaryDirectory(prefix="streamdetect-demo-") as folder:
        arguments = [sys.executable, "-m", "streamdetect", "serve", "--port", str(port), "--data-dir", folder]
        with subprocess.Popen(arguments, env=environment, stderr=subprocess.PIPE, text=True) as server:
            assert server.stderr is not None
            try:
                url = ready_url(server.stderr)
                threading.Thread(target=_show_problems, args=[server.stderr], daemon=True).start()
                yield url
            finally:
                server.terminate()
                server.wait()


def ready_url(log: Iterator[str]) -> str:
    """Read a starting server's log until it says where it listens."""
    line = ""
    for line in log:
        if line.startswith("{") and (entry := json.loads(line))["message"] == "ready":
            return str(entry["url"])
    raise InputError(f"the service did not start: {line.strip().removeprefix('Error: ')}")


def _show_problems(log: Iterator[str]) -> None:
    with suppress(ValueError):  # the pipe closes under us at the end
        for line in log:
            if '"level": "info"' not in line:
                click.echo(line, err=True, nl=False)


@contextmanager
def _showing_alerts(client: "Client") -> Iterator[None]:
    """Print each incident as the websocket reports it, and on exit wait for the last."""
    from streamdetect.cli.printing import print_alert
    from streamdetect.cli.reading import above_progress

    alerts, seen = client.subscribe(_STREAM, after=0), 0

    def show() -> None:
        nonlocal seen
        for alert in alerts:
            if alert["state"] != "resolved":
                with above_progress():
                    print_alert(alert, as_json=False)
            seen = alert["id"]

    follower = threading.Thread(target=show, daemon=True)
    follower.start()
    yield
    while follower.is_alive() and client.alerts(_STREAM, after=seen):
        time.sleep(0.05)
