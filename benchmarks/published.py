"""Whole-table methods beside their published results, and their cost: `python -m benchmarks.published [PART...]`."""

import sys
import time
import tracemalloc
from functools import cache
from itertools import combinations
from typing import get_args

import numpy as np
import pandas as pd
from sklearn.covariance import MinCovDet

from benchmarks import reproductions
from benchmarks.measure import compare, data_dir, heading, row, seconds
from benchmarks.measure import table as begin_table
from streamdetect import Pipeline
from streamdetect.analysis import outliers
from streamdetect.settings.analysis import Method

OVERLAP_TOP = 2_000  # about one household row in a thousand


def show(title, header, rows):
    begin_table(title, header)
    for cells in rows:
        row(cells)


def spans(numbers):
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1) if len(numbers) else []
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs) or "none"


@cache
def household_values():
    path = data_dir() / "household" / "household_power_consumption.txt.gz"
    return pd.read_csv(path, sep=";", na_values="?", usecols=range(2, 9))


def robust():
    def flagged(name):
        values = reproductions.robust_table(data_dir(), name)
        rankings = [
            outliers(values),
            outliers(reproductions.robust_table(data_dir(), name, dependent=True)),
            outliers(values, small_sample=False),
            outliers(values, "mahalanobis"),
        ]
        return [name, spans(reproductions.ROBUST[name][1]), *(spans(ranking.flagged) for ranking in rankings)]

    header = ["Data", "rrcov", "mve", "With a dependent column", "No small-sample factor", "mahalanobis"]
    show("Rows flagged", header, map(flagged, reproductions.ROBUST))


def molic():
    start = time.perf_counter()
    ours = reproductions.rejection_rates(data_dir())
    spent = time.perf_counter() - start
    published = reproductions.table_one(data_dir())
    regions = reproductions.REGIONS
    rows = [
        [*origin, *(f"{ours.loc[origin, tested]:.3f} ({published.loc[origin, tested]:.3f})" for tested in regions)]
        for origin in sorted(published.index, key=lambda origin: origin[0], reverse=True)
    ]
    show("molic: share rejected at 0.05 (published)", ["Graph", "Origin", *regions], rows)
    errors = (ours - published).abs().to_numpy()
    heading(f"molic: the {errors.size} figures against their limits")
    compare("Largest error", errors.max(), "The limit", 0.1, "", at_most=1)
    compare("Mean error", errors.mean(), "The limit", 0.02, "", at_most=1)
    compare("Time", spent, "The limit", 60, "s", at_most=1)


def ocsvm():
    for name in ("leukemia", "lymphoma"):
        genes, training = reproductions.gene_tables(data_dir(), name)
        sweeps = {novel: reproductions.novelty_sweep(genes, training, novel) for novel in sorted(set(genes["class"]))}
        curves = [sweep.curve for sweep in sweeps.values()]
        rows = [
            [at[0].nu, *(f"{p.normal_accuracy:.2f} / {p.novel_accuracy:.2f} / {p.support_vectors}" for p in at)]
            for at in zip(*curves, strict=True)
        ]
        rows.append(["Chosen nu", *(sweep.nu for sweep in sweeps.values())])
        rows.append(["Published trend: falls / rises / rises", *map(trend, curves)])
        show(f"{name}: normal accuracy / novel accuracy / support vectors", ["nu", *sweeps], rows)


def trend(curve):
    words = {-1: "falls", 0: "flat", 1: "rises"}
    return " / ".join(words[sign] for sign in np.sign(np.subtract(curve[-1], curve[0]))[1:])


def lecture():
    def estimates(value, mean, variance):
        sample = reproductions.lecture_sample(value)
        classical, robust = outliers(sample, "grubbs").details, outliers(sample, "robust_z").details
        ours = f"{classical.centre[0]:.6g} ({mean})", f"{classical.spread[0] ** 2:.7g} ({variance})"
        return [value, *ours, f"{robust.centre[0]:g} (2)", f"{robust.spread[0] / 1.4826:.4g} (1)"]

    cases = [(np.nan, 2, 0.6), (9, 2.5833, 4.6288), (900, 76.8333, 67200.88), (9e8, "7.5e+07", "6.75e+16")]
    header = ["Fifth value", "Mean", "Variance", "Median", "MAD"]
    show("Breakdown (the lecture's figures)", header, [estimates(*case) for case in cases])


def scopes():
    table = household_values()

    def global_scope(rows):
        ranking = outliers(rows, "mahalanobis")
        distances = np.full(len(rows), np.nan)
        distances[ranking.index] = ranking.score
        return distances

    def streamed(rows, **options):
        pipeline = Pipeline({"detectors": [{"type": "mahalanobis", **options}]})
        distances = np.empty(len(rows))
        for start in range(0, len(rows), 10_000):
            batch = slice(start, start + 10_000)
            distances[batch] = pipeline.process(rows[batch]).scores["mahalanobis"].raw
        return distances

    runs = {
        "global": global_scope,
        "cumulative": streamed,
        "sliding, a day": lambda rows: streamed(rows, window=1_440),
        "sliding, a week": lambda rows: streamed(rows, window=10_080),
    }
    tops, rows = {}, []
    for name, run in runs.items():
        run(table[:1_000])
        spent = seconds(lambda run=run: run(table), repeats=1)
        tracemalloc.start()
        distances = run(table)
        peak = tracemalloc.get_traced_memory()[1] - (0 if name == "global" else distances.nbytes)
        tracemalloc.stop()
        tops[name] = set(np.argsort(-np.nan_to_num(distances))[:OVERLAP_TOP].tolist())
        rows.append([name, f"{spent:.2f} s", f"{peak / 2**20:,.1f} MiB"])
    show(f"mahalanobis on {len(table):,} household rows", ["Scope", "Time", "Peak memory beside the input"], rows)
    shared = [[a, b, f"{len(tops[a] & tops[b]) / OVERLAP_TOP:.0%}"] for a, b in combinations(tops, 2)]
    show(f"Overlap of the {OVERLAP_TOP:,} largest distances", ["Scope", "Scope", "In both"], shared)


def speed(rows=100_000):
    values = np.random.default_rng(0).normal(size=(rows, 7))
    values[: rows // 20] += 6
    heading("mve")
    peer = seconds(lambda: MinCovDet(random_state=0).fit(values).mahalanobis(values), repeats=1)
    ours = seconds(lambda: outliers(values, "mve"))
    compare(f"{rows:,} rows of 7 fields", rows / ours, "scikit-learn's MinCovDet", rows / peer, "/s", at_least=2)
    table = household_values()
    start = time.perf_counter()
    ranking = outliers(table, "mve")
    print(f"\nThe household file: {ranking!r} in {time.perf_counter() - start:.1f} s")


def growth(rows=20_000):
    def cpu_seconds(method, count):
        options = {"reference": values[-2_000:]} if method == "ocsvm" else {}
        start = time.process_time()
        outliers(values[:count], method, **options).top()
        return time.process_time() - start

    values = household_values().dropna().sample(10 * rows + 2_000, random_state=0).to_numpy()
    heading(f"CPU time on {10 * rows:,} household rows against {rows:,}")
    for method in get_args(Method):
        small = min(cpu_seconds(method, rows) for _ in range(2))  # the first run imports the method
        compare(
            f"{method}, {10 * rows:,} rows", cpu_seconds(method, 10 * rows), f"{rows:,} rows", small, "s", at_most=15
        )


def main(names=()):
    parts = {part.__name__: part for part in (robust, molic, ocsvm, lecture, scopes, speed, growth)}
    if unknown := set(names) - parts.keys():
        sys.exit(f"There is no part {min(unknown)!r}; choose from {', '.join(parts)}.")
    for name in names or parts:
        parts[name]()


if __name__ == "__main__":
    main(sys.argv[1:])
