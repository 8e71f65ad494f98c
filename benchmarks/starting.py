"""How long things take to start: `--help`, a first run that compiles, and a restart after a crash."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.inputs import metrics
from benchmarks.measure import COMMAND, compare, heading, seconds
from tests.servers import Server

_USUAL_HISTORY = 1_000_000
_UNSAVED = 500_000


def main() -> None:
    heading("Starting")
    ours = seconds(lambda: _run(COMMAND, "--help"), 7)
    imports = seconds(lambda: _run(sys.executable, "-c", "import numpy, pydantic"), 7)
    compare("`--help`", ours, "Importing numpy and pydantic", imports, "s", at_most=2)

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.savetxt(file := folder / "metrics.csv", metrics(1_000, 2), "%g", ",", header="a,b", comments="")
        first = seconds(lambda: _run(COMMAND, "scan", str(file), NUMBA_CACHE_DIR=f"{folder}/scan"), 1)
        compare("First `scan`, compiling", first, "The limit", 30, "s", at_most=1)

        began = time.perf_counter()
        with Server(folder, environment={"NUMBA_CACHE_DIR": f"{folder}/serve"}) as server:
            compare("First `serve`, compiling", time.perf_counter() - began, "The limit", 30, "s", at_most=1)
            usual, tenfold = (_restart(server, count * _USUAL_HISTORY) for count in (1, 9))
        compare("Restart after SIGKILL, 10 million records", tenfold, "1 million records", usual, "s", at_most=2)


def _run(*command: str, **environment: str) -> None:
    subprocess.run(command, env=os.environ | environment, capture_output=True, check=True)


def _restart(server: Server, more_records: int) -> float:
    """With the same number of records since the last checkpoint each time, since a restart replays those."""
    server.client.post("s", metrics(more_records - _UNSAVED, 7), backfill=True, batch_size=100_000)
    server.stop()
    server.start().client.post("s", metrics(_UNSAVED, 7), backfill=True, batch_size=100_000)
    server.kill()
    return seconds(server.start, 1)


if __name__ == "__main__":
    main()
