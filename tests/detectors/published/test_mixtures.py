"""`mixture` and `smartsifter`."""

import numpy as np
import pytest

from streamdetect import Pipeline
from streamdetect.synthetic import generate
from tests.detectors.harness import clusters, last_raw, run
from tests.detectors.references import Sdem, Sdle, hellinger


@pytest.mark.parametrize(("fields", "components"), [(1, 1), (1, 3), (4, 3)])
def test_raw_is_the_published_logarithmic_loss(fields, components):
    values, reference = clusters(600, fields), Sdem(components, 0.01, alpha=2)
    raw = run({"type": "mixture", "components": components, "discount": 0.01, "alpha": 2}, values).raw
    np.testing.assert_allclose(raw[60:], [reference.step(value) for value in values][60:], rtol=1e-7)


@pytest.mark.parametrize("present", [[0], [1, 3], [0, 2, 3]])
def test_an_incomplete_record_gets_the_loss_of_its_fields(present):
    values, reference = clusters(200, 4), Sdem(3, 0.001)
    values[-1, np.setdiff1d(range(4), present)] = np.nan
    expected = [reference.step(value) for value in values][-1]
    assert run({"type": "mixture"}, values).raw[-1] == pytest.approx(expected, rel=1e-7)


def test_raw_is_the_published_hellinger_score():
    values, reference, expected = clusters(400, 3), Sdem(3, 0.01), []
    for index, value in enumerate(values):
        before = reference.parameters() if index >= 60 else None
        reference.step(value)
        if before:
            expected.append(hellinger(before, reference.parameters()) / reference.rate**2)
    raw = run({"type": "mixture", "score": "hellinger", "discount": 0.01}, values).raw
    np.testing.assert_allclose(raw[60:], expected, rtol=1e-6)


SIFTER = {"type": "smartsifter", "cells": 4, "discount": 0.01, "histogram_discount": 0.01}


def mixed(count):
    cells = np.r_[0, 1, 2, np.random.default_rng(1).choice(3, count - 3, p=[0.4, 0.3, 0.3])]
    return clusters(count, 2, centres=(-6, 6)) + 5 * cells[:, None], cells


def sifted(values, cells):
    """Each record's logarithmic loss and Hellinger score."""
    histogram, mixtures, scores = Sdle(4, 0.01), [Sdem(2, 0.01) for _ in range(3)], []
    for value, cell in zip(values, cells, strict=True):
        mixture, chances = mixtures[cell], histogram.chances()
        before = mixture.parameters() if mixture.count >= 16 else None
        loss = histogram.step(cell) + mixture.step(value)
        within = hellinger(before, mixture.parameters()) / mixture.rate**2 if before else np.nan
        moved = ((chances**0.5 - histogram.chances() ** 0.5) ** 2).sum() * histogram.total() ** 2
        scores.append((loss, moved + (chances * histogram.chances())[cell] ** 0.5 * within))
    return np.transpose(scores)


def test_smartsifter_is_a_histogram_with_a_mixture_in_each_cell():
    values, cells = mixed(700)
    for score, expected in zip(("log_loss", "hellinger"), sifted(values, cells), strict=True):
        raw = run({**SIFTER, "score": score}, values, categories=cells).raw
        np.testing.assert_allclose(raw[100:], expected[100:], rtol=1e-6)


def test_no_drift_after_two_million_records():
    # Discounting forgets, so a reference that starts late must arrive at the same model. It is spared the offset.
    values, cells = mixed(2_000_000)
    reference = Sdem(2, 0.01)
    expected = [reference.step(value) for value in values[cells == 0][-3000:]][-50:]
    options = {"type": "mixture", "components": 2, "discount": 0.01}
    alone = np.resize(values[cells == 0][::-1], (2_000_000, 2))[::-1]
    np.testing.assert_allclose(last_raw(options, alone + 1e6, 50), expected, rtol=1e-6)
    expected = sifted(values[-7000:], cells[-7000:])[0][-50:]
    np.testing.assert_allclose(last_raw(SIFTER, values + 1e6, 50, cells), expected, rtol=1e-5)


def test_a_mixture_finds_a_record_between_the_modes_where_one_gaussian_cannot():
    values = clusters(2000, 3, centres=(-6, 6))
    values[-1] = 0
    assert run({"type": "mixture"}, values).anomaly[-1]
    assert run({"type": "mahalanobis"}, values).score[-1] < 1


def test_smartsifter_finds_what_only_the_categories_reveal():
    stream = generate("mixed", 20_000)
    untimed = {name: column for name, column in stream.columns.items() if name != "time"}  # or `service` is the key
    result = Pipeline({"detectors": [{"type": "smartsifter"}, {"type": "mixture"}]}).process(untimed)
    sifter, mixture = result.scores["smartsifter"], result.scores["mixture"]
    planted = stream.labels["is_anomaly"]
    swapped, disguised = stream.anomalies[::2], stream.anomalies[1::2]
    assert np.median(sifter.score[swapped]) > 2  # together they are 1 record in 400, and are scored as that
    assert np.median(sifter.score[disguised]) > 4
    assert sifter.score[swapped[0]] > 3  # never seen in two thousand records
    assert sifter.anomaly[~planted].mean() < 5e-4
    assert mixture.anomaly[planted].mean() < 0.05


def test_smartsifter_scores_text_alone_and_flags_a_new_combination():
    records = [{"user": user, "host": user + "-pc"} for user in np.random.default_rng(0).choice(list("abc"), 3000)]
    result = Pipeline({"detectors": [{"type": "smartsifter"}]}).process([*records, {"user": "a", "host": "b-pc"}])
    assert np.flatnonzero(result.scores["smartsifter"].anomaly).tolist() == [3000]


def test_smartsifter_stays_quiet_with_more_combinations_than_cells():
    values = clusters(20_000, 2)
    output = run({"type": "smartsifter"}, values, categories=np.random.default_rng(0).integers(500, size=len(values)))
    assert np.isfinite(output.score[100:]).all()
    assert output.anomaly.mean() < 1e-3
