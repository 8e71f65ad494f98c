"""`scan` and `report` as processes, beside what a user would write instead."""

import gzip
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.inputs import metrics
from benchmarks.measure import COMMAND, compare, data_dir, heading

_PEER = """
import sys
import pandas as pd
from benchmarks.peers import half_space_trees
frame = pd.read_csv(sys.argv[1], sep=";", na_values="?").iloc[:, 2:].dropna()
print(max(map(half_space_trees(), frame.to_dict("records"))))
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
    heading("Commands on files, as processes")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.savetxt(small := folder / "small.csv", metrics(1_000, 7), "%g", ",", header="a,b,c,d,e,f,g", comments="")
        (least := folder / "least.py").write_text(_LEAST)
        work = "`scan` of 1,000 rows; importing pyarrow and pydantic and calling one cached kernel"
        compare(work, quickest(COMMAND, "scan", small), quickest(sys.executable, least), "s", at_most=2)

        packed = (data_dir() / "household/household_power_consumption.txt.gz").read_bytes()
        (whole := folder / "household.txt").write_bytes(gzip.decompress(packed))
        ours, peer = quickest(COMMAND, "scan", whole, repeats=2), process(sys.executable, "-c", _PEER, whole)[0]
        work = "`scan` of the whole household file; pandas and HalfSpaceTrees"
        compare(work, 2_075_259 / ours, 2_075_259 / peer, "records/s", at_least=10)
        process(COMMAND, "report", whole, "--output", page := folder / "report.html")
        compare("`report` of the whole household file; the limit", page.stat().st_size / 1e6, 10, "MB", at_most=1)

        usual, tenfold = (_write(folder / f"{rows}.csv", rows) for rows in (2_000_000, 20_000_000))
        small_scan, large_scan = process(COMMAND, "scan", usual), process(COMMAND, "scan", tenfold)
        compare("`scan` of 20 million rows; 2 million", large_scan[0], small_scan[0], "s", at_most=12)
        compare("Its peak memory", large_scan[1], small_scan[1], "MB", at_most=1.2)
        tenth = _write(folder / "tenth.csv", 200_000)
        large, small_report = (process(COMMAND, "report", file, "--output", page)[0] for file in (usual, tenth))
        compare("`report` of 2 million rows; 200,000", large, small_report, "s", at_most=12)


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
