import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import river
from river import anomaly, checks, compose, preprocessing

from streamdetect import InputError, Pipeline
from streamdetect.integrations.river import AnomalyDetector, DriftDetector
from tests.detectors.harness import correlated

WINDOW = {"type": "mahalanobis", "window": 100}


def records(count):
    return [dict(zip("abc", row, strict=True)) for row in correlated(count, 3).tolist()]


def prequential(model, rows):
    scores = []
    for row in rows:
        scores.append(model.score_one(row))
        model.learn_one(row)
    return scores


@pytest.mark.parametrize("detector", [{"type": "auto"}, WINDOW, {"type": "changefinder"}], ids=lambda d: d["type"])
def test_scores_are_the_pipelines_with_zero_for_warm_up(detector):
    rows = records(400)
    del rows[150]["b"]
    expected = Pipeline({"detectors": [detector]}).process(rows).scores[detector["type"]].score
    assert prequential(AnomalyDetector(detector), rows) == np.nan_to_num(expected).tolist()
    assert expected[-200:].max() > 0


def test_it_works_in_a_river_pipeline_behind_a_filter():
    detector = anomaly.ThresholdFilter(AnomalyDetector("mahalanobis"), threshold=4)
    model = compose.Discard("c") | preprocessing.StandardScaler() | detector
    rows = records(300)
    rows[200]["c"] += 1000
    rows[250]["b"] += 12
    flagged = [detector.classify(score) for score in prequential(model, rows)]
    assert np.flatnonzero(flagged).tolist() == [250]


def test_features_can_have_any_name_and_scoring_changes_nothing():
    rows = [dict(enumerate(row.values())) for row in records(80)]
    model, undisturbed = AnomalyDetector(WINDOW), AnomalyDetector(WINDOW)
    assert model.score_one({"other": "text", 0: 1e9}) == 0
    assert model.warm_up_left is None
    assert prequential(model, rows) == prequential(undisturbed, rows)
    assert model.warm_up_left == 0


def test_learn_many_equals_learn_one():
    *rows, last = records(80)
    one, many = AnomalyDetector(WINDOW), AnomalyDetector(WINDOW)
    prequential(one, rows)
    many.learn_many(pd.DataFrame(rows))
    assert many.score_one(last) == one.score_one(last) > 0


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_carries_on_alike_and_a_clone_starts_anew(duplicate):
    rows = [{**row, "host": "xy"[index % 2]} for index, row in enumerate(records(160))]
    model = AnomalyDetector(WINDOW, {"key_field": "host"})
    prequential(model, rows[:120])
    twin = duplicate(model)
    assert prequential(twin, rows[120:]) == prequential(model, rows[120:]) != [0] * 40
    assert model.clone().score_one(rows[0]) == 0


@pytest.mark.parametrize("model", [AnomalyDetector("grubbs"), DriftDetector("changefinder")], ids=str)
@pytest.mark.parametrize(
    "check",
    ["repr", "str", "doc", "clone_same_class", "clone_is_idempotent", "get_params_matches_signature"],
)
def test_rivers_own_checks(model, check):
    getattr(checks.common, f"check_{check}")(model)


@pytest.mark.parametrize("detector", ["auto", {"type": "changefinder", "learner": "sdar"}], ids=["auto", "sdar"])
def test_a_shift_is_one_drift(detector):
    values = np.random.default_rng(0).normal(size=1000) + 8 * (np.arange(1000) >= 700)
    model, drifts = DriftDetector(detector), []
    assert not model.drift_detected
    for index, value in enumerate(values):
        model.update(value)
        drifts += [index] * model.drift_detected
    assert len(drifts) == 1
    assert 700 <= drifts[0] < 780


def test_bad_options_are_refused_at_once():
    with pytest.raises(InputError, match="window"):
        AnomalyDetector({"type": "lof", "window": 1})


def test_models_that_another_version_of_river_pickled_are_not_loaded(monkeypatch):
    model = AnomalyDetector({"type": "river", "model": "PageHinkley"})
    model.learn_many(records(30))
    saved = pickle.dumps(model)
    assert pickle.loads(saved).warm_up_left == 0
    monkeypatch.setattr(river, "__version__", "0.0.1")
    with pytest.raises(InputError, match="another release"):
        pickle.loads(saved)
