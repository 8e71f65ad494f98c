"""What the service does with a history, at its usual size and at ten times that."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.inputs import metrics
from benchmarks.measure import compare, heading, seconds
from tests.integrations import prompb
from tests.servers import Server

_USUAL = 207_500  # a tenth of the household file
_SERIES_A_REQUEST = 2_000  # Prometheus's default


def main() -> None:
    heading("The service at ten times the size")
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server:
        _with_history(server, "warm", 5_000)
        usual, tenfold = (_with_history(server, f"s{rows}", rows) for rows in (_USUAL, 10 * _USUAL))
        for work in usual:
            compare(f"{work}, 2 million records", tenfold[work], "200,000 records", usual[work], "s", at_most=12)
        slowest = max(spent for work, spent in tenfold.items() if work.startswith("Chart"))
        compare("The slowest of those charts", slowest, "The limit", 1, "s", at_most=1)
        few, many = (_remote_write(server, f"w{series}", series) for series in (10_000, 100_000))
        compare("Remote write of 100,000 series", many, "10,000 series", few, "samples/s", at_least=0.5)


def _with_history(server: Server, stream: str, rows: int) -> dict[str, float]:
    frame = pd.DataFrame(metrics(rows, 7)).add_prefix("f")
    frame.loc[rows - 1_000, "f0"] = 1e4
    frame["time"] = pd.date_range("2020-01-01", periods=rows, freq="min")
    incident = server.client.post(stream, frame, backfill=True)["alerts"][-1]["incident"]
    path, middle = f"/v1/streams/{stream}", frame["time"][rows // 2].timestamp() * 1e3
    requests = {
        "Chart of everything for the first time": ("GET", f"{path}/chart?all=true"),
        "Chart of everything again": ("GET", f"{path}/chart?all=true"),
        "Chart of a month": ("GET", f"{path}/chart?start={middle}&end={middle + 30 * 864e5}"),
        "Chart of an hour": ("GET", f"{path}/chart?start={middle}&end={middle + 36e5}"),
        "Global Analysis": ("GET", f"{path}/outliers?method=mahalanobis"),
        "Backtest": ("POST", f"{path}/backtest"),
    }
    spent = {work: seconds(lambda r=r: server.http.request(*r).raise_for_status(), 1) for work, r in requests.items()}
    return spent | {"Feedback that replays a key": seconds(lambda: server.client.feedback(incident, "contaminated"), 1)}


def _remote_write(server: Server, stream: str, series: int) -> float:
    """Samples a second, in the scrapes after the first."""
    rng, now, spent = np.random.default_rng(0), time.time(), []
    for scrape in range(4):
        samples = [
            prompb.sample("load", now - 60 + 15 * scrape, value, job="node", instance=f"host-{number}:9100")
            for number, value in enumerate(rng.normal(size=series).tolist())
        ]
        bodies = [prompb.body(samples[at : at + _SERIES_A_REQUEST]) for at in range(0, series, _SERIES_A_REQUEST)]
        began = time.perf_counter()
        for body in bodies:
            server.http.post(f"/v1/streams/{stream}/write", content=body, headers=prompb.HEADERS).raise_for_status()
        spent.append(time.perf_counter() - began)
    return series / min(spent[1:])


if __name__ == "__main__":
    main()
