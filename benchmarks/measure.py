"""Timing and printing that all benchmarks share."""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

COMMAND = str(Path(sys.executable).with_name("streamdetect"))


def data_dir() -> Path:
    if "STREAMDETECT_DATA" not in os.environ:
        sys.exit("Set STREAMDETECT_DATA to the folder of public data; datasets/README.md describes it.")
    return Path(os.environ["STREAMDETECT_DATA"])


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """The shortest of several runs, which leaves out compilation and most noise."""
    spent = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        spent.append(time.perf_counter() - start)
    return min(spent)


def heading(title: str) -> None:
    print(f"\n### {title}\n\n| Work | Ours | Reference | Ratio | Target | |\n|---|---|---|---|---|---|", flush=True)


def compare(
    work: str, ours: float, reference: float, unit: str, *, at_least: float | None = None, at_most: float | None = None
) -> None:
    """Print a row of the table, with the ratio of ours to the reference and whether that meets its target."""
    ratio = ours / reference
    target = verdict = ""
    if at_least is not None:
        target, verdict = f"≥ {at_least:g}", "met" if ratio >= at_least else "MISSED"
    if at_most is not None:
        target, verdict = f"≤ {at_most:g}", "met" if ratio <= at_most else "MISSED"
    cells = [work, f"{_figure(ours)} {unit}", f"{_figure(reference)} {unit}", _figure(ratio), target, verdict]
    print("| " + " | ".join(cells) + " |", flush=True)


def _figure(number: float) -> str:
    return f"{float(f'{number:.3g}'):,.10g}"
