"""Quick forms of the reproductions in benchmarks/published.py."""

import numpy as np
import pytest

from benchmarks import reproductions
from streamdetect.analysis import outliers

# With the small-sample factor, which rrcov leaves off, these borderline rows fall inside.
BORDERLINE = {"hbk": [], "starsCYG": [9], "wood": [11], "bushfire": [29, 30]}


@pytest.mark.parametrize("name", reproductions.ROBUST)
@pytest.mark.parametrize("dependent", [False, True])
def test_mve_finds_the_known_outliers(data_dir, name, dependent):
    found = outliers(reproductions.robust_table(data_dir, name, dependent=dependent)).flagged
    assert found == [row for row in reproductions.ROBUST[name][1] if row not in BORDERLINE[name]]


@pytest.mark.parametrize("name", ["hbk", "starsCYG", "wood"])
def test_without_the_small_sample_factor_mve_agrees_with_rrcov(data_dir, name):
    found = outliers(reproductions.robust_table(data_dir, name), small_sample=False).flagged
    assert found == reproductions.ROBUST[name][1]


def test_classical_distances_are_masked_on_hbk(data_dir):
    assert outliers(reproductions.robust_table(data_dir, "hbk"), "mahalanobis").flagged == [12, 14]


def test_one_column_of_molics_table(data_dir):
    ours = reproductions.rejection_rates(data_dir, ("AMR",))["AMR"]
    errors = (ours - reproductions.table_one(data_dir)["AMR"]).abs()
    assert errors.count() == 10
    assert errors.max() < 0.1


def test_the_one_class_svm_trades_normal_for_novel_accuracy_as_nu_grows(data_dir):
    curve = reproductions.novelty_sweep(*reproductions.gene_tables(data_dir, "leukemia"), "AML").curve
    nu, normal, novel, vectors = np.array(curve).T
    assert normal[0] > normal[-1]
    assert novel[0] < novel[-1]
    assert vectors[0] < vectors[-1]
    assert (vectors >= nu * 27).all()


@pytest.mark.parametrize(
    ("value", "mean", "variance"), [(9, 2.5833, 4.6288), (900, 76.8333, 67_200.88), (9e8, 7.5e7, 6.75e16)]
)
def test_mean_and_variance_break_down_but_median_and_mad_do_not(value, mean, variance):
    values = reproductions.lecture_sample(value)
    classical, robust = outliers(values, "grubbs"), outliers(values, "robust_z")
    assert (classical.details.centre[0], classical.details.spread[0] ** 2) == pytest.approx((mean, variance), rel=1e-4)
    assert (robust.details.centre[0], robust.details.spread[0]) == pytest.approx((2, 1.4826), rel=1e-4)
    assert classical.flagged == robust.flagged == [5]


@pytest.mark.parametrize(("level", "limit"), [(0.05, 2.4116), (0.01, 2.6357)])
def test_grubbs_statistic_and_limits(level, limit):
    ranking = outliers(reproductions.lecture_sample(9), "grubbs", level=level)
    assert (ranking.score[4], ranking.threshold) == pytest.approx((2.9825, limit), abs=1e-4)
