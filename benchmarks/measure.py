"""Timing and printing that all benchmarks share. Tables are printed as docs/benchmarks.md has them."""

import gc
import os
import sys
import time
from collections.abc import Callable, Iterable, Sequence, Sized
from pathlib import Path
from statistics import median

COMMAND = str(Path(sys.executable).with_name("streamdetect"))
SMALL = "--small" in sys.argv[1:]  # only checks that a part runs; its figures mean nothing
ROUNDS = 2 if SMALL else 5

Round = Callable[[], float]  # runs one round and returns its figure

_COLUMNS = ("Case", "Ours", "Compared with", "Its figure", "Ratio")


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


def throughput(prepare: Callable[[], Sized], work: Callable, lasting: float = 0.25) -> Round:
    """A round of records a second: `work` takes new batches for `lasting` seconds. `prepare` is not timed."""

    def one_round() -> float:
        records, spent = 0, 0.0
        while not records or (spent < lasting and not SMALL):
            batch = prepare()
            start = time.perf_counter()
            work(batch)
            spent += time.perf_counter() - start
            records += len(batch)
        return records / spent

    return one_round


def interleave(*contenders: Round) -> list[list[float]]:
    """Each contender's figure in each round.

    They take turns, in an order that is reversed each round, so that a slow spell of the machine falls on all. What
    exists beforehand is hidden from the garbage collector: a hundred of river's models are most of a million objects,
    and a pass over them would be charged to whichever contender happened to be running.
    """
    figures: list[list[float]] = [[] for _ in contenders]
    turns = list(zip(contenders, figures, strict=True))
    gc.freeze()
    try:
        for _ in range(ROUNDS):
            for contender, own in turns:
                own.append(contender())
            turns.reverse()
    finally:
        gc.unfreeze()
    return figures


def table(title: str, columns: Sequence[str]) -> None:
    print(f"\n### {title}\n\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|", flush=True)


def row(cells: Iterable[object]) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def heading(title: str) -> None:
    """Begin a table whose rows come from `compare`."""
    table(title, [*_COLUMNS, "Target"])


def rounds_heading(title: str) -> None:
    """Begin a table whose rows come from `compare_rounds`."""
    table(title, [*_COLUMNS, "Lowest ratio", "Highest ratio", "Target"])


def compare(work: str, ours: float, other: str, theirs: float, unit: str, **bound: float | None) -> None:
    """Print two figures and their ratio. `at_least` or `at_most` is the ratio's target."""
    ratio = ours / theirs
    row([work, figure(ours, unit), other, figure(theirs, unit), figure(ratio), target(ratio, **bound)])


def compare_rounds(
    work: str, ours: list[float], other: str, theirs: list[float], unit: str = "/s", **bound: float | None
) -> None:
    """Print the medians of interleaved rounds, and the median, lowest and highest of the rounds' ratios."""
    ratios = [our / their for our, their in zip(ours, theirs, strict=True)]
    spread = map(figure, (median(ratios), min(ratios), max(ratios)))
    row(
        [
            work,
            figure(median(ours), unit),
            other,
            figure(median(theirs), unit),
            *spread,
            target(median(ratios), **bound),
        ]
    )


def target(value: float, unit: str = "", *, at_least: float | None = None, at_most: float | None = None) -> str:
    if at_least is not None:
        return f"≥ {figure(at_least, unit)}{missed(value < at_least)}"
    if at_most is not None:
        return f"≤ {figure(at_most, unit)}{missed(value > at_most)}"
    return ""


def missed(is_missed: bool) -> str:
    return ", **missed**" if is_missed else ""


def figure(number: float, unit: str = "") -> str:
    """Three significant digits."""
    space = "" if unit in ("", "/s", "%") else " "
    return f"{float(f'{number:.3g}'):,.10g}{space}{unit}"


def fields(count: int) -> str:
    return "1 field" if count == 1 else f"{count} fields"
