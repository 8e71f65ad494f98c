import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import OneClassSVM

from streamdetect import InputError
from streamdetect.analysis import outliers


def frame(rows, seed, shift=0):
    return pd.DataFrame(np.random.default_rng(seed).normal(shift, size=(rows, 3)), columns=["a", "b", "c"])


def test_the_rbf_boundary_is_scikit_learns():
    reference, table = frame(200, 0), frame(300, 1)
    ranking = outliers(table, reference=reference, nu=0.2)
    scaler = StandardScaler().fit(reference)
    svm = OneClassSVM(nu=0.2, gamma=ranking.details.gamma * 199 / 200).fit(scaler.transform(reference))
    expected = np.log(svm.offset_ / svm.score_samples(scaler.transform(table)))
    np.testing.assert_allclose(ranking.score, expected, atol=1e-3)


def test_the_linear_boundary_is_scikit_learns():
    reference, table = np.exp(frame(200, 0)), np.exp(frame(300, 1))
    scaler = MinMaxScaler((-1, 1)).fit(reference)
    svm = OneClassSVM(nu=0.2, kernel="linear").fit(scaler.transform(reference))
    ranking = outliers(table, reference=reference, nu=0.2, kernel="linear")
    np.testing.assert_allclose(ranking.score, -svm.decision_function(scaler.transform(table)) / 40, atol=1e-3)


def test_the_reported_false_alarm_rate_holds_on_fresh_rows():
    ranking = outliers(frame(5_000, 1), reference=frame(800, 0))
    assert 0 < ranking.details.false_alarm_rate <= 0.05
    assert ranking.outlier.mean() == pytest.approx(ranking.details.false_alarm_rate, abs=0.025)


def test_fields_are_matched_by_name():
    reference, table = frame(100, 0) * [1, 10, 100], frame(50, 1) * [1, 10, 100]
    shuffled = outliers(table.assign(extra=1.5), reference=reference[["c", "a", "b"]])
    np.testing.assert_allclose(shuffled.score, outliers(table, reference=reference).score)
    assert "no such field: extra" in shuffled.notes[0]
    with pytest.raises(InputError, match="matched by name"):
        outliers(table, reference=reference.add_prefix("other_"))


@pytest.mark.parametrize(
    ("labels", "in_reference", "options"),
    [((0, 1), {}, {}), (("good", "bad"), {"kind": "good"}, {}), (("good", "bad"), {}, {"novel": "bad"})],
)
def test_labels_sweep_nu_and_pick_where_the_accuracies_cross(labels, in_reference, options):
    table = pd.concat([frame(150, 1).assign(kind=labels[0]), frame(50, 2, shift=2).assign(kind=labels[1])])
    ranking = outliers(table, reference=frame(200, 0).assign(**in_reference), label="kind", **options)
    curve = {point.nu: point for point in ranking.details.curve}
    chosen = curve[ranking.details.nu]
    assert len(curve) == 19
    assert "kind" not in ranking.fields
    assert chosen.novel_accuracy == ranking.outlier[150:].mean() > 0.8
    assert chosen.normal_accuracy == pytest.approx(chosen.novel_accuracy, abs=0.05)


def test_labels_never_change_the_machine():
    table, reference = frame(60, 1), frame(100, 0)
    labelled = outliers(table.assign(kind=np.arange(60) % 2), reference=reference, label="kind", nu=0.1)
    np.testing.assert_array_equal(labelled.score, outliers(table, reference=reference, nu=0.1).score)


def test_it_says_what_it_needs():
    with pytest.raises(InputError, match="needs a reference"):
        outliers(frame(20, 0), "ocsvm")
    with pytest.raises(InputError, match="at least 5 reference rows"):
        outliers(frame(20, 0), reference=frame(3, 1))
    with pytest.raises(InputError, match="use novel to say which kind is novel: x"):
        outliers(frame(20, 0).assign(kind="x"), reference=frame(20, 1), label="kind")
