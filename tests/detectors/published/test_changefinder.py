import numpy as np
import pytest

from streamdetect import Pipeline
from streamdetect.synthetic import generate
from tests.detectors.harness import clusters, correlated, last_raw, run
from tests.detectors.references import Sdar, Sdem, change_scores

SDAR = {"type": "changefinder", "learner": "sdar"}


def series(scenario, seed=0):
    return generate(scenario, seed=seed).columns["value"]


@pytest.mark.parametrize("order", [1, 2, 5])
def test_sdar_gives_the_published_two_stage_score(order):
    values, first = series("jumping-mean")[600:1300], Sdar(order, 0.01)
    expected = change_scores([first.step(value) for value in values], Sdar(order, 0.01), 7, 4)
    raw = run({**SDAR, "order": order, "discount": 0.01, "smoothing": 7, "second_smoothing": 4}, values).raw
    np.testing.assert_allclose(raw[-550:], expected[-550:], atol=1e-7)


def test_sdar_on_several_fields_scores_their_residuals_together():
    values, fields, joint, losses = correlated(500, 3), [Sdar(2, 0.005) for _ in range(3)], Sdem(1, 0.005), []
    for record in values:
        alone = sum(model.step(value) for model, value in zip(fields, record, strict=True))
        together = np.nan if np.isnan(alone) else joint.step([model.residual for model in fields])
        losses.append(alone if np.isnan(together) else together)
    expected = change_scores(losses, Sdar(2, 0.005))
    np.testing.assert_allclose(run(SDAR, values).raw[-350:], expected[-350:], atol=1e-6)


@pytest.mark.parametrize(("name", "second"), [("mixture", lambda: Sdem(3, 0.005)), ("sdar", lambda: Sdar(2, 0.005))])
def test_the_mixture_gives_the_published_two_stage_score(name, second):
    values, first = clusters(500, 4), Sdem(3, 0.005)
    expected = change_scores([first.step(value) for value in values], second())
    raw = run({"type": "changefinder", "second_learner": name}, values).raw
    np.testing.assert_allclose(raw[-350:], expected[-350:], atol=1e-6)


@pytest.mark.parametrize(("learner", "model"), [("sdar", lambda: Sdar(2, 0.01)), ("mixture", lambda: Sdem(1, 0.01))])
def test_no_drift_after_two_million_records(learner, model):
    # Discounting forgets, so a reference that starts late must arrive at the same models.
    values, first = np.random.default_rng(0).normal(size=2_000_000), model()
    expected = change_scores([first.step(value) for value in values[-2500:]], model())
    options = {"type": "changefinder", "learner": learner, "components": 1, "discount": 0.01}
    np.testing.assert_allclose(last_raw(options, values + 1e6, 50), expected[-50:], atol=1e-5)


def runs_that_find(scenario):
    """For each change, in how many of ten runs it scores higher within 50 records than any quiet record does."""
    found = np.zeros(9, int)
    for seed in range(10):
        raw = run(SDAR, series(scenario, seed)).raw.reshape(10, 1000)
        found += raw[1:, :50].max(axis=1) > max(raw[0, 300:].max(), raw[1:, 100:].max())
    return found


def test_the_jumping_mean_experiment():
    found = runs_that_find("jumping-mean")
    assert found[0] <= 1
    assert found[2] >= 5
    assert (found[3:] == 10).all()


def test_the_jumping_variance_experiment():
    found = runs_that_find("jumping-variance")
    assert found[::2].sum() >= 48
    assert found[1::2].sum() == 0  # a fall in variance lowers the loss, and the method cannot see it


def changes(options, values):
    alerts = Pipeline({"detectors": [options]}).process(values).alerts
    return [alert for alert in alerts if alert["state"] == "open"]


def test_large_jumps_open_one_incident_each_with_the_right_start():
    alerts = changes(SDAR, series("jumping-mean")[:, None])
    assert {alert["kind"] for alert in alerts} == {"change"}
    starts = np.array([alert["start_seq"] for alert in alerts])
    np.testing.assert_allclose(starts, starts.round(-3), atol=10)
    assert starts.round(-3)[-5:].tolist() == [5000, 6000, 7000, 8000, 9000]


@pytest.mark.parametrize("seed", range(5))
def test_the_mixture_finds_changes_within_the_spread_of_multi_modal_data(seed):
    values = clusters(8000, 4, seed, centres=(-8, 8))
    values[2000:, 1] += 5  # less than the field's own deviation
    values[4000:, 2] *= -1  # each field alone is distributed as before
    values[6000:, 3] += np.random.default_rng(seed).normal(0, 6, 2000)  # each mode widens
    alerts = changes({"type": "changefinder"}, values)
    np.testing.assert_allclose([alert["start_seq"] for alert in alerts[:3]], [2000, 4000, 6000], atol=10)
    assert [alert["fields"][0]["name"] for alert in alerts[:2]] == ["column_2", "column_3"]
    assert len(alerts) <= 4  # the widened modes fit three components badly
