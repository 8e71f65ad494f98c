"""The published experiments that the whole-table methods repeat. The tests run quick forms of them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from streamdetect.analysis import outliers

# How many leading columns are analysed, and the rows that rrcov's CovMve flags, from its test output.
ROBUST = {
    "hbk": (3, [*range(1, 15)]),
    "starsCYG": (2, [7, 9, 11, 14, 20, 30, 34]),
    "wood": (5, [4, 6, 8, 11, 19]),
    "bushfire": (5, [*range(7, 12), *range(29, 39)]),
}
REGIONS = ("EUR", "EAS", "AMR", "SAS", "AFR")
GRAPHS = {"G_fwd": "forward", "G_empty": "empty"}


def robust_table(data: Path, name: str, *, dependent: bool = False) -> np.ndarray:
    values = np.loadtxt(data / "robust" / f"{name}.csv", delimiter=",", skiprows=1)[:, : ROBUST[name][0]]
    return np.column_stack([values, 2 * values[:, 0] - values[:, 1] + 3]) if dependent else values


def lecture_sample(value: float) -> np.ndarray:
    return np.array([1, 3, 2, 1, value, 2, 3, 2, 3, 2, 2, 1], dtype=float)[:, None]


def table_one(data: Path) -> pd.DataFrame:
    """The published rejection rates, by graph and true region, with a column for each hypothesis."""
    published = pd.read_csv(data / "categorical" / "joss_table1.csv", index_col=["graph", "z"])
    return published.rename(columns=lambda name: name.removeprefix("H0_"))


def rejection_rates(data: Path, hypotheses: tuple[str, ...] = REGIONS) -> pd.DataFrame:
    """Our version of `table_one`. A person's deviance is the sum over their two copies of the chromosomes."""
    people = pd.read_csv(data / "categorical" / "tgp_dat.csv")
    groups = list(json.loads((data / "categorical" / "tgp_haps.json").read_text()).values())
    copies = [people[people["sample_name"].str.endswith(copy)] for copy in "ab"]
    region = copies[0]["pop_meta"].to_numpy()
    rates = {}
    for hypothesis in hypotheses:
        inside = region == hypothesis
        for name, graph in GRAPHS.items():
            deviance, null = np.zeros(len(region)), 0
            for seed, copy in enumerate(copies):
                options = {"groups": groups, "graph": graph, "seed": seed}
                own = outliers(copy[inside], "molic", **options)
                deviance[inside] += own.score
                deviance[~inside] += outliers(copy[~inside], "molic", reference=copy[inside], **options).score
                null = null + own.details.null
            p_values = (1 + len(null) - np.searchsorted(np.sort(null), deviance)) / (1 + len(null))
            for origin in REGIONS:
                rates[name, origin, hypothesis] = np.mean(p_values[region == origin] <= 0.05)
    return pd.Series(rates).unstack().rename_axis(["graph", "z"])


def gene_tables(data: Path, name: str) -> tuple[pd.DataFrame, np.ndarray]:
    """The genes with a `class` column, and which rows are for training.

    Leukemia has the split of its study. Lymphoma has none, so every third row is held out.
    """
    genes = pd.read_csv(data / "genes" / f"{name}.csv")
    if name == "lymphoma":
        return genes, np.arange(len(genes)) % 3 != 2
    training = (genes["split"] == "train").to_numpy()
    return genes.drop(columns=["sample", "split", "class2"]).rename(columns={"class3": "class"}), training


def novelty_sweep(genes: pd.DataFrame, training: np.ndarray, novel: str):
    """Train on the other classes' training rows; test on their other rows and on all rows of the novel class."""
    learnt = training & (genes["class"] != novel).to_numpy()
    options = {"label": "class", "kernel": "linear"}
    return outliers(genes[~learnt], "ocsvm", reference=genes[learnt], **options).details
