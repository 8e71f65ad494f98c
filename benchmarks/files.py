"""`scan` and `report` as processes, beside what a user would write instead."""

import gzip
import subprocess
import sys
import tempfile
from itertools import count, islice
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.inputs import as_dicts, metrics
from benchmarks.measure import (
    COMMAND,
    SMALL,
    Round,
    compare,
    compare_rounds,
    data_dir,
    heading,
    interleave,
    rounds_heading,
    throughput,
)
from benchmarks.peers import WARM_UP, half_space_trees

_PEER_ROWS = 1_000 if SMALL else 100_000  # in a round
_PEER_READING = """
import sys
import pandas as pd
from river import anomaly, preprocessing
frame = pd.read_csv(sys.argv[1], sep=";", na_values="?")
pd.to_datetime(frame["Date"], format="%d/%m/%Y") + pd.to_timedelta(frame["Time"])
"""
_MEASURE = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
_LEAST = """
import numba, numpy, pyarrow.csv, pydantic
@numba.njit(cache=True)
def total(values):
    return values.sum()
total(numpy.zeros(3))
"""


def process(*command: object) -> tuple[float, float]:
    """Its seconds, and its peak memory in MB. A small process starts it, since a child inherits its parent's peak."""
    printed = subprocess.run([sys.executable, "-c", _MEASURE, *map(str, command)], capture_output=True, check=True)
    spent, kilobytes = map(float, printed.stdout.split())
    return spent, kilobytes / 1e3


def quickest(*command: object, repeats: int = 5) -> float:
    return min(process(*command)[0] for _ in range(repeats))


def main() -> None:
    """With --household, only the first table. So too with --small, since the second is about size."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with gzip.open(data_dir() / "household/household_power_consumption.txt.gz") as packed:
            (household := folder / "household.txt").write_bytes(b"".join(islice(packed, 20_000 if SMALL else None)))
        _against_peer(household)
        if not SMALL and "--household" not in sys.argv:
            _against_limits(folder, household)


def _against_peer(household: Path) -> None:
    rounds_heading("`scan` as a process")
    values = pd.read_csv(household, sep=";", na_values="?", usecols=range(2, 9)).to_numpy()
    process(COMMAND, "scan", household)  # compiles, if that is still to do
    ours, peer = interleave(lambda: len(values) / process(COMMAND, "scan", household)[0], _peer(household, values))
    compare_rounds("`scan` of the whole household file", ours, "pandas and HalfSpaceTrees", peer, at_least=10)


def _peer(household: Path, values: np.ndarray) -> Round:
    """A process reads the whole file. Scoring it all would take a minute, so each round scores the next part of it."""
    score_then_learn, starts = half_space_trees(), count(WARM_UP, _PEER_ROWS)

    def work(records: list[dict[str, float]]) -> None:
        for record in records:
            score_then_learn(record)

    work(as_dicts(values[:WARM_UP]))
    scoring = throughput(lambda: as_dicts(values[next(starts) :][:_PEER_ROWS]), work, lasting=0)
    return lambda: len(values) / (process(sys.executable, "-c", _PEER_READING, household)[0] + len(values) / scoring())


def _against_limits(folder: Path, household: Path) -> None:
    heading("Commands on files, as processes")
    np.savetxt(small := folder / "small.csv", metrics(1_000, 7), "%g", ",", header="a,b,c,d,e,f,g", comments="")
    (least := folder / "least.py").write_text(_LEAST)
    ours, floor = quickest(COMMAND, "scan", small), quickest(sys.executable, least)
    other = "Importing pyarrow and pydantic and calling one cached kernel"
    compare("`scan` of 1,000 rows", ours, other, floor, "s", at_most=2)

    process(COMMAND, "report", household, "--output", page := folder / "report.html")
    compare("`report` of the whole household file", page.stat().st_size / 1e6, "The limit", 10, "MB", at_most=1)

    usual, tenfold = (_write(folder / f"{rows}.csv", rows) for rows in (2_000_000, 20_000_000))
    small_scan, large_scan = process(COMMAND, "scan", usual), process(COMMAND, "scan", tenfold)
    compare("`scan` of 20 million rows", large_scan[0], "2 million rows", small_scan[0], "s", at_most=12)
    compare("Peak memory of that `scan`", large_scan[1], "2 million rows", small_scan[1], "MB", at_most=1.2)
    tenth = _write(folder / "tenth.csv", 200_000)
    large, small_report = (process(COMMAND, "report", file, "--output", page)[0] for file in (usual, tenth))
    compare("`report` of 2 million rows", large, "200,000 rows", small_report, "s", at_most=12)


def _write(path: Path, rows: int) -> Path:
    """Seven fields and a time. One block of text is repeated with other years, which is quick."""
    frame = pd.DataFrame(metrics(200_000, 7)).add_prefix("f")
    frame.insert(0, "time", pd.date_range("2000-03-01", periods=len(frame), freq="min"))
    header, _, block = frame.to_csv(index=False).partition("\n")
    with path.open("w") as file:
        file.write(header + "\n")
        file.writelines(block.replace("2000-", f"{2000 + year}-") for year in range(rows // len(frame)))
    return path


if __name__ == "__main__":
    main()
